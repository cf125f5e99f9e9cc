"""Chooses how `apptainer build` or `singularity build` makes the user root for %post on this host."""

from __future__ import annotations

import contextlib
import enum
import os
import pwd
import re
from pathlib import Path

from orchestrator.errors import HostError
from orchestrator.host import files, process
from orchestrator.host.machine import Host
from orchestrator.tools.apptainer import Apptainer

SUBUID = Path("/etc/subuid")
NAMESPACE_LIMITS = (
    Path("/proc/sys/kernel/unprivileged_userns_clone"),
    Path("/proc/sys/user/max_user_namespaces"),
)
_ELSEWHERE = "or build on another machine and deploy the image"


class Privilege(enum.Enum):
    """Each value describes the mechanism, for `orch doctor`."""

    ROOT = "as root"
    USER_NAMESPACE = "in a user namespace"
    ONE_ID = "in a user namespace with one user ID"
    FAKEROOT_COMMAND = "with the setuid starter and the fakeroot command"
    PROOT = "with proot, which cannot run a def's %pre or %setup"

    @property
    def options(self) -> tuple[str, ...]:
        if self is Privilege.USER_NAMESPACE:
            return ("--fakeroot",)
        # For a user who is listed in /etc/subuid, Apptainer would insist on mapping that range.
        if self in (Privilege.ONE_ID, Privilege.FAKEROOT_COMMAND):
            return ("--fakeroot", "--ignore-subuid")
        return ()  # SingularityCE uses proot only without --fakeroot.


def choose(runtime: Apptainer) -> Privilege:
    """Return the best mechanism that the runtime and the host offer, or raise with what is missing."""
    if os.geteuid() == 0:
        return Privilege.ROOT
    host = Host(runtime.env)
    if "apptainer version" not in _answer(runtime, "--version"):  # Apptainer is `singularity` too.
        if _has_subordinate_ids() and _has_user_namespaces():
            return Privilege.USER_NAMESPACE
        if host.which("proot"):
            return Privilege.PROOT
        raise HostError(
            f"without user namespaces and a range in {SUBUID}, SingularityCE needs proot to build a def",
            fix=f"put proot on PATH (on LUMI: module load CrayEnv PRoot), {_ELSEWHERE}",
        )
    is_setuid = "_SUID_INSTALL=1" in _answer(runtime, "buildcfg")
    if _has_user_namespaces():
        can_map_range = _has_subordinate_ids() and (is_setuid or host.which("newuidmap"))
        return Privilege.USER_NAMESPACE if can_map_range else Privilege.ONE_ID
    if not is_setuid:
        raise HostError(
            f"user namespaces are off, and {runtime.program} is not a setuid installation",
            fix=f"name a setuid Apptainer in ORCH_APPTAINER, {_ELSEWHERE}",
        )
    if not (host.which("fakeroot") or host.which("fakeroot-sysv")):
        raise HostError(
            "without user namespaces, Apptainer needs the fakeroot command to build a def",
            fix=f"put fakeroot on PATH, {_ELSEWHERE}",
        )
    return Privilege.FAKEROOT_COMMAND


def _answer(runtime: Apptainer, question: str) -> str:
    return process.run([runtime.program, question], env=runtime.env, capture=True, timeout=60).stdout


def _has_subordinate_ids() -> bool:
    names = [str(os.geteuid())]
    with contextlib.suppress(KeyError):
        names.append(re.escape(pwd.getpwuid(os.geteuid()).pw_name))
    return bool(re.search(f"^({'|'.join(names)}):", files.text_or_nothing(SUBUID), re.M))


def _has_user_namespaces() -> bool:
    """Return whether the kernel allows them. A packaged runtime has a profile that satisfies AppArmor."""
    is_compiled_in = Path("/proc/self/ns/user").exists()
    return is_compiled_in and all(files.text_or_nothing(limit) != "0" for limit in NAMESPACE_LIMITS)
