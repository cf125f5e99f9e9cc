"""Finds the Python packages that an image has although no Pip step installs them under that name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from packaging.utils import canonicalize_name

from orchestrator import facts
from orchestrator.facts.packages import packages_of
from orchestrator.facts.versions import truncate
from orchestrator.lock.lockfile import CondaPackage, StageLock
from orchestrator.lock.schema import PipRequest
from orchestrator.matrix.package_list import package_name


def versions(wanted: Mapping[str, PipRequest], conda: Iterable[CondaPackage]) -> dict[str, str]:
    """Return the versions of conda's packages, and of frameworks with another name, such as tensorflow-rocm.

    A package that depends on the plain name must not install that over it.
    """
    tables = [packages_of(name) for name in facts.frameworks()]
    renamed = {table.conda: table.pip for table in tables}
    provided: dict[str, str] = {
        canonicalize_name(renamed.get(package.name, package.name)): package.version
        for package in conda
        if package.for_python
    }
    for requirement in wanted["stack"]["requirements"] if "stack" in wanted else ():
        name, _, version = requirement.partition("==")
        for table in tables:
            if name != table.pip and re.fullmatch(table.names, name):
                provided[table.pip] = truncate(version, 3)
    return provided


def unchecked(locked: StageLock) -> tuple[str, ...]:
    """Return the packages whose installed metadata need not satisfy a project that depends on them."""
    overridden = (text for step in locked.python_wanted.values() for text in step.get("overrides", ()))
    return tuple(
        sorted({*versions(locked.python_wanted, locked.conda or ()), *map(package_name, overridden)})
    )
