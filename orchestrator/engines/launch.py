"""Describes a command to run inside an image, independently of the engine."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from orchestrator.host.gpus import Gpus
from orchestrator.host.process import Completed, Log
from orchestrator.host.task import Task

# MPI looks up the host's name, and without a network only this name resolves.
ISOLATED_HOSTNAME = "localhost"


@dataclass(frozen=True)
class Bind:
    source: Path
    destination: str
    writable: bool = False


@dataclass(frozen=True, kw_only=True)
class Launch:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    binds: tuple[Bind, ...] = ()
    gpus: Gpus | None = None  # passed through with their driver and the scheduler's *_VISIBLE_DEVICES

    @property
    def variables(self) -> dict[str, str]:
        return {**(self.gpus.visible if self.gpus else {}), **self.env}


@dataclass(frozen=True)
class ImageFiles:
    path: Path  # a SIF or a directory
    env: Mapping[str, str] | None = None  # the image's variables, if they are not stored in its files


class Runner(Protocol):
    """Runs commands in one image."""

    def run(self, launch: Launch, task: Task, watch: Log | None = None) -> Completed:
        """Run the command in isolation.

        The image is read-only, /tmp and the home are empty, and there is no network and no host variable.
        Standard output is captured; standard error goes to `watch`, or else to the task's log. The task's
        deadline applies.
        """

    def attach(self, launch: Launch) -> int:
        """Run the command on the terminal, in the current directory, and return its exit status."""

    def labels(self) -> Mapping[str, str]:
        """Return the image's labels."""

    def contents(self, task: Task) -> AbstractContextManager[ImageFiles]:
        """Make the image's files readable for the duration of a `with` block."""
