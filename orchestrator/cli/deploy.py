"""`orch deploy`: images, modules and wrappers to a folder, here or on a cluster."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.artifact import Artifact
from orchestrator.cli import delivering, options, selection
from orchestrator.errors import InputError
from orchestrator.host import Host
from orchestrator.model import Variant
from orchestrator.report import console
from orchestrator.sites import Site
from orchestrator.task import Event
from orchestrator.units import format_size

if TYPE_CHECKING:
    from orchestrator.deliver.deploy import Deployed
    from orchestrator.deliver.release import Release


@dataclass(frozen=True)
class _Plan:
    subject: Artifact | Variant
    site: Site
    release: Release


def deploy(
    to: Annotated[str, typer.Option(metavar="DIR|HOST:DIR", help="Where the cluster's nodes can read it.")],
    select: delivering.SelectOrSif = None,
    file: options.File = options.MATRIX_FILE,
    settings: options.Set = None,
    everything: options.All = False,
    site: options.SiteName = None,
    wrap: Annotated[list[str] | None, typer.Option(metavar="PROGRAM", help="A further wrapper.")] = None,
    tcl: Annotated[bool, typer.Option("--tcl", help="A Tcl modulefile, for Environment Modules.")] = False,
    keep: Annotated[
        int | None, typer.Option(min=1, help="Remove all but this many releases, even if jobs use them.")
    ] = None,
    ssh: Annotated[str, typer.Option(envvar="ORCH_SSH", help="The ssh command, with its options.")] = "ssh",
    no_container: delivering.NoContainer = False,
    force: Annotated[bool, typer.Option("--force", help="Even if its tests failed.")] = False,
    as_json: options.Json = False,
) -> None:
    """Put built images where a cluster can 'module load' them. It needs no orch there."""
    from orchestrator.deliver import deploy as deploying
    from orchestrator.deliver import remote

    target = remote.parse_target(to)
    try:
        ssh_words = shlex.split(ssh) or ["ssh"]
    except ValueError as error:
        raise InputError(f"cannot read --ssh: {error}", fix="write it as in --ssh 'ssh -p 2222'") from None
    programs = wrap or ()
    if pulled := None if no_container else delivering.pulled_image(select):
        plans = [_container_plan(pulled, site, selection.sites_of(file), programs, force)]
    else:
        chosen = selection.choose(select, file, settings, everything, site)
        sites = chosen.matrix.sites
        if no_container:
            plans = [_native_plan(variant, site, sites, programs) for variant in chosen.variants]
        else:
            built = delivering.built_images(select, chosen, settings, everything, options.Engine.apptainer)
            plans = [_container_plan(artifact, site, sites, programs, force) for artifact in built]

    host = Host.current()
    done = []
    # The login comes first, since the live display would draw over its prompt.
    with remote.connected(target, ssh_words, host) as far_end, options.working(host) as task:
        for plan in plans:
            own = replace(task, subject=plan.release.id)
            done.append((plan, deploying.deploy(far_end, plan.release, own, tcl=tcl, keep=keep)))
            task.report(Event("done", plan.release.id))
    if as_json:
        console.show_json(_result(plan, deployed, target.machine) for plan, deployed in done)
        return
    narrowing = [f"--set={setting}" for setting in settings or ()]
    narrowing += [] if file == options.MATRIX_FILE else [f"--file={file}"]
    for plan, deployed in done:
        selector = console.short(pulled.location) if pulled else plan.subject.id
        _show(plan, deployed, target.machine, [selector, *narrowing])


def _container_plan(
    artifact: Artifact, name: str | None, sites: Mapping[str, Site], programs: Sequence[str], force: bool
) -> _Plan:
    from orchestrator.deliver.release import container_release
    from orchestrator.smoke import SUITES

    site = delivering.site_for(name, artifact.profile, sites)
    warnings = delivering.misfits(site, artifact.profile, artifact)
    if artifact.verdict == "untested":
        warnings.append(f"{artifact.id} {delivering.why_untested(artifact)}")
    elif not force:
        delivering.require_tested(artifact)
    for warning in warnings:
        console.tell(warning, "warning")
    for note in site.notes:
        console.tell(note, "note")
    return _Plan(artifact, site, container_release(artifact, site, suites=SUITES, programs=programs))


def _native_plan(
    variant: Variant, name: str | None, sites: Mapping[str, Site], programs: Sequence[str]
) -> _Plan:
    from orchestrator import components, lock, records
    from orchestrator.deliver.native import left_out, native_release
    from orchestrator.smoke import SUITES

    profile = components.profile(variant, sites)
    site = delivering.site_for(name, profile, sites)
    recipe = lock.pinned(
        components.recipe(variant, sites), lock.read(lock.lock_path(variant.root, variant.id))
    )
    wheels = records.wheels_folder(variant.root, variant.id)
    release = native_release(variant, recipe, profile, site, wheels=wheels, suites=SUITES, programs=programs)
    warnings = delivering.misfits(site, profile, None)
    if missing := left_out(variant, recipe):
        warnings.append(f"with no container, {variant.id} goes without {'; '.join(missing)}")
    for warning in warnings:
        console.tell(warning, "warning")
    return _Plan(variant, site, release)


def _image(plan: _Plan, deployed: Deployed) -> str:
    """What `orch job --image` takes."""
    from orchestrator.deliver.release import IMAGE

    return f"{deployed.current}/{IMAGE}" if isinstance(plan.subject, Artifact) else deployed.current


def _result(plan: _Plan, deployed: Deployed, machine: str) -> dict[str, object]:
    digest = plan.subject.digest if isinstance(plan.subject, Artifact) else None
    where = {"host": machine or None, "site": plan.site.name, "artifact": _image(plan, deployed)}
    return {
        **options.identity(plan.subject),
        "status": "deployed",
        "digest": digest,
        **where,
        **vars(deployed),
    }


def _show(plan: _Plan, deployed: Deployed, machine: str, selectors: Sequence[str]) -> None:
    from orchestrator.deliver.release import SMOKE_JOB

    site, native = plan.site, isinstance(plan.subject, Variant)
    account = ["--account", "PROJECT"] if site.needs_account else []
    job = ["orch", "job", *selectors, "--site", site.name, *([] if site.account else account)]
    job += [*(["--no-container"] if native else []), "--image", _image(plan, deployed)]
    sent = f" ({format_size(deployed.sent)} sent)" if deployed.sent else ""
    console.say(
        f"{plan.subject.id} to {machine + ':' if machine else ''}{deployed.release}{sent}", "deployed"
    )
    for label, text in {
        "install it": shlex.quote(f"{deployed.current}/install") if native else "",
        "load it": f"module use {shlex.quote(deployed.modulefiles)}; module load {deployed.module}",
        "test it": shlex.join([site.submit, *account, f"{deployed.current}/{SMOKE_JOB}"]),
        "job script": f"{shlex.join(job)} -- COMMAND",
    }.items():
        if text:
            console.say(text, label, indent=2)
