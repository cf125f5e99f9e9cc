"""Implements `orch deploy --list` and `--rollback`. Both read the deployment, and need no matrix file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from orchestrator.commands.deploy import Destination
from orchestrator.deliver.deploy import history, ownership, publish, remote
from orchestrator.deliver.deploy.history import PackageChange, StoredRelease
from orchestrator.deliver.deploy.manifest import stored_name
from orchestrator.deliver.deploy.release import IMAGE
from orchestrator.errors import InputError, OrchError, did_you_mean
from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.matrix.select import parse_pins

Variants = Mapping[str, Sequence[StoredRelease]]


@dataclass(frozen=True)
class ReleaseReport:
    release: StoredRelease
    path: str  # on the target machine
    # The differences from the release that it replaced; None if there is none, or one of them has no SBOM.
    packages: tuple[PackageChange, ...] | None
    replaced: StoredRelease | None


def list_releases(
    destination: Destination,
    patterns: Sequence[str] = (),
    settings: Sequence[str] = (),
    *,
    host: Host | None = None,
) -> list[ReleaseReport]:
    """Return the releases of the selected variants, each variant's newest first. This changes nothing."""
    pins, reports = parse_pins(settings), []
    with remote.connected(destination.target, destination.ssh, host or Host.current(), create=False) as far:
        for releases in _selected(history.releases(far, Task()), patterns, pins, destination).values():
            by_name = {release.name: release for release in releases}
            reports += _reports(far, [(each, by_name.get(each.previous or "")) for each in releases])
    return reports


def rollback(
    destination: Destination,
    patterns: Sequence[str] = (),
    settings: Sequence[str] = (),
    *,
    everything: bool = False,
    release: str | None = None,
    force: bool = False,
    host: Host | None = None,
) -> list[ReleaseReport]:
    """Make each selected variant's previous release current, or else the release with the given name.

    Every release is verified before any is made current.
    """
    pins = parse_pins(settings)
    with remote.connected(destination.target, destination.ssh, host or Host.current(), create=False) as far:
        far.ask(["lock"], Task())
        variants = _selected(history.releases(far, Task()), patterns, pins, destination)
        if release:
            variants = _with_release(variants, release)
        if len(variants) > 1 and not (patterns or pins or everything):
            message = f"{destination.target} has several variants: {', '.join(variants)}"
            raise InputError(message, fix="name the one to roll back, or pass --all")
        pairs = [_target_and_current(releases, release) for releases in variants.values()]
        for target, _ in pairs:
            ownership.require_switchable(far, target.id, target.name, variants[target.id], Task())
            _require_usable(far, target, force)
        reports = _reports(far, pairs)
        for target, _ in pairs:
            publish.roll_back(far, target, variants[target.id], Task())
    return reports


def _selected(
    variants: Variants, patterns: Sequence[str], pins: Mapping[str, str], destination: Destination
) -> Variants:
    if not variants:
        raise InputError(f"nothing is deployed in {destination.target}", fix="check the directory in --to")
    records = {name: [each.record for each in own if each.record] for name, own in variants.items()}
    names = {name: {name, *(record.image for record in own)} for name, own in records.items()}
    wanted = set() if patterns else set(variants)
    for pattern in patterns:
        found = {name for name in variants if any(fnmatchcase(word, pattern) for word in names[name])}
        if not found:
            known = sorted(set[str]().union(*names.values()))
            message = f"'{pattern}' matches nothing that is deployed in {destination.target}"
            raise InputError(message, fix=did_you_mean(pattern, known))
        wanted |= found
    if pins:
        wanted = {name for name in wanted if any(pins.items() <= each.axes.items() for each in records[name])}
    if not wanted:
        raise InputError("no deployed variant has the values of --set", fix="see them with --list")
    return {name: releases for name, releases in variants.items() if name in wanted}


def _with_release(variants: Variants, name: str) -> Variants:
    found = {key: own for key, own in variants.items() if any(each.name == name for each in own)}
    if not found:
        raise InputError(f"there is no release '{name}'", fix="see the releases with --list")
    return found


def _target_and_current(
    releases: Sequence[StoredRelease], name: str | None
) -> tuple[StoredRelease, StoredRelease | None]:
    current = next((each for each in releases if each.current), None)
    if not name and current:
        name = current.previous
    target = next((each for each in releases if each.name == name), None)
    if target is None:
        message = f"{releases[0].id} has no release before the current one"
        raise OrchError(message, fix="see the releases with --list, and choose one with --release")
    return target, current


def _require_usable(far: remote.Remote, release: StoredRelease, force: bool) -> None:
    title = f"release {release.name} of {release.id}"
    has_image = bool(far.stat([f"{release.directory}/{name}" for name in (IMAGE, f"{IMAGE}.sha256")], Task()))
    if not force:
        fix = "choose another with --release, or pass --force"
        if release.problems:
            raise OrchError(f"{title} cannot be checked, because of {release.problems[0]}", fix=fix)
        if has_image and not release.record:
            raise OrchError(f"{title} has lost its test record", fix=fix)
        if release.record and release.record.verdict == "failed":
            raise OrchError(f"{title} failed its tests", fix=fix)
    # The name of a large file starts with its hash.
    links = far.entries(release.directory, Task()).values()
    expected = {link.path: name for link in links if (name := stored_name(link.link_text))}
    if release.record:
        expected[f"{release.directory}/{IMAGE}"] = release.record.digest.removeprefix("sha256:")
    for path, actual in far.hashes(list(expected), Task()).items():
        if not expected[path].startswith(actual):
            message = f"{path.rpartition('/')[2]} in {title} is missing or corrupt, so nothing was changed"
            raise OrchError(message, fix="choose another with --release, or deploy that image again")


def _reports(
    far: remote.Remote, pairs: Sequence[tuple[StoredRelease, StoredRelease | None]]
) -> list[ReleaseReport]:
    """Compare the first release of each pair with the second, which it replaces."""
    releases = {each.directory: each for pair in pairs for each in pair if each}
    packages = {directory: history.packages(far, each, Task()) for directory, each in releases.items()}
    reports = []
    for release, replaced in pairs:
        before, after = packages[replaced.directory] if replaced else None, packages[release.directory]
        changed = None if before is None or after is None else history.changes(before, after)
        reports.append(ReleaseReport(release, far.full_path(release.directory), changed, replaced))
    return reports
