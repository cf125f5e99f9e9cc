"""Reads `aliases.toml`, which lists the builds of one package that have different names."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal

from orchestrator.facts.tables import load_table


@dataclass(frozen=True)
class Alias:
    package: str  # the usual name, such as tensorflow for tensorflow-rocm
    kind: Literal["gpu", "cpu", "other"]


@cache
def alias_of(name: str) -> Alias | None:
    """Return what a distribution is a build of, given its normalized name."""
    for package, kinds in load_table("aliases").items():
        for kind, patterns in kinds.items():
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
                return Alias(package, kind)
    return None


def other_names(names: Iterable[str]) -> set[str]:
    """Return the names, not among these, under which a package may require one of these distributions."""
    names = set(names)
    packages = {alias.package for alias in map(alias_of, names) if alias}
    listed = (
        name for package in packages for kind in load_table("aliases")[package].values() for name in kind
    )
    return {name for name in listed if "*" not in name} - names
