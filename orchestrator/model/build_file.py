"""Defines a BuildFile: a definition file or Dockerfile that the user wrote, and what it reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.errors import Where
from orchestrator.model.findings import Finding


@dataclass(frozen=True)
class Source:
    """A path or glob on the build host, relative to the build context."""

    pattern: str
    where: Where
    required: bool = True  # False if the build may work without it, or may create it
    copied: bool = True  # False for a local base image, and for a file that a command on the host names


@dataclass(frozen=True, kw_only=True)
class BuildFile:
    kind: Literal["definition", "dockerfile"]
    path: Path
    text: str  # with Unix line ends, however the file was saved
    context: Path  # the directory in which the builder runs
    args: Mapping[str, str]
    bases: tuple[str, ...]  # of each stage, with the arguments replaced
    sources: tuple[Source, ...] = ()
    outputs: tuple[str, ...] = ()  # the paths to which %pre and %setup redirect their commands' output
    runs_on_host: bool = False  # whether it has %pre or %setup, which can read and write any file
    findings: tuple[Finding, ...] = ()
