"""Resolves a Variant into its Stack, and asks each component for its Contribution."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from dataclasses import replace

from orchestrator import facts
from orchestrator.components import python
from orchestrator.components._core.stack import Component, Contribution, Stack
from orchestrator.model.recipe import DEFAULT_BASE
from orchestrator.model.variant import Variant
from orchestrator.sites import Site


@functools.cache
def component(name: str) -> Component:
    found: Component = importlib.import_module(f"orchestrator.components.{name}").COMPONENT
    return found


def stack_of(variant: Variant, sites: Mapping[str, Site]) -> Stack:
    axes = facts.axes()
    stack = Stack(
        variant=variant,
        versions={name: variant.axes[name] for name in axes if name in variant.axes},
        origins=variant.origins,
        sites=tuple(sites[name] for name in variant.sites if name in sites),
    )
    # Frameworks come first, since they know best which CUDA they want.
    for name in reversed(list(axes)):
        if name in stack:
            implied = component(name).imply(stack)
            stack = replace(
                stack,
                versions={**implied.versions, **stack.versions},
                origins={**implied.origins, **stack.origins},
            )
    versions = {**python.implied(stack), **stack.versions}
    return replace(
        stack,
        versions={name: versions[name] for name in axes if name in versions},
        origins={
            name: stack.origins.get(name, axis.origins[0])
            for name, axis in axes.items()
            if axis.origins and name in versions
        },
    )


def contributions_of(stack: Stack) -> dict[str, Contribution]:
    return {name: component(name).install(stack) for name in stack.versions}


def base_of(stack: Stack, parts: Mapping[str, Contribution]) -> str:
    return stack.variant.base or next(
        (contribution.base for contribution in parts.values() if contribution.base), DEFAULT_BASE
    )
