"""Defines the changes that `orch fix` tries. Each adds to an image, or sets its date or its Python."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.matrix import editing


@dataclass(frozen=True)
class Addition:
    """Adds an item to a list, such as `apt`."""

    keys: tuple[str, ...]
    item: str

    def apply(self, text: str, image: str) -> str:
        return editing.append(text, ("images", image, *self.keys), [self.item])

    def __str__(self) -> str:
        return f"{'.'.join(self.keys)}: {self.item}"


@dataclass(frozen=True)
class Setting:
    """Sets one value, such as `as_of`."""

    keys: tuple[str, ...]
    value: str

    def apply(self, text: str, image: str) -> str:
        return editing.set_value(text, ("images", image, *self.keys), self.value)

    def __str__(self) -> str:
        return f"{'.'.join(self.keys)}: {self.value}"


Change = Addition | Setting

DATE = ("as_of",)
PYTHON = ("matrix", "python")


def applied(changes: Iterable[Change], text: str, image: str) -> str:
    for change in changes:
        text = change.apply(text, image)
    return text
