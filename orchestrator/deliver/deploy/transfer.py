"""Sends a release to the receiver and verifies it. An interrupted transfer resumes where it stopped."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from orchestrator.deliver.deploy.remote import Remote
from orchestrator.errors import HostError, OrchError
from orchestrator.host import files
from orchestrator.host.streams import chunks
from orchestrator.host.task import Task
from orchestrator.parsing.units import format_size


@dataclass(frozen=True)
class LargeFile:
    """A file that is stored once, however many releases contain it."""

    path: Path
    digest: str

    @property
    def hash(self) -> str:
        return self.digest.removeprefix("sha256:")

    @property
    def name(self) -> str:
        return self.hash + self.path.suffix


def send(
    remote: Remote, variant_id: str, release: str, contents: Mapping[str, bytes | LargeFile], task: Task
) -> int:
    """Send a release's files without making it current. Return the number of bytes of large files sent."""
    large = {path: content for path, content in contents.items() if isinstance(content, LargeFile)}
    remote.ask(["begin", variant_id, release, *(content.name for content in large.values())], task)
    sent = 0
    for path, file in large.items():
        sent += _store(remote, path, file, task)
        remote.ask(["link", path, file.name], task)
    task.step("writing the module, wrappers and job script")
    for path, content in contents.items():
        if isinstance(content, bytes):
            kind = "program" if content.startswith(b"#!") else "data"
            remote.ask(
                ["put", path, hashlib.sha256(content).hexdigest(), len(content), kind], task, [content]
            )
    return sent


def _store(remote: Remote, title: str, file: LargeFile, task: Task) -> int:
    task.step(f"checking whether {title} is already there")
    state = remote.ask(["have", file.name, file.hash], task)
    if state == "whole":
        return 0
    arrived, their_hash, blocks, block_size = state.split()
    with file.path.open("rb") as stream:
        size = stream.seek(0, 2)
        offset = int(arrived) if _starts_with(stream, int(arrived), their_hash, task) else 0
        free = int(blocks) * int(block_size)
        if size - int(arrived) > free:
            message = f"{remote.folder} has {format_size(free)} free, and {title} needs {format_size(size)}"
            raise HostError(message, fix="free some space, or deploy to another file system")
        resuming = f"resuming at {format_size(offset)} of" if offset else "sending"
        task.step(f"{resuming} {format_size(size)}")
        request = ("store", file.name, file.hash, offset, size - offset)
        verdict = remote.ask(request, task, chunks(stream, offset, size, task))
    if verdict == "verified":
        return size - offset
    if files.digest(file.path) != file.digest:
        message = f"{file.path} is corrupt, or was rebuilt during the transfer: it fails verification"
        raise OrchError(message, fix="build it again with --force; the previous deployment is unchanged")
    message = f"{title} failed verification: the copy had a different checksum and was discarded"
    raise OrchError(message, fix="the previous deployment is unchanged; run the same command again")


def _starts_with(stream: BinaryIO, count: int, expected: str, task: Task) -> bool:
    if count > stream.seek(0, 2):
        return False
    start = hashlib.sha256()
    for chunk in chunks(stream, 0, count, task):
        start.update(chunk)
    return start.hexdigest() == expected
