"""Implements `orch render`: writes each variant's Dockerfile and Apptainer definition file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.commands.selection import Selector
from orchestrator.errors import InputError
from orchestrator.model.recipe import Recipe
from orchestrator.model.variant import Variant
from orchestrator.render import tree


@dataclass(frozen=True, kw_only=True)
class RenderedVariant:
    variant: Variant
    status: Literal["current", "stale", "written"]
    locked: bool  # whether the files have the pins of a current lock
    dockerfile: Path
    definition: Path


@dataclass(frozen=True, kw_only=True)
class RenderReport:
    variants: tuple[RenderedVariant, ...]
    changed: tuple[Path, ...]  # the files that were out of date


def render(selector: Selector, *, check: bool = False) -> RenderReport:
    """Update the files under containers/. With `check`, only report which ones are out of date."""
    selection = selector.selection
    root, write = selection.matrix.root, not check
    shared = tree.update_scripts(root, write=write)
    pinned = [(plan, plan.pinned()) for plan in selection.plans()]
    if selector.everything and not (selector.names or selector.settings):
        shared += tree.remove_unused_scripts(root, (recipe for _, recipe in pinned), write=write)
        shared += tree.remove_orphans(root, {variant.id for variant in selection.variants}, write=write)
    results, changed = [], list(shared)
    for plan, recipe in pinned:
        variant = plan.variant
        own = tree.update_variant(root, variant.id, recipe, write=write)
        directory = tree.variant_directory(root, variant.id)
        results.append(
            RenderedVariant(
                variant=variant,
                status="current" if not (own or shared) else "stale" if check else "written",
                locked=recipe is not plan.recipe,
                dockerfile=directory / tree.DOCKERFILE,
                definition=directory / tree.DEFINITION,
            )
        )
        changed += own
    return RenderReport(variants=tuple(results), changed=tuple(dict.fromkeys(changed)))


def render_standalone(selector: Selector, directory: Path) -> RenderReport:
    """Write one variant, with all the files that it needs, into a new or empty directory."""
    from orchestrator.build.digest import require_files
    from orchestrator.render.standalone import write_standalone

    plan, *others = selector.selection.plans()
    if others:
        message = f"--standalone writes one variant, but {len(others) + 1} are selected"
        raise InputError(message, fix=f"name one, such as {plan.variant.id}")
    recipe = plan.pinned()
    require_files(plan.variant, recipe)
    write_standalone(directory, plan.variant, recipe)
    result = RenderedVariant(
        variant=plan.variant,
        status="written",
        locked=recipe is not plan.recipe,
        dockerfile=directory.absolute() / tree.DOCKERFILE,
        definition=directory.absolute() / tree.DEFINITION,
    )
    return RenderReport(variants=(result,), changed=(result.dockerfile, result.definition))


def render_variant(variant: Variant, recipe: Recipe) -> None:
    """Write one variant's files and the scripts that they use. `lock` and `build` call this."""
    tree.update_scripts(variant.root)
    tree.update_variant(variant.root, variant.id, recipe)
