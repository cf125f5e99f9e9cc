"""Turns a resolved stack into a recipe, an image spec and findings. Each component has its own module.

Commands get these through `orchestrator.plan.Plan`, which resolves a variant only once.
"""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator.artifact import Profile
from orchestrator.components import assemble, extras, fit, rocm
from orchestrator.components.describe import described
from orchestrator.components.resolve import base_of, component, parts_of, resolve
from orchestrator.components.stack import Part, Stack
from orchestrator.facts.versions import cut
from orchestrator.model import Finding, Variant
from orchestrator.recipe import Recipe
from orchestrator.sites import Site

_LEVELS = ("error", "warning", "info")


def recipe_of(stack: Stack, parts: Mapping[str, Part]) -> Recipe:
    """Assemble the components' contributions and the user's own steps into a recipe."""
    variant = stack.variant
    image = assemble.stage("image", base_of(stack, parts), list(parts.values()), variant)
    own = {
        "id": variant.id,
        **_installed_versions(stack),
        **{f"{name}-from": origin for name, origin in stack.origins.items()},
        "gpus": ",".join(stack.gpus(stack.vendor)) if stack.vendor else "",
    }
    plain = Recipe(
        stages=(*(part.builder for part in parts.values() if part.builder), image),
        labels={**{f"org.orch.{key}": value for key, value in own.items() if value}, **variant.labels},
        compression=variant.compression,
    )
    return described(plain, stack, parts)


def spec_of(stack: Stack) -> Profile:
    """Return what the image is meant to hold and to run on."""
    variant = stack.variant
    return Profile(
        versions=_installed_versions(stack),
        vendor=stack.vendor,
        gpus=stack.gpus(stack.vendor),
        host_rocm=stack.versions["rocm"] if rocm.is_bound(stack) else None,
        sites=variant.sites,
        tests=variant.tests,
    )


def _installed_versions(stack: Stack) -> dict[str, str]:
    """Return what is known of each version. A source build follows a branch, whose patch number changes."""
    return {
        name: cut(version, 2) if stack.origins.get(name) == "source" else version
        for name, version in stack.versions.items()
    }


def notes_of(parts: Mapping[str, Part]) -> tuple[str, ...]:
    """Return what the user should know about the image after building it."""
    return tuple(note for part in parts.values() for note in part.notes)


def findings_of(stack: Stack, parts: Mapping[str, Part]) -> tuple[Finding, ...]:
    """Apply the compatibility rules and return their findings, errors first."""
    findings = [finding for name in stack.versions for finding in component(name).check(stack)]
    findings += (*fit.check(stack, parts), *extras.check(stack, parts))
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _LEVELS.index(finding.level)))


# Shortcuts for a caller that needs only one of the above. Each resolves the variant again.


def recipe(variant: Variant, sites: Mapping[str, Site]) -> Recipe:
    stack = resolve(variant, sites)
    return recipe_of(stack, parts_of(stack))


def profile(variant: Variant, sites: Mapping[str, Site]) -> Profile:
    return spec_of(resolve(variant, sites))


def notes(variant: Variant) -> tuple[str, ...]:
    return notes_of(parts_of(resolve(variant, {})))


def check(variant: Variant, sites: Mapping[str, Site]) -> tuple[Finding, ...]:
    stack = resolve(variant, sites)
    return findings_of(stack, parts_of(stack))
