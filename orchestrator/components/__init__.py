"""From a Variant to its Recipe, and to the reasons why it cannot work. One module for each component."""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator.artifact import Profile
from orchestrator.components import assemble, extras, fit, rocm
from orchestrator.components.resolve import base_of, component, parts_of, resolve
from orchestrator.components.stack import Stack
from orchestrator.facts.versions import cut
from orchestrator.model import Finding, Variant
from orchestrator.recipe import Recipe
from orchestrator.sites import Site

_LEVELS = ("error", "warning", "info")


def recipe(variant: Variant, sites: Mapping[str, Site]) -> Recipe:
    stack = resolve(variant, sites)
    parts = parts_of(stack)
    image = assemble.stage("image", base_of(stack, parts), list(parts.values()), variant)
    own = {
        "id": variant.id,
        **_installed_versions(stack),
        **{f"{name}-from": origin for name, origin in stack.origins.items()},
        "gpus": ",".join(stack.gpus(stack.vendor)) if stack.vendor else "",
    }
    return Recipe(
        stages=(*(part.builder for part in parts.values() if part.builder), image),
        labels={**{f"org.orch.{key}": value for key, value in own.items() if value}, **variant.labels},
        compression=variant.compression,
    )


def profile(variant: Variant, sites: Mapping[str, Site]) -> Profile:
    stack = resolve(variant, sites)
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


def notes(variant: Variant) -> tuple[str, ...]:
    """What whoever builds the variant should know of the image."""
    return tuple(note for part in parts_of(resolve(variant, {})).values() for note in part.notes)


def check(variant: Variant, sites: Mapping[str, Site]) -> tuple[Finding, ...]:
    """Errors first. Needs no network and no engine."""
    stack = resolve(variant, sites)
    findings = [finding for name in stack.versions for finding in component(name).check(stack)]
    parts = parts_of(stack)
    findings += (*fit.check(stack, parts), *extras.check(stack, parts))
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _LEVELS.index(finding.level)))
