"""Loads rules/*.toml and compiles all of their patterns into one automaton.

RE2 never backtracks, so a log takes one pass regardless of its contents and the number of rules.
rules/grammar.toml describes the format.
"""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

import re2

Reach = Literal["attempt", "index", "command", "device", "run"]
Rank = Literal["last-resort", "silent", "effect", "cause", "root"]

# Among equal rules, the first one wins.
_FILES = ("resources", "gpu", "packages", "engines", "network", "general")
_CONDITIONS = ("unless", "after", "near", "not_near")


@dataclass(frozen=True, kw_only=True)
class Rule:
    kind: str
    retry: bool
    cause: str
    fix: str
    lines: Sequence[str]
    rank: Rank = "cause"
    reach: Reach = "command"
    unless: str = ""
    after: str = ""
    near: str = ""
    not_near: str = ""
    in_warnings: bool = False
    needs_index: bool = False
    unreachable: bool = False


@dataclass(frozen=True, kw_only=True)
class Mark:
    """A pattern for a line that is not a failure, but shows whether nearby failures still matter."""

    lines: Sequence[str]
    role: Literal["quote", "warning", "lost-index", "verdict", "progress"] = "progress"
    ends: Sequence[Reach] = ()
    unless: str = ""


class Rulebook:
    def __init__(self, entries: Sequence[Rule | Mark], terms: Mapping[str, str]) -> None:
        self.entries = entries
        self._terms = terms
        self._options = re2.Options()
        self._options.case_sensitive = False
        self._options.encoding = re2.Options.Encoding.LATIN1  # accepts any bytes
        self._options.max_mem = 32 << 20
        self._all = re2.Set.SearchSet(self._options)
        for entry in entries:
            self._all.Add(self._expand("|".join(entry.lines)))
        self._all.Compile()

    def scan(self, text: bytes) -> list[int]:
        """Return the index in `entries` of each entry whose patterns occur in the text."""
        return sorted(self._all.Match(text) or ())

    def find(self, pattern: str, text: bytes) -> tuple[int, int] | None:
        found = re2.search(self._expand(pattern), text, self._options)
        return found.span() if found else None

    def _expand(self, pattern: str) -> bytes:
        pattern = re.sub(r"(?<![\[\\])\^", "<start>", pattern)
        pattern = re.sub(r"(?<!\\)\$", "<end>", pattern)
        return ("(?m)" + re.sub(r"<([a-z]+)>", lambda term: f"(?:{self._terms[term[1]]})", pattern)).encode()


@functools.cache
def load() -> Rulebook:
    grammar = _read("grammar")
    rules = [rule for name in _FILES for table in _read(name)["rule"] for rule in _rules(table)]
    return Rulebook([*rules, *(Mark(**table) for table in grammar["mark"])], grammar["terms"])


def _rules(table: dict[str, Any]) -> Iterator[Rule]:
    others = table.pop("also", ())
    yield Rule(**table)
    shared = {key: value for key, value in table.items() if key not in _CONDITIONS}
    for other in others:
        yield Rule(**shared | other)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "rules" / f"{name}.toml").read_text("utf-8"))
