"""What push, pull, deploy and job share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from orchestrator import files, records
from orchestrator.artifact import Artifact, Profile
from orchestrator.cli import selection
from orchestrator.cli.hints import build_command
from orchestrator.cli.options import Engine, selecting
from orchestrator.errors import InputError, OrchError
from orchestrator.report import console
from orchestrator.sif import container
from orchestrator.sites import Site, compat

NoHttps = Annotated[bool, typer.Option("--no-https", help="Speak plain HTTP to the registry.")]
NoContainer = Annotated[
    bool, typer.Option("--no-container", help="The locked environment itself, for a site with no runtime.")
]
SelectOrSif = Annotated[
    list[str] | None,
    selecting("Image names, variant ids or globs, or one SIF that was pulled."),
]


def built_images(
    select: Sequence[str] | None,
    chosen: selection.Selection,
    settings: Sequence[str] | None,
    everything: bool,
    engine: Engine | None,
) -> list[Artifact]:
    """Those of the chosen variants that are built, of which there must be one at least."""
    found = {variant.id: selection.built(variant, engine) for variant in chosen.variants}
    if not any(found.values()):
        site = chosen.site.name if chosen.site else None
        fix = build_command(
            select or (), Path(console.short(chosen.matrix.path)), settings, everything, site, engine
        )
        raise OrchError(f"none of these variants is built{f' with {engine}' if engine else ''}", fix=fix)
    if missing := [name for name, artifact in found.items() if not artifact]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        console.tell(f"left out, as not built: {', '.join(missing[:3])}{more}", "note")
    return [artifact for artifact in found.values() if artifact]


def why_untested(artifact: Artifact) -> str:
    names = " and ".join(name for proof in artifact.proofs[-1:] for name in proof.not_imported)
    reason = f": {names} cannot be imported without the host's GPU libraries" if names else ""
    return f"has never been tested{reason}"


def require_tested(artifact: Artifact) -> None:
    if artifact.verdict in ("untested", "failed"):
        why = "failed its tests" if artifact.verdict == "failed" else why_untested(artifact)
        raise OrchError(
            f"{artifact.id} {why}", fix=f"orch test {artifact.id}, or add --force to send it as it is"
        )


def pulled_image(select: Sequence[str] | None) -> Artifact | None:
    """The SIF that the one selector is the path of, with the record that lies beside it."""
    if not select or len(select) > 1 or not select[0].endswith(".sif"):
        return None
    path = Path(select[0]).absolute()
    container.read(path)
    record = records.read(path.with_suffix(".json"))
    if not record or (record.stamp != files.stamp(path) and record.digest != files.digest(path)):
        message = f"{select[0]} has no record beside it, or is not the file that its record describes"
        raise InputError(
            message, fix="get it with 'orch pull', or make it the 'base' of an image and build that"
        )
    return replace(record, location=str(path))


def site_for(name: str | None, profile: Profile, sites: Mapping[str, Site]) -> Site:
    """The one that is named, or else the image's own, or else any Slurm cluster."""
    from orchestrator import matrix

    if not name and len(profile.sites) > 1:
        raise InputError(f"the image is for {' and '.join(profile.sites)}", fix="choose one with --site")
    return matrix.site_named(name or next(iter(profile.sites), "slurm"), sites)


def misfits(site: Site, profile: Profile, artifact: Artifact | None) -> list[str]:
    """What to warn of before this image goes to that site."""
    return compat.delivery_warnings(site, profile, artifact)
