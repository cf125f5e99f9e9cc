"""Keeps the cache within ORCH_CACHE_LIMIT after a build."""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from orchestrator.commands import clean
from orchestrator.commands.clean import CacheEntry, Kind
from orchestrator.engines.apptainer import conda_cache
from orchestrator.errors import HostError, InputError
from orchestrator.host import cache_directory, disk_usage, files
from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.parsing.units import format_size, parse_size

_DEFAULT = "20G"
_PRUNED_TO = 0.8  # of the limit, so that the next builds need not prune again
_ESTIMATE_FILE = ".size.json"  # The user may have a size.json here.
_ESTIMATE_SECONDS = 86400
# The downloads that can be removed one by one. Any other directory of downloads is removed as a whole.
_SINGLE_DOWNLOADS = {
    "uv": ("archive-v*/*", "sdists-v*", "git-v*"),
    "conda": ("plain/[!.]*",),
    "apt": ("*/archives/*.deb",),
    "bases": ("[!.]*",),
}


@dataclass(frozen=True)
class _Estimate:
    """The cache's size. Measuring all of it would take longer than a build after a small edit."""

    measured: int
    measured_at: float
    added: int  # by the steps that ran since then
    updated_at: float


def limit_of(host: Host) -> int | None:
    """Return the limit in bytes, or None if it is off."""
    text = host.environ.get("ORCH_CACHE_LIMIT", "").strip() or _DEFAULT
    if text.lower() == "off":
        return None
    with contextlib.suppress(InputError):
        if not text.isdigit():  # 0 could mean no limit or no cache, and 20 is hardly meant as bytes
            return parse_size(text)
    raise InputError(f"ORCH_CACHE_LIMIT is '{text}', which is not a size", fix="write it as 20G, 500M or off")


def enforce(limit: int, host: Host, task: Task, *, keep_since: float) -> None:
    """Prune the cache if it is too large, but keep what is in use or was used at `keep_since` or later."""
    try:
        if not host.downloads_lock.exists() or host.downloads_lock.stat().st_uid not in host.own_uids:
            return
        conda_cache.remove_unpacked(host, host.downloads_lock)
        now, estimate = time.time(), _estimate(limit, host)
        # A cache that could not be pruned to the limit is measured again only when it has grown.
        if not estimate or estimate.measured + estimate.added > max(limit, estimate.measured * 1.1):
            estimate = _Estimate(_prune(limit, host, task, keep_since), now, 0, now)
        files.write(host.home / _ESTIMATE_FILE, json.dumps([limit, asdict(estimate)]))
    except (OSError, HostError) as error:  # The images are built, so this must not fail the command.
        task.note(f"the cache could not be pruned: {error}")


def _estimate(limit: int, host: Host) -> _Estimate | None:
    """Return the last estimate plus the newer steps, or None if it is old or was for another limit."""
    now = time.time()
    try:
        earlier_limit, fields = json.loads((host.home / _ESTIMATE_FILE).read_bytes())
        last = _Estimate(**fields)
        if earlier_limit != limit or not 0 <= now - last.measured_at < _ESTIMATE_SECONDS:
            return None
        new = [path for path in _steps(host) if (path / "layer.json").stat().st_mtime > last.updated_at - 1]
    except (OSError, ValueError, TypeError):
        return None
    # A step is assumed to have downloaded as much as it holds.
    added = 2 * sum(usage.size for usage in disk_usage.of_each(new))
    return replace(last, added=last.added + added, updated_at=now)


def _steps(host: Host) -> list[Path]:
    return cache_directory.entries(host.home, "layers")


def _prune(limit: int, host: Host, task: Task, keep_since: float) -> int:
    """Measure the cache, prune it if it exceeds the limit, and return its size."""
    found, size = _removable(host)
    if size <= limit:
        return size
    freed = 0
    for entry in sorted(found, key=lambda entry: entry.used):
        if size - freed <= limit * _PRUNED_TO or entry.used >= keep_since:
            break
        task.check_cancelled()
        if clean.remove(entry, host) == "removed":
            freed += entry.size
    clean.remove_bookkeeping(host)
    setting = f"its limit of {format_size(limit)} (ORCH_CACHE_LIMIT)"
    if freed:
        task.note(
            f"the cache exceeded {setting}, so the least recently used {format_size(freed)} were removed"
        )
    if size - freed > limit:
        task.note(
            f"the cache holds {format_size(size - freed)} that builds are using, which exceeds {setting}"
        )
    return size - freed


def _removable(host: Host) -> tuple[list[CacheEntry], int]:
    """Return the steps, bases and single downloads, and the size of the whole cache without its tools."""
    used = {}
    for path in _steps(host):
        with contextlib.suppress(FileNotFoundError):
            used[path] = path.stat().st_mtime
    steps = sorted(used, key=used.__getitem__, reverse=True)
    downloads = _single_downloads(host)
    kinds: dict[Path, Kind] = {
        **dict.fromkeys(steps, "step"),
        **dict.fromkeys(downloads, "downloads"),
        **{path: "base" for path in cache_directory.entries(host.home, "bases") if path.suffix == ".tar"},
    }
    found: list[CacheEntry] = []
    for (path, kind), usage in zip(kinds.items(), disk_usage.of_each(kinds), strict=True):
        # A wheel whose files are linked into a step lasts as long as that step.
        read = usage.read if usage.shares_with is None else found[usage.shares_with].used
        found.append(
            CacheEntry(kind=kind, name=path.name, path=path, size=usage.size, used=used.get(path, read))
        )
    rest = disk_usage.of_each(cache_directory.entries(host.home, "downloads"), without=downloads)
    return found, sum(usage.size for usage in rest) + sum(entry.size for entry in found)


def _single_downloads(host: Host) -> list[Path]:
    found = list(conda_cache.archives(host))
    for top in cache_directory.entries(host.home, "downloads"):
        patterns = _SINGLE_DOWNLOADS.get(top.name)
        found += [path for pattern in patterns for path in top.glob(pattern)] if patterns else [top]
    return found
