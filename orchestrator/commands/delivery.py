"""Decides which images `push`, `deploy` and `job` may use, and for which site."""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator import matrix
from orchestrator.commands.selection import Selector, built
from orchestrator.commands.sif_file import verified_image
from orchestrator.errors import InputError, OrchError
from orchestrator.model.artifact import Artifact, EngineName, ImageSpec
from orchestrator.sites import Site


def select_built(selector: Selector, engine: EngineName | None) -> tuple[list[Artifact], list[str]]:
    """Return the selected images that are built, and a note if some are not. At least one must be built."""
    found = {variant.id: built(variant, engine) for variant in selector.selection.variants}
    if not any(found.values()):
        message = f"none of these variants is built{f' with {engine}' if engine else ''}"
        raise OrchError(message, fix=selector.build_command(engine))
    notes = []
    if missing := [name for name, artifact in found.items() if not artifact]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        notes.append(f"skipping the variants that are not built: {', '.join(missing[:3])}{more}")
    return [artifact for artifact in found.values() if artifact], notes


def select_sif(selector: Selector) -> Artifact | None:
    """Return the SIF that the selector gives by path, such as a pulled one, or None if it names variants."""
    paths, named = selector.split()
    if paths and (named or len(paths) > 1):
        raise InputError("a SIF must be the only selection", fix="give one SIF, or only names of images")
    return verified_image(paths[0]) if paths else None


def why_untested(artifact: Artifact) -> str:
    """Return the reason why an image counts as untested, to follow its id in a message."""
    if artifact.proofs and all(run.stale for run in artifact.proofs):
        return "has not been tested since its tests changed"
    names = " and ".join(name for run in artifact.proofs[-1:] for name in run.not_imported)
    reason = f": {names} cannot be imported without the host's GPU libraries" if names else ""
    return f"has never been tested{reason}"


def require_tested(artifact: Artifact) -> None:
    """Raise an error unless the image has passed its tests."""
    if artifact.verdict in ("untested", "failed"):
        why = "failed its tests" if artifact.verdict == "failed" else why_untested(artifact)
        fix = f"orch test {artifact.id}, or add --force to send it as it is"
        raise OrchError(f"{artifact.id} {why}", fix=fix)


def site_for(name: str | None, profile: ImageSpec, sites: Mapping[str, Site]) -> Site:
    """Return the named site, or else the image's own site, or else the generic Slurm cluster."""
    if not name and len(profile.sites) > 1:
        raise InputError(f"the image is for {' and '.join(profile.sites)}", fix="choose one with --site")
    return matrix.site_named(name or next(iter(profile.sites), "slurm"), sites)
