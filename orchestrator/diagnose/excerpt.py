"""Reduces a log of any size to the lines that can decide its diagnosis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from orchestrator.diagnose.reading import Block
from orchestrator.diagnose.rulebook import Mark, Rule, Rulebook


class Line(NamedTuple):
    number: int
    text: bytes


def select(blocks: Iterable[Block], book: Rulebook) -> list[Line]:
    """Return the blocks where each rule or mark last occurs, their neighbours, and the end of the log.

    Later lines take precedence over earlier ones, so the rest of the log is not kept or split into lines.
    The exception is the start of the last series of compiler errors.
    """
    entries = list(enumerate(book.entries))
    lasting = {place for place, entry in entries if isinstance(entry, Rule) and entry.reach != "attempt"}
    roles = {place: entry.role for place, entry in entries if isinstance(entry, Mark)}
    noise = {place for place, role in roles.items() if role in ("quote", "warning")}
    compiler = {place for place, role in roles.items() if role == "compiler-error"}
    latest: dict[int, list[Block]] = {}
    latest_in_earnest: dict[int, list[Block]] = {}  # keeps a warning from displacing an identical error
    first_compiler_error: list[Block] = []
    around: list[Block] = []
    previous_hits: list[int] = []
    for block in blocks:
        around.append(block)
        around = around[-2:]
        hits = book.scan(block.text)
        latest |= dict.fromkeys(hits, around)
        if lasting.intersection(hits):
            for line_hits in filter(noise.isdisjoint, map(book.scan, set(block.text.splitlines()))):
                latest_in_earnest |= dict.fromkeys(line_hits, around)
        if compiler.intersection(hits) and compiler.isdisjoint(previous_hits):
            first_compiler_error = around
        previous_hits = hits
    kept = sorted(set(around).union(first_compiler_error, *latest.values(), *latest_in_earnest.values()))
    return [
        Line(number, part)
        for block in kept
        for number, text in enumerate(block.text.split(b"\n"), block.first_line)
        for part in text.split(b"\r")
        if part.strip()
    ]


def window(lines: Sequence[Line], at: int, before: int, beyond: int) -> bytes:
    """Return the text of one line and of its neighbours."""
    return b"\n".join(line.text for line in lines[max(at - before, 0) : at + beyond + 1])
