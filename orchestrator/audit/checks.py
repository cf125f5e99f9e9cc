"""Runs the audit's checks, and decides which of their findings fail the image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator import facts
from orchestrator.artifact import Profile
from orchestrator.audit import compilers, fit, libraries, partners, releases, stack, startup, targets
from orchestrator.audit.contents import Contents
from orchestrator.audit.frameworks import Framework, auditable
from orchestrator.audit.subject import Subject
from orchestrator.facts.switches import switched_off
from orchestrator.host import Host
from orchestrator.model import Finding
from orchestrator.sites import Site

# Findings depend on the values of these variables.
_DECISIVE = ("LD_LIBRARY_PATH", "XLA_FLAGS", "ROCM_PATH", "LLVM_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")


@dataclass(frozen=True, kw_only=True)
class Aim:
    profile: Profile
    is_stated: bool  # the profile was declared by the image's author, not detected
    sites: Sequence[Site]
    absent_rocm: str | None  # the ROCm release to be bound at run time, if this host lacks it

    @property
    def frameworks(self) -> list[str]:
        return [name for name in facts.frameworks() if name in self.profile.versions]


def check(subject: Subject, contents: Contents, aim: Aim, host: Host) -> Iterator[Finding]:
    yield from _image(subject, aim, host)
    yield from _contents(contents, aim)
    named = [each for each in contents.frameworks if each.name in aim.frameworks or not aim.frameworks]
    for framework in contents.frameworks:
        # A framework that was installed as a dependency, or a second plugin, does not fail the image.
        twins = [other for other in named if other.name == framework.name]
        is_spare = not twins or (len(twins) > 1 and framework.vendor != aim.profile.vendor)
        for finding in _framework(framework, subject, aim):
            yield replace(finding, level="warning") if is_spare and finding.level == "error" else finding


def _image(subject: Subject, aim: Aim, host: Host) -> Iterator[Finding]:
    for file_system in subject.tree.unread:
        message = f"its {file_system} overlay cannot be read: what that adds or removes was not audited"
        yield Finding(
            level="warning",
            message=message,
            fix="convert it to a squashfs overlay, or mount the image and audit the mount point",
        )
    for site in aim.sites:
        yield from fit.check_image(subject, site)
        if aim.profile.vendor == "amd":
            yield from fit.check_glibc(subject, site, host_rocm=bool(aim.profile.host_rocm))
    if aim.profile.vendor == "nvidia" and not aim.sites:
        yield from fit.check_host_driver(subject, host)


def _contents(contents: Contents, aim: Aim) -> Iterator[Finding]:
    found = {framework.name for framework in contents.frameworks}
    where = f"in {contents.python.prefix}" if contents.python else "and no Python either"
    for name in aim.frameworks:
        if name not in auditable():
            message = f"{facts.axes()[name].title} was not audited: orch has no description of its GPU builds"
            yield Finding(level="warning", message=message, fix="run `orch test` on a node with a GPU")
        elif name not in found:
            message = f"the image is meant to hold {facts.axes()[name].title}, but there is none {where}"
            yield Finding(
                level="error", message=message, fix="look in the build log for the step that removed it"
            )
    if not (found or aim.frameworks):
        *others, last = (facts.axes()[name].title for name in auditable())
        message = f"no {', '.join(others)} or {last} was found {where}, so no GPU code was checked"
        yield Finding(level="info" if aim.is_stated else "warning", message=message)
    for other in contents.elsewhere:
        message = f"{other.title} in {other.python.prefix} was not audited: only the one {where} was"
        yield Finding(level="warning", message=message, fix="put the environment that jobs use first on PATH")
    if contents.python and found:
        for name, script in contents.python.variables.doubtful.items():
            if name in _DECISIVE:
                message = f"{script} sets {name} conditionally or from a command: its value is a guess"
                yield Finding(level="warning", message=message)


def _framework(framework: Framework, subject: Subject, aim: Aim) -> Iterator[Finding]:
    yield from partners.check_numpy(framework)
    is_named = framework.name in aim.frameworks
    if not (
        framework.is_for_gpu or (is_named and framework.build and framework.vendor == aim.profile.vendor)
    ):
        if is_named or not framework.build:
            yield _cpu_only(framework, aim)
        return
    process = startup.load(framework, subject.machine)
    yield from libraries.check(process, absent_rocm=aim.absent_rocm)
    yield from stack.check(process, absent_rocm=aim.absent_rocm)
    yield from releases.check(process)
    yield from _variables(framework, subject, aim)
    yield from partners.check_triton(framework)
    yield from partners.check_jax_plugin(framework)
    yield from partners.check_cudnn(process)
    yield from compilers.check(process, aim.profile.gpus, absent_rocm=aim.absent_rocm)
    yield from targets.check(process, aim.profile.gpus)
    for site in aim.sites:
        yield from fit.check_driver(process, site)


def _variables(framework: Framework, subject: Subject, aim: Aim) -> Iterator[Finding]:
    """Check for variables that disable the GPU.

    For a host environment these are only warnings, because a job's variables may differ from the current
    shell's.
    """
    variables, vendor = framework.python.variables, framework.vendor
    for name, finding in (
        switched_off(variables.values, [framework.name], vendor, aim.profile.gpus) if vendor else ()
    ):
        is_certain = subject.is_image and name not in variables.doubtful
        yield finding if is_certain else replace(finding, level="warning")


def _cpu_only(framework: Framework, aim: Aim) -> Finding:
    remedies = framework.facts["gpu_build"]
    lack = "has no GPU plugin" if framework.facts.get("plugins") else "is not set up for a GPU"
    message = f"{framework.title} {lack}, and will run on the CPU"
    if remedy := remedies.get(aim.profile.vendor):
        return Finding(level="error", message=message, fix=f"install {remedy}")
    return Finding(level="info" if aim.is_stated else "warning", message=message)
