"""Reads a large file in chunks and reports progress."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from orchestrator.errors import OrchError
from orchestrator.host.task import Task

CHUNK = 1 << 20


def chunks(stream: BinaryIO, start: int, end: int, task: Task) -> Iterator[bytes]:
    stream.seek(start)
    while (position := stream.tell()) < end:
        task.progress(position, end)
        if not (chunk := stream.read(min(CHUNK, end - position))):
            raise OrchError(f"{stream.name} shrank while it was being read", fix="build it again")
        yield chunk
