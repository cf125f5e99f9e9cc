"""Shows the resolver the packages of a base's Python, many of which no index has.

Each one becomes a wheel that holds only its metadata. All of them are required, so a package is replaced
only if the others still agree.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.host.task import Task
from orchestrator.lock.lockfile import PythonPackage
from orchestrator.model.base import BasePackage, BasePython
from orchestrator.model.variant import Variant

NAME = "base"  # of the requirements file
_WHEELS = "base-wheels"
_MOST_LINES = 5


def offered_version(package: BasePackage) -> str:
    """Return the version of a package's wheel. A local label keeps it apart from the index's release."""
    return package.version if "+" in package.version else f"{package.version}+base"


def arguments(python: BasePython, requirements: Iterable[str], directory: Path) -> list[str]:
    """Write the wheels and the list of them, and return uv's arguments.

    A fixed package has no alternative. Another may be upgraded, and downgraded only if the user names it.
    """
    (directory / _WHEELS).mkdir()
    named = set(map(_name, requirements))
    has_stack = any(package.fixed for package in python.packages.values())
    lines = []
    for name, package in python.packages.items():
        wheel = write_wheel(name, offered_version(package), package.requires, directory / _WHEELS)
        public = package.version.partition("+")[0]
        if package.fixed:
            lines.append(f"{name} @ {wheel.as_uri()}")
        elif name in named:
            lines.append(name)
        elif name == "numpy" and has_stack:
            # Extensions that were compiled against NumPy 1 do not load with NumPy 2, and rarely say so.
            lines.append(f"numpy>={public},=={public.partition('.')[0]}.*")
        else:
            lines.append(f"{name}>={public}")
    (directory / NAME).write_text("".join(f"{line}\n" for line in (f"--find-links {_WHEELS}", *lines)))
    return [NAME]


def additions(resolved: Iterable[PythonPackage], python: BasePython, task: Task) -> list[PythonPackage]:
    """Return the packages that the base does not have at that version, and say which replace its own."""
    found = []
    for package in resolved:
        held = python.packages.get(package.name)
        if held and (held.fixed or package.version in (held.version, offered_version(held))):
            continue
        if held:
            task.note(f"{package.requirement} replaces the base's {package.name} {held.version}")
        found.append(package)
    return found


def _name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def write_wheel(name: str, version: str, requires: Sequence[str], directory: Path) -> Path:
    """Write a wheel that has metadata and no files."""
    stem = f"{name.replace('-', '_')}-{version}"
    extras = sorted(set(re.findall(r'extra == "([^"]+)"', " ".join(requires))))
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    with zipfile.ZipFile(path := directory / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
    return path


def conflict_fix(output: Sequence[str], python: BasePython, variant: Variant) -> str:
    """Return a fix that names the base's packages and the user's lines that a conflict is about."""
    if not any("No solution found" in line for line in output):
        return ""
    words = set(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", " ".join(output)))
    held = [f"{name} {each.version}" for name, each in python.packages.items() if name in words]
    lines = [f"{text} ({where})" for text, where in variant.written_at.items() if _name(text) in words]
    if not held:
        return ""
    return (
        f"the base has {', '.join(held[:_MOST_LINES])}, and orch neither replaces its frameworks nor "
        f"downgrades a package that 'pip' does not name; loosen or remove "
        f"{', '.join(lines[:_MOST_LINES]) or 'the requirement'}, or use another base"
    )
