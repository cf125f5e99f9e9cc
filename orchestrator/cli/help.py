"""Removes Python's type names, such as `<bool>` and `<list[str]>`, from the help."""

from __future__ import annotations

import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup


def _hide_types(parameters: list[Any]) -> list[Any]:
    """Blank the type column for arguments. Typer has no setting for this."""
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            parameter.type = copy.copy(parameter.type)
            parameter.type.get_metavar = lambda *_, **__: ""
    return parameters


class PlainCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_types(super().get_params(ctx))


class PlainGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_types(super().get_params(ctx))
