"""Writes the Slurm script that runs one command in one image. The script does not need orch."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from orchestrator.facts.tables import load_table
from orchestrator.facts.versions import numbers, version_range
from orchestrator.model.artifact import ImageSpec
from orchestrator.sites import Network, Site, modules
from orchestrator.slurm.allocation import Allocation
from orchestrator.slurm.templates import render_template


def job_script(
    allocation: Allocation, profile: ImageSpec, image: str, command: Sequence[str], binds: Sequence[str] = ()
) -> str:
    """Return the job script for the SIF at `image` on the cluster. A bind is SOURCE[:DESTINATION[:ro]]."""
    site = allocation.site
    network = site.several_nodes if allocation.nodes > 1 else Network()
    return render_template(
        "job.sbatch.j2",
        **_job_values(allocation, profile, command),
        **container_values(site, profile),
        image=image,
        site_binds=(*site.binds, *network.binds),
        user_binds=binds,
        network=network,
        preload=network.mpi_preload if "mpich" in profile.versions and profile.vendor == "amd" else (),
    )


def no_container_job_script(
    allocation: Allocation, profile: ImageSpec, release: str, command: Sequence[str]
) -> str:
    """Return the job script for the directory `release`, which `deploy --no-container` created."""
    values = _job_values(allocation, profile, command)
    return render_template("no-container-job.sbatch.j2", **values, release=release)


def container_values(site: Site, profile: ImageSpec) -> dict[str, object]:
    """Return the template values that job scripts and wrappers share, so that both start an image alike."""
    rocm = profile.versions.get("rocm")
    return {
        "nvidia": modules.vendor(site, profile) == "nvidia",
        # Only the numbers are used, because the profile may come from a pulled record.
        "host_rocm": ".".join(map(str, numbers(profile.host_rocm or "")[:2])),
        # Images for an early ROCm set GLIBC_TUNABLES.
        "sets_tunables": rocm is not None and rocm in version_range(load_table("rocm")["executable_stack"]),
    }


def _job_values(allocation: Allocation, profile: ImageSpec, command: Sequence[str]) -> dict[str, object]:
    several_nodes = allocation.nodes > 1
    if ":" in command:
        # srun would take that word for the start of a second program.
        command = ("/bin/sh", "-c", "exec " + shlex.join(command))
    return {
        "allocation": allocation,
        "site": allocation.site,
        "several_nodes": several_nodes,
        "options": ("--output=%x_%j.out", "--error=%x_%j.err", *allocation.sbatch),
        "modules": modules.modules(allocation.site, profile, several_nodes=several_nodes),
        "srun_options": (*allocation.srun, "--kill-on-bad-exit=1"),
        "command": command,
    }
