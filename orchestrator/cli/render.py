"""Defines the options and output of `orch render`."""

from __future__ import annotations

from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.commands.selection import Selector
from orchestrator.report import console

EXAMPLES = ("orch render jax-rocm", "orch render --all --check")


def render(
    select: options.Select = None,
    file: options.File = options.MATRIX_FILE,
    settings: options.Set = None,
    everything: options.All = False,
    site: options.SiteName = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if any file is out of date.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write each variant's Dockerfile and Apptainer definition file under containers/."""
    from orchestrator.commands.render import render

    report = render(Selector(select or (), file, settings or (), everything, site), check=check)
    if as_json:
        console.show_json(
            options.identity(each.variant)
            | {name: getattr(each, name) for name in ("status", "locked", "dockerfile", "definition")}
            for each in report.variants
        )
    else:
        rows = ((console.short(each.dockerfile.parent), each.status) for each in report.variants)
        console.show_table(("directory", "status"), rows)
    if unlocked := sum(not each.locked for each in report.variants):
        note = f"{unlocked} of these have no current lock, so their packages are unpinned; run 'orch lock'"
        console.tell(note, "note")
    if check and report.changed:
        listed = "".join(f"\n{console.short(path)}" for path in report.changed[:20])
        console.tell(f"{len(report.changed)} files are stale; render again without --check:{listed}", "error")
    options.finish(failed=check and bool(report.changed))
