"""Tries a fault on a shipped image with real ROCm bound. The workload runs on the emulated GPU."""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.faults import score
from bench.faults.score import Fault, Trial
from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.tools.apptainer import Apptainer
from tests.rocm import emulated, installation

REPOSITORY = Path(__file__).parents[2]
WORKLOADS = Path(__file__).with_name("workloads.py")
# By image: its ROCm release, its framework and the autotuning that the emulator can afford.
STACKS = {
    "jax-rocm": ("6.4.2", "jax", emulated.LEAST_AUTOTUNING),
    "jax-rocm7": ("7.2.0", "jax", emulated.NO_AUTOTUNING),
    "tf-rocm-wheel": ("6.0.0", "tensorflow", emulated.NO_AUTOTUNING),
}
LIMIT = 600


@contextlib.contextmanager
def prepared(options: argparse.Namespace) -> Iterator[dict[str, Path]]:
    yield {series: installation.cached(series, Host.current()) for series in "67"}


def trial(installations: dict[str, Path], fault: Fault, stack: str) -> Trial:
    host, (release, framework, xla_flags) = Host.current(), STACKS[stack]
    with files.scratch(host.temporary) as scratch:
        rocm = installation.as_release(installations[release[0]], release, scratch / "rocm")
        others = {f"ROCM{series}": str(path) for series, path in installations.items()}
        script = score.SHELL_FUNCTIONS + fault.script
        subprocess.run(["sh", "-ec", script], cwd=rocm, env={**host.environ, **others}, check=True)
        image = _build(scratch, stack, release, fault)
        try:
            done = emulated.run(
                Apptainer.find(host, Task()),
                rocm,
                image,
                ["python", "/workloads.py", framework],
                host=host,
                env={"XLA_FLAGS": xla_flags},
                binds=[f"{WORKLOADS}:/workloads.py:ro"],
                timeout=LIMIT,
            )
            breakage = score.breakage(done)
        except subprocess.TimeoutExpired:
            breakage = f"still running after {LIMIT} s"
        tested = _orch(scratch, "test", "trial", ROCM_PATH=str(rocm))
    return Trial(fault=fault, stack=stack, breakage=breakage, reported=score.failures(tested["checks"]))


def _build(project: Path, stack: str, release: str, fault: Fault) -> Path:
    """Builds the shipped image with the fault's variables and commands added, as a user would add them."""
    image = {"extends": stack, "matrix": {"rocm": release}, "env": dict(fault.env)}
    image["run"] = [score.SHELL_FUNCTIONS + fault.in_image] if fault.in_image else []
    matrix = (REPOSITORY / "matrix.yaml").read_text()
    (project / "matrix.yaml").write_text(f"{matrix}  trial: {json.dumps(image)}\n")
    (lock,) = REPOSITORY.glob(f"containers/{stack}-[jp]*-rocm{release}*/lock.json")
    variant = _orch(project, "list", "trial")["id"]
    shutil.copytree(lock.parent, project / "containers" / variant)
    built = _orch(project, "build", "trial", "--no-test", "--ignore-check")
    if built["status"] == "failed":
        raise RuntimeError(f"the image for '{fault.name}' could not be built: {built}")
    return project / built["artifact"]


def _orch(project: Path, *words: str, **env: str) -> dict:
    argv = [sys.executable, "-m", "orchestrator", *words, "--json"]
    done = subprocess.run(
        argv, cwd=project, env={**Host.current().environ, **env}, capture_output=True, text=True
    )
    if not done.stdout:
        raise RuntimeError(done.stderr)
    (result,) = json.loads(done.stdout)["results"]
    return result
