"""Compares a site's profile with this machine. Each fix is an override for the matrix file."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator import facts
from orchestrator.commands.doctor.host_checks import glibc, info, sinfo, warning
from orchestrator.facts.versions import compare as compare_versions
from orchestrator.facts.versions import numbers
from orchestrator.host import gpus, process
from orchestrator.host.machine import Host
from orchestrator.model.findings import Finding
from orchestrator.parsing.units import parse_duration
from orchestrator.sites import Site
from orchestrator.slurm.allocation import clock
from orchestrator.tools.apptainer import Apptainer


def compare(site: Site, host: Host) -> Iterator[Finding]:
    yield Finding(
        level="info",
        message=f"{site.name}'s profile dates from {site.date or 'an unknown date'}",
        source=site.source,
    )
    if site.cpu and site.cpu != platform.machine():
        yield _differs(site, "cpu", site.cpu, platform.machine())
    yield from _version(site, "glibc", site.glibc, glibc())
    for part in (_runtime, _gpus, _modules, _queues):
        yield from part(site, host)


def _differs(site: Site, key: str, stated: object, found: object) -> Finding:
    return warning(f"{key} is {stated} in the profile, and {found} here", _override(site, f"{key}: {found}"))


def _override(site: Site, entry: str) -> str:
    return f"if this machine is like its nodes, add to the matrix file: sites: {{{site.name}: {{{entry}}}}}"


def _version(site: Site, key: str, stated: str, found: str) -> Iterator[Finding]:
    if found and not stated:
        yield info(f"the profile has no {key}; here it is {found}", _override(site, f"{key}: {found}"))
    elif found and compare_versions(stated, found):
        yield _differs(site, key, stated, found)


def _runtime(site: Site, host: Host) -> Iterator[Finding]:
    """Check the container runtime on PATH. A job cannot find orch's private copy."""
    names = filter(None, (site.runtime, "apptainer", "singularity"))
    if not (program := next(filter(None, map(host.which, names)), None)):
        fix = (
            "if a module provides it, add that to the site's 'modules'; otherwise deploy with --no-container"
        )
        yield warning(f"jobs need {site.runtime or 'apptainer or singularity'}, and it is not on PATH", fix)
    elif site.runtime and Path(program).name != site.runtime:
        yield _differs(site, "runtime", site.runtime, Path(program).name)
    else:
        found = Apptainer.at(Path(program), host).version
        yield from _version(site, "runtime_version", site.runtime_version, found)


def _gpus(site: Site, host: Host) -> Iterator[Finding]:
    found = gpus.find("nvidia", host) or gpus.find("amd", host)
    if not found:
        yield info("the GPUs and their driver are compared only on a node that has one")
        return
    named = re.search(r"gfx\w+", found.name)
    architecture = facts.gpu_architecture(named[0] if named else found.name)
    if architecture and architecture not in site.gpus:
        yield _differs(site, "gpus", ", ".join(site.gpus) or "empty", architecture)
    # The amdgpu kernel module has its own version, which does not identify the driver series.
    if found.vendor == "nvidia":
        yield from _version(site, "driver", site.driver, found.driver)


def _modules(site: Site, host: Host) -> Iterator[Finding]:
    network = site.several_nodes
    early = (name for names in network.modules_before_rocm.values() for name in names)
    # Modules that are loaded after ROCm may be hidden until it is loaded.
    wanted = dict.fromkeys((*site.modules, *site.conda_modules, *early))
    if not (wanted or site.rocm):
        return
    listing = host.which("bash") and process.run(
        ["bash", "-c", "module -t avail"], env=host.environ, timeout=60
    )
    if not listing or listing.status:
        yield warning("jobs load modules, and there is no 'module' command here", "run this on the cluster")
        return
    there = {re.sub(r"\s*[(<].*", "", line) for line in listing.output}
    there |= {name.partition("/")[0] for name in there}
    if missing := [name for name in wanted if name not in there]:
        yield warning(f"there is no module {', '.join(missing)}", "see 'module avail', and override the site")
    releases = {found[1] for name in there if (found := re.fullmatch(r"rocm/(\d+\.\d+\.\d+)", name))}
    if releases != set(site.rocm):
        yield _differs(
            site, "rocm", *(f"[{', '.join(sorted(r, key=numbers))}]" for r in (site.rocm, releases))
        )


def _queues(site: Site, host: Host) -> Iterator[Finding]:
    if not host.which("sinfo") or (answer := sinfo(host)).status:
        yield info("the queues were not compared, because Slurm does not respond here")
        return
    rows = [line.split("|") for line in answer.stdout.splitlines() if line.count("|") == 3]
    for name, queue in site.queues.items():
        limits = [row[1] for row in rows if row[0] == (queue.partition or name)]
        if not limits:
            yield warning(
                f"there is no partition {queue.partition or name}", _override(site, f"queues: {{{name}: ~}}")
            )
        elif (
            limits[0][0].isdigit()
            and not queue.qos
            and (limit := parse_duration(limits[0])) != queue.max_time
        ):
            stated = clock(queue.max_time) if queue.max_time else "no limit"
            yield warning(
                f"the queue {name} has {stated} in the profile, and {clock(limit)} here",
                _override(site, f"queues: {{{name}: {{max_time: '{clock(limit)}'}}}}"),
            )
    default = site.queues[site.queue].partition if site.queue in site.queues else ""
    if nodes := [row for row in rows if row[0] == (default or site.queue)]:
        # Slurm also counts hardware threads and reserved cores, so only a lower count is significant.
        if (cpus := max(numbers(row[2]) or (0,) for row in nodes)[0]) < site.cores_per_node:
            yield _differs(site, "cores_per_node", site.cores_per_node, cpus)
        counts = (re.findall(r"gpu:(?:[^:,(]+:)?(\d+)(?=$|[,(])", row[3]) for row in nodes)
        if (most := max(sum(map(int, found)) for found in counts)) != site.gpus_per_node:
            yield _differs(site, "gpus_per_node", site.gpus_per_node or "unknown", most)
