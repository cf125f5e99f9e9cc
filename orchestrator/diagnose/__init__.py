"""Identifies the failure in a log: its kind, its cause, its fix, and whether a retry can help."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from orchestrator.diagnose import reading
from orchestrator.diagnose.verdict import Diagnosis, decide

__all__ = ["Diagnosis", "diagnose", "diagnose_stream", "is_unreachable"]


def diagnose(lines: Iterable[str]) -> Diagnosis | None:
    """Diagnose log lines.

    Return None if they show no known failure, or only failures that were recovered from.
    """
    return decide(reading.from_lines(lines))


def diagnose_stream(stream: BinaryIO) -> Diagnosis | None:
    """Diagnose a log file of any size, in any Unicode encoding."""
    return decide(reading.from_stream(stream))


def is_unreachable(lines: Iterable[str]) -> bool:
    """Return whether the work failed because it could not connect to the server at all."""
    found = diagnose(lines)
    return found is not None and found.unreachable
