"""Defines the limit on when a Python package was uploaded, which is uv's `exclude-newer`."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

NO_LIMIT = "false"


def end_of(day: datetime.date) -> str:
    return f"{day.isoformat()}T23:59:59.999Z"


def day_of(limit: str) -> datetime.date | None:
    """Return the day of a limit, unless it is a duration or NO_LIMIT."""
    try:
        return datetime.date.fromisoformat(limit[:10])
    except ValueError:
        return None


@dataclass(frozen=True)
class Cutoff:
    """Each limit is as uv reads it: a timestamp in UTC, a duration such as `7 days`, or NO_LIMIT."""

    limit: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)  # the exceptions, by normalized name

    @property
    def options(self) -> list[str]:
        words = [f"--exclude-newer={self.limit}"] if self.limit else []
        return words + [f"--exclude-newer-package={name}={limit}" for name, limit in self.packages.items()]

    def with_exceptions(self, packages: Mapping[str, str]) -> Cutoff:
        return replace(self, packages={**self.packages, **packages})
