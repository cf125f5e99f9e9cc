"""Executables that run a program inside an image. srun starts files, so an alias or a function would not do.

Each names its own release, so a job keeps its image whatever is deployed later.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from orchestrator.artifact import Profile
from orchestrator.render import sbatch_parts as parts
from orchestrator.sites import Site, fit

LITERAL = "# shellcheck disable=SC2016 # what is quoted is literal"


def wrappers(
    site: Site, profile: Profile, *, image: str, folder: str, launcher: str, programs: Iterable[str]
) -> dict[str, str]:
    """The files for `folder`, by name: `launcher`, which runs any command, and one for each program."""
    through = shlex.quote(f"{folder}/{launcher}")
    return {
        **{
            program: parts.script(["#!/bin/sh", LITERAL, f'exec {through} {shlex.quote(program)} "$@"'])
            for program in programs
        },
        launcher: _launcher(site, profile, image),
    }


def _launcher(site: Site, profile: Profile, image: str) -> str:
    finding, runtime = parts.runtime(site)
    # What the user's own script has set stands.
    defaults = (
        f'[ -n "${{{name}+set}}" ] || {line}'
        for name, line in zip(site.env, parts.exports(site.env), strict=True)
    )
    in_job = [*defaults, parts.CACHE, parts.MAKE_CACHE, *parts.CACHE_VARIABLES]
    nvidia = fit.vendor(site, profile) == "nvidia"
    tunables, with_tunables = parts.host_tunables(profile)
    command = " ".join([*with_tunables, '"$@"'])
    return parts.script(
        ["#!/bin/sh", "# Runs a command inside the image. Written by orch.", "set -e", parts.FAIL],
        ['[ $# -gt 0 ] || fail "give the command to run"', LITERAL, f"image={shlex.quote(image)}"],
        finding,
        parts.binds(profile, site.binds),
        ['if [ -n "$SLURM_JOB_ID" ]; then', *(f"    {line}" for line in in_job), "fi"],
        # On a login node --nv would only print warnings.
        ["nv=", "if [ -e /dev/nvidiactl ]; then nv=--nv; fi"] if nvidia else [],
        tunables,
        [f'exec {runtime} exec {"$nv " if nvidia else ""}{parts.BIND_FLAG} "$image" {command}'],
    )
