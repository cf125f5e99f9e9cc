"""Describes what came of building and testing an image with some changes."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from orchestrator.lock import Lock
from orchestrator.plan import Plan
from orchestrator.repair.changes import Change


class Progress(enum.IntEnum):
    NOT_LOCKED = enum.auto()
    NOT_BUILT = enum.auto()
    FAILED_TESTS = enum.auto()
    PASSED = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Trial:
    changes: tuple[Change, ...]
    plan: Plan
    lock: Lock | None
    progress: Progress
    errors: tuple[str, ...] = ()  # one line for each thing that failed
    output: str = ""  # the details of those, with their tracebacks

    def improves_on(self, earlier: Trial) -> bool:
        """Return whether the changes got further, or ended one of the earlier errors."""
        if self.progress != earlier.progress:
            return self.progress > earlier.progress
        return not set(earlier.errors) <= set(self.errors)

    @property
    def versions(self) -> Mapping[str, str]:
        """The locked versions of the image's Python packages, from conda and from pip."""
        stage = self.lock.stages.get("image") if self.lock else None
        if not stage:
            return {}
        conda = {package.name: package.version for package in stage.conda or () if package.for_python}
        pip = {package.name: package.version for package in stage.python or ()}
        return {canonicalize_name(name): version for name, version in (conda | pip).items() if version}

    def is_from_pip(self, name: str) -> bool:
        stage = self.lock.stages.get("image") if self.lock else None
        return any(package.name == name for package in (stage and stage.python) or ())

    @property
    def involved(self) -> list[str]:
        """The locked packages that the errors and their tracebacks name, in order of first mention."""
        words = map(canonicalize_name, re.findall(r"[A-Za-z][\w-]*", self.output))
        return [name for name in dict.fromkeys(words) if name in self.versions and name != "python"]
