"""Finds out how this host lets a user be root in a build, and starts commands that way."""

from __future__ import annotations

import marshal
import os
import pwd
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from orchestrator.errors import HostError
from orchestrator.host import attributes, files
from orchestrator.host.machine import Host, file_system, is_networked
from orchestrator.host.process import Completed
from orchestrator.host.task import Task
from orchestrator.model.recipe import DEFAULT_PATH

# Importing it uses its cached bytecode, which running it as a script would not.
_SANDBOX = "import sys; sys.path.append(sys.argv[1]); import sandbox; sandbox.main(sys.argv[2])"
_IDS = 65536
# For each setting, the value that forbids user namespaces and one that allows them. With the first, as on
# Ubuntu 24.04, a namespace can be created, but AppArmor then denies every capability in it.
_SYSCTLS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
_ALTERNATIVES = "or use --engine docker --sif, or --builder stock with a setuid Apptainer"


@dataclass(frozen=True, kw_only=True)
class Rootless:
    mode: Literal["root", "subuid", "single"]
    maps: Mapping[str, str]  # the lines of uid_map and gid_map
    overlay: bool = False

    def enter(
        self,
        work: Path,
        lowers: Sequence[Path] | None,
        task: Task,
        *,
        argv: Sequence[str] = (),
        binds: Sequence[tuple[Path, str, bool]] = (),
        restore: attributes.Attributes | None = None,
        variables: Mapping[str, str] | None = None,
        report: Path | None = None,
    ) -> Completed:
        """Run `argv` as root. What it writes goes to `work/tree`.

        That is the upper directory of an overlay on `lowers` (topmost first) or, with None, the whole root.
        The attributes in `restore` are applied first, and the resulting ones are saved in `work`.
        If the overlay may have failed a rename of a directory, the reason is written to `report`.
        """
        tree = work / "tree"
        tree.mkdir(exist_ok=True)
        overlay = None
        if lowers is not None:
            for name in ("root", "work"):
                (work / name).mkdir()
            lower = ":".join(os.path.relpath(each, work) for each in lowers)
            options = f"lowerdir={lower},upperdir=tree,workdir=work,userxattr,volatile"
            overlay = {"from": str(work), "options": options}
        spec = {
            "mode": self.mode,
            "maps": self.maps,
            "root": str(work / "root" if overlay else tree),
            "overlay": overlay,
            "watch": {"report": str(report), "lowers": list(map(str, lowers))} if report and lowers else None,
            "changes": str(tree),
            "attributes": restore or {},
            "record": str(work / attributes.NAME),
            "binds": [(str(source), destination, writable) for source, destination, writable in binds],
            "argv": argv,
            "env": {"PATH": DEFAULT_PATH, "HOME": "/root", **(variables or {})},
        }
        (work / "spec").write_bytes(marshal.dumps(spec))
        return task.run([sys.executable, "-IS", "-c", _SANDBOX, Path(__file__).parent, work / "spec"])


def detect(host: Host) -> Rootless:
    """Try each mode, and return the best one that works. ORCH_OVERLAY=0 disables overlays."""
    directory = host.home / "layers"
    failure = Completed(1)
    for rootless in _candidates(host, is_networked(file_system(directory))):
        for overlay in (False,) if host.environ.get("ORCH_OVERLAY") == "0" else (True, False):
            with files.scratch(directory) as work:
                (work / "lower").mkdir()
                failure = rootless.enter(work, [work / "lower"] if overlay else None, Task())
                if failure.status == 0 and (not overlay or _keeps_attributes(work)):
                    return replace(rootless, overlay=overlay)
    raise _restriction() or HostError(
        "\n".join(
            ("this host does not allow user namespaces, which a rootless build needs", *failure.output)
        ),
        fix=f"in a container, start it with --privileged; otherwise ask the administrators, {_ALTERNATIVES}",
    )


def refusal(host: Host) -> HostError | None:
    """Return the error for a host whose settings forbid user namespaces. On others, this starts no process.

    A setting alone does not decide, because root and programs with an AppArmor profile are exempt.
    """
    try:
        if _restriction():
            detect(host)
    except HostError as error:
        return error
    return None


def sif_refusal(host: Host) -> HostError | None:
    """Return the error for a host on which Apptainer cannot start a container.

    The host's own Apptainer may be setuid or have an AppArmor profile, unlike the one that orch installs.
    """
    own = host.environ.get("ORCH_APPTAINER") or host.which("apptainer") or host.which("singularity")
    return None if own else refusal(host)


def _restriction() -> HostError | None:
    for name, (forbidding, allowing) in _SYSCTLS.items():
        if files.text_or_nothing(Path("/proc/sys", *name.split("."))) == forbidding:
            return HostError(
                f"this host restricts user namespaces, which Apptainer needs ({name}={forbidding})",
                fix=f"run 'sudo sysctl -w {name}={allowing}' (to make it permanent, put that setting in "
                f"/etc/sysctl.d/60-userns.conf), {_ALTERNATIVES}",
            )
    return None


def _keeps_attributes(directory: Path) -> bool:
    """Return whether extended attributes work. Without them, an overlay forgets replaced directories."""
    try:
        os.setxattr(directory, "user.orch", b"y")
    except OSError:
        return False
    return True


def _candidates(host: Host, networked: bool) -> Iterator[Rootless]:
    """Yield the modes to try. A file server does not know subordinate IDs, so it allows only one ID."""
    own = {"uid": f"0 {os.geteuid()} 1", "gid": f"0 {os.getegid()} 1"}
    if not networked and os.geteuid() == 0:
        yield Rootless(mode="root", maps=dict.fromkeys(own, f"0 0 {_IDS}"))
    elif not networked and host.which("newuidmap") and host.which("newgidmap"):
        ranges = {kind: _subordinate_range(Path(f"/etc/sub{kind}")) for kind in own}
        if all(ranges.values()):
            yield Rootless(mode="subuid", maps={kind: f"{own[kind]}\n1 {ranges[kind]}" for kind in own})
    yield Rootless(mode="single", maps=own)


def _subordinate_range(table: Path) -> str | None:
    try:
        names = (str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name)
        rows = [line.strip().split(":") for line in table.read_text().splitlines()]
        return next((f"{row[1]} {_IDS}" for row in rows if row[0] in names and int(row[2]) >= _IDS), None)
    except (OSError, KeyError, IndexError, ValueError):
        return None
