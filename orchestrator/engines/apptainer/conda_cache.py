"""Finds the conda packages in the download cache, and removes their unpacked copies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.host import files
from orchestrator.host.machine import Host

_ARCHIVES = (".conda", ".tar.bz2")


def lock_file(host: Host) -> Path:
    """Return the lock that a build shares for as long as it needs unpacked packages."""
    return host.downloads / ".conda.lock"


def archives(host: Host) -> Iterator[Path]:
    for directory, children, names in os.walk(host.downloads / "conda/pkgs"):
        children[:] = [name for name in children if not os.path.exists(f"{directory}/{name}/info/index.json")]
        yield from (Path(directory, name) for name in names if name.endswith(_ARCHIVES))


def remove_unpacked(host: Host, lock: Path) -> None:
    """Remove each package's directory if its archive is there, unless a build holds `lock`.

    micromamba unpacks it again when needed.
    """
    names = (str(path).removesuffix(".conda").removesuffix(".tar.bz2") for path in archives(host))
    if unpacked := [Path(name) for name in names if os.path.isdir(name)]:
        with files.scratch(host.downloads) as trash, files.locked_if_free(lock) as free:
            for number, path in enumerate(unpacked if free else ()):
                with contextlib.suppress(FileNotFoundError):
                    path.rename(trash / str(number))
