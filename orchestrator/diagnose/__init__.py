"""Identifies the failure in a log: its kind, its cause, its fix, and whether a retry can help."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from orchestrator.diagnose import reading
from orchestrator.diagnose.verdict import Diagnosis, Unexplained, decide

__all__ = ["Diagnosis", "Unexplained", "diagnose", "examine", "examine_stream", "is_unreachable"]


def examine(lines: Iterable[str]) -> Diagnosis | Unexplained | None:
    """Return the known failure in log lines, or else the error that they end with, if there is one."""
    return decide(reading.from_lines(lines))


def examine_stream(stream: BinaryIO) -> Diagnosis | Unexplained | None:
    """Examine a log file of any size, in any Unicode encoding."""
    return decide(reading.from_stream(stream))


def diagnose(lines: Iterable[str]) -> Diagnosis | None:
    """Diagnose log lines.

    Return None if they show no known failure, or only failures that were recovered from.
    """
    answer = examine(lines)
    return answer if isinstance(answer, Diagnosis) else None


def is_unreachable(lines: Iterable[str]) -> bool:
    """Return whether the work failed because it could not connect to the server at all."""
    diagnosis = diagnose(lines)
    return diagnosis is not None and diagnosis.unreachable
