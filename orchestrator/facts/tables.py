"""Reads the TOML files of this folder, each when it is first needed."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from orchestrator.facts.versions import Span, span

_DIRECTORY = Path(__file__).parent


@cache
def table(name: str) -> Mapping[str, Any]:
    """Return the contents of a table, such as `cuda` or `audit/libraries`."""
    return tomllib.loads((_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def table_names(subdirectory: str = "") -> tuple[str, ...]:
    """Return the names of the tables in this directory or in one of its subdirectories."""
    return tuple(sorted(path.stem for path in (_DIRECTORY / subdirectory).glob("*.toml")))


@dataclass(frozen=True, eq=False)
class Row:
    """What holds for some releases. `listed` is false when the row only stands in for an unknown one."""

    values: Mapping[str, Any]
    listed: bool = True

    def text(self, key: str) -> str:
        return str(self.values.get(key, ""))

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self.values.get(key, ()))

    def flag(self, key: str) -> bool:
        return bool(self.values.get(key))

    def span(self, key: str) -> Span | None:
        return span(self.values[key]) if self.values.get(key) else None

    @property
    def versions(self) -> Span:
        return span(self.values["versions"])


@cache
def rows(name: str, section: str = "release") -> tuple[Row, ...]:
    """A table's rows, oldest first. Each states only what differs from the one before it."""
    values: dict[str, Any] = {}
    return tuple(Row(values := values | changes) for changes in table(name)[section])


@lru_cache(maxsize=4096)
def row(name: str, version: str, section: str = "release") -> Row:
    """The row for a version; failing that the last one before it, or else the first."""
    known = rows(name, section)
    for candidate in reversed(known):
        if version in candidate.versions:
            return candidate
    earlier = [candidate for candidate in known if not candidate.versions.starts_after(version)]
    return Row((earlier or known[:1])[-1].values, listed=False)


def source(name: str, topic: str) -> str:
    """Where upstream says what a table says of a topic."""
    sources = table(name)["source"]
    return str(sources.get(topic, sources["release"]))
