"""Reads the dates as of which packages are resolved: the `as_of` key, and uv's `exclude-newer`."""

from __future__ import annotations

import datetime
import re

from orchestrator.model.cutoff import NO_LIMIT, end_of
from orchestrator.parsing.yaml_nodes import Node

_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_UNIT = r"w|wks?|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?"
_DURATION = re.compile(
    rf"([0-9]{{1,6}} ?({_UNIT}),? ?){{1,5}}(ago)?"
    r"|P(?=.)([0-9]{1,6}[WD]){0,2}(T([0-9]{1,6}[HMS]){1,3})?",
    re.I,
)
_FIRST_YEAR = 2000


def as_of(node: Node) -> datetime.date:
    text = node.text("'as_of'").strip()
    fix = "write YEAR-MONTH-DAY, such as 2023-10-20"
    try:
        day = datetime.date.fromisoformat(text)
    except ValueError:
        day = None
    if day is None or not re.fullmatch(_DAY, text):
        raise node.error(f"'as_of' must be a date, and '{text[:40]}' is not one", fix)
    if day.year < _FIRST_YEAR:
        raise node.error(f"'as_of' is {day}, which is before any package was published", fix)
    # The user's time zone may be a day ahead of UTC.
    if day > datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(days=1):
        fix = "write a date that has passed, or remove 'as_of' to get the newest packages"
        raise node.error(f"'as_of' is {day}, which is in the future", fix)
    return day


def uv_limit(node: Node) -> str:
    """Read a value of `exclude-newer`. A day ends in UTC, so that every host makes the same lock."""
    text = node.text("").strip()
    if text == NO_LIMIT or _DURATION.fullmatch(text):
        return text
    try:
        moment = datetime.datetime.fromisoformat(text)
        if not moment.tzinfo:
            return end_of(moment.date())
        return moment.astimezone(datetime.UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError):
        fix = "write a date such as 2023-10-20, a timestamp such as 2023-10-20T12:00:00Z, or '7 days'"
        raise node.error(f"uv cannot read '{text[:40]}' as a limit for 'exclude-newer'", fix) from None
