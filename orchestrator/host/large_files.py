"""Replaces a file of hundreds of megabytes without waiting for the file system."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.host import process

_LARGE = 64 << 20


def start_writeback(descriptor: int, start: int, length: int) -> None:
    """Start writing a range to the disk. Otherwise ext4 does all of it when the file replaces another."""
    os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)  # pages that are dirty stay cached


def uncache(path: Path) -> None:
    """Free the memory of a file that will be replaced. In a virtual machine, reusing it is much faster."""
    with contextlib.suppress(OSError), path.open("rb") as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def freed_in_background(path: Path) -> Iterator[None]:
    """If the block removes or replaces this file, let another process wait while its space is freed."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if path.stat().st_size >= _LARGE:
                stack.enter_context(process.keeping_open(path))
        yield
