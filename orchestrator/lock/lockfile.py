"""Reads and writes a variant's `lock.json`. It names no mirror, so it works on every host."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, Where
from orchestrator.host import files
from orchestrator.model.base import BaseContents
from orchestrator.parsing import textfile

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class CondaPackage:
    name: str
    version: str
    file: str  # CHANNEL/PLATFORM/FILE
    sha256: str
    size: int
    licence: str
    for_python: bool

    @property
    def pin(self) -> str:
        return f"{self.file}#{self.sha256}" if self.sha256 else self.file


@dataclass(frozen=True, kw_only=True)
class SourceBuild:
    """What compiling a package needs."""

    languages: list[str]  # as in facts/extensions.toml
    isolated: bool = True  # if false, it imports the image's packages while it builds
    requires: list[str] = field(default_factory=list)  # the build requirements of such a package
    needs: list[str] = field(default_factory=list)  # the locked packages that it may import


@dataclass(frozen=True, kw_only=True)
class PythonPackage:
    name: str
    version: str  # empty when there is a URL
    url: str  # set only if the user gave one; a git URL ends with its commit
    step: str  # the name of the Pip step that installs it
    sha256: list[str]  # the hash of each file that this platform can install
    size: int
    build: SourceBuild | None = None  # set if it has no wheel, and is not pure Python
    files: list[str] = field(default_factory=list)  # its files in the project, from `--find-links`

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"

    @property
    def pin(self) -> str:
        return " \\\n    ".join((self.requirement, *(f"--hash=sha256:{digest}" for digest in self.sha256)))


@dataclass(frozen=True, kw_only=True)
class StageLock:
    """The pins of one stage. None means unpinned, because the server was unreachable."""

    base: str
    base_digest: str | None
    conda_wanted: Mapping[str, Any]  # the request; the lock is stale if the recipe's request differs
    conda: tuple[CondaPackage, ...] | None
    python_wanted: Mapping[str, Any]
    python: tuple[PythonPackage, ...] | None
    commits: Mapping[str, str | None] = field(default_factory=dict)  # by "REPOSITORY REF"
    projects: Mapping[str, SourceBuild] = field(default_factory=dict)  # the compiled ones, by `./PATH`
    compilers_wanted: Mapping[str, Any] = field(default_factory=dict)
    compilers: tuple[CondaPackage, ...] = ()
    conda_partial: tuple[str, ...] = ()  # the packages that have only some of their dependencies

    @property
    def builds(self) -> dict[str, SourceBuild]:
        """Return what must be compiled, by a package's name or a project's path."""
        return {each.name: each.build for each in self.python or () if each.build} | dict(self.projects)


@dataclass(frozen=True, kw_only=True)
class Lock:
    machine: str  # as `uname -m` prints it
    stages: Mapping[str, StageLock]
    # The frameworks without an axis whose build orch chose, each with its release if pip installs it.
    chosen: Mapping[str, str] = field(default_factory=dict)
    base: BaseContents | None = None  # what the image's base holds, unless it is a plain distribution


def lock_path(root: Path, variant_id: str) -> Path:
    return root / "containers" / variant_id / "lock.json"


def spare_path(root: Path, variant_id: str, machine: str) -> Path:
    """Return where a variant's pins for one CPU are kept while `lock.json` is for another."""
    return lock_path(root, variant_id).with_name(f"lock.{machine}.json")


def read(path: Path) -> Lock | None:
    """Read a lock, or return None if there is no file.

    A damaged lock is an error, because recreating it would lose its pins.
    """
    if not path.exists():
        return None
    try:
        data = json.loads(textfile.read(path))
        if data["format"] > FORMAT:
            message = f"this lock has format {data['format']}, from a newer orch"
            raise InputError(message, fix="upgrade orch", where=Where(str(path)))
        return Lock(
            machine=_machine(data["machine"]),
            stages={name: _stage(each) for name, each in data["stages"].items()},
            chosen={name: version.strip() for name, version in data.get("chosen", {}).items()},
            base=BaseContents.from_json(data["base"]) if "base" in data else None,
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        where = Where(str(path), getattr(error, "lineno", 0))
        fix = "restore it from version control, or delete it so that orch creates it again"
        raise InputError("this lock is damaged", fix=fix, where=where) from None


def _machine(name: str) -> str:
    if not name.isidentifier():  # it becomes part of a file's name
        raise ValueError(name)
    return name


def _stage(data: dict[str, Any]) -> StageLock:
    for package in data["python"] or ():
        package["build"] = SourceBuild(**package["build"]) if "build" in package else None
    data["projects"] = {path: SourceBuild(**build) for path, build in data.get("projects", {}).items()}
    data["compilers"] = tuple(CondaPackage(**package) for package in data.get("compilers", ()))
    data["conda_partial"] = tuple(data.get("conda_partial", ()))
    for key, kind in (("conda", CondaPackage), ("python", PythonPackage)):
        data[key] = None if data[key] is None else tuple(kind(**package) for package in data[key])
    return StageLock(**data)


def _without_unused(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Leave out the keys that few images need, if they are empty."""
    optional = ("build", "files", "projects", "compilers_wanted", "compilers", "conda_partial")
    return {key: value for key, value in items if value or key not in optional}


def write(path: Path, lock: Lock) -> None:
    data = asdict(lock, dict_factory=_without_unused)
    data = {key: value for key, value in data.items() if value or key not in ("chosen", "base")}
    files.write(path, json.dumps({"format": FORMAT, **data}, indent=1) + "\n")
