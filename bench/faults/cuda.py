"""Tries a fault on this machine's own CUDA stack, in a private overlay. The workload runs on its real GPU.

The overlay's root stands for an image. orch's verdict is the audit of that root, and the suites run in it
with no GPU device and no driver: the two halves of `orch test --gpu off`.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.faults import score
from bench.faults.score import Fault, Trial
from orchestrator import audit
from orchestrator.host.machine import Host
from orchestrator.model.artifact import ImageSpec

WORKLOADS = Path(__file__).with_name("workloads.py")
SUITES = Path(__file__).parents[2] / "orchestrator/smoke/suites"
MARK, LIMIT = "RESULT", 240
CLONE_NEWNS = 0x20000
# Each command gets an empty /tmp, which is also its home, so that no compiled kernel is reused.
ENTER = """
root=$1 && shift
mount -t proc proc "$root/proc" && mount --rbind /sys "$root/sys" && mount -t tmpfs tmp "$root/tmp"
{devices}
exec chroot "$root" "$@"
"""
WITH_GPU = """
mount --rbind /dev "$root/dev"
for driver in $(findmnt -rno TARGET | grep '^/usr/.*nvidia'); do mount --bind "$driver" "$root$driver"; done
"""
WITHOUT_GPU = """
mount -t tmpfs dev "$root/dev" && mkdir "$root/dev/shm"
for name in null zero random urandom; do
    touch "$root/dev/$name" && mount --bind /dev/$name "$root/dev/$name"
done
"""


@contextlib.contextmanager
def prepared(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    """Moves to a private mount namespace, and yields the variables that the faults' scripts use."""
    if not options.older:
        sys.exit("give --older DIR; docs/validation.md has the command that fills it")
    if ctypes.CDLL(None).unshare(CLONE_NEWNS):
        sys.exit("this benchmark needs root, to mount overlays in a namespace of its own")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader", "--id=0"]
    card = subprocess.run(query, check=True, capture_output=True, text=True).stdout.strip()
    print(card, flush=True)
    yield {
        "TARGET": "sm_" + card.split(", ")[1].replace(".", ""),
        "SITE": sysconfig.get_path("purelib"),
        "INCLUDE": sysconfig.get_path("include"),
        "OLDER": str(options.older.resolve() / "nvidia"),
    }


def trial(places: dict[str, str], fault: Fault, stack: str) -> Trial:
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME") if name in os.environ}
    shared = {
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    env = {**kept, **shared, "HOME": "/tmp", **fault.env}
    suite = [sys.executable, str(SUITES / "run.py"), stack, "--vendor=nvidia", f"--target={places['TARGET']}"]
    with _overlay() as root:
        script = score.SHELL_FUNCTIONS + Path(__file__).with_name("cuda.sh").read_text() + fault.script
        _run(root, ["sh", "-ec", script], {**kept, **places}, WITHOUT_GPU).check_returncode()
        breakage = score.breakage(_run(root, [sys.executable, "-P", str(WORKLOADS), stack], env, WITH_GPU))
        on_gpu = _failures(_run(root, [*suite, f"--mark={MARK}"], env, WITH_GPU))
        reported = _failures(_run(root, [*suite, f"--mark={MARK}", "--gpu=off"], env, WITHOUT_GPU))
        profile = ImageSpec(versions={stack: ""}, vendor="nvidia", gpus=(places["TARGET"],))
        findings = audit.audit(root, profile=profile, sites=(), host=Host({}), env=env)
    if errors := [finding.message for finding in findings if finding.level == "error"]:
        reported["audit"] = errors[0]
    computations = [name for name in on_gpu if "/gpu/" in name or name.endswith("/import")]
    return Trial(fault=fault, stack=stack, breakage=breakage, reported=reported, reported_on_gpu=computations)


@contextlib.contextmanager
def _overlay() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        upper, work, root = (Path(name, part) for part in ("upper", "work", "root"))
        for directory in (upper, work, root):
            directory.mkdir()
        layers = f"lowerdir=/,upperdir={upper},workdir={work}"
        subprocess.run(["mount", "-t", "overlay", "overlay", "-o", layers, root], check=True)
        try:
            yield root
        finally:
            subprocess.run(["umount", "--lazy", root], check=True)


def _run(
    root: Path, argv: list[str], env: Mapping[str, str], devices: str
) -> subprocess.CompletedProcess[str]:
    inside = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *argv]
    enter = ["unshare", "--mount", "sh", "-ec", ENTER.format(devices=devices), "sh", str(root)]
    command = ["timeout", "--signal=KILL", str(LIMIT), *enter, *inside]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def _failures(done: subprocess.CompletedProcess[str]) -> dict[str, str]:
    if f"{MARK} done" not in done.stdout:
        return {"start": f"the suite ended early: {done.stderr.strip()[-200:]}"}
    return score.failures(score.suite_checks(done.stdout, MARK))
