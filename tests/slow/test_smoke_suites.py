"""Runs the smoke suites without orch, on the frameworks that take minutes to install."""

import subprocess
import sys

import pytest

from orchestrator.host.task import Task
from orchestrator.tools.conda import conda_tool
from tests.support.suites import environment, having, run

pytestmark = pytest.mark.stacks


def test_tensorflow_1_on_python_36(host, tmp_path):
    subprocess.run(
        [conda_tool(host, Task(), "python=3.6") / "bin/python", "-m", "venv", tmp_path], check=True
    )
    python = tmp_path / "bin/python"
    for packages in (["pip==21.3.1"], ["--prefer-binary", "tensorflow==1.12.0"]):
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    lines = run(python, "--gpu=off", status=0)
    assert "Hello, TensorFlow" in lines["tensorflow/session"]
    assert having(lines, "passed") >= {"tensorflow/cpu/product", "tensorflow/cpu/convolution"}
    assert having(run(python, "--vendor=amd", status=1), "failed") == {
        "tensorflow/backend",
        "tensorflow/gpu/devices",
    }


def test_cupy_and_numba_compile_for_the_target_with_no_gpu(host, tmp_path):
    python = environment(tmp_path, host, "cupy-cuda13x[ctk]==14.2.0", "numba-cuda[cu13]", "numpy<2.5")
    kernels = {"cupy/cpu/compilation", "numba/cpu/compilation", "cupy/load"}
    assert (
        having(run(python, "--gpu=off", "--vendor=nvidia", "--target=sm_90", status=0), "passed") >= kernels
    )
    assert "cupy/cpu/compilation" in having(run(python, "--gpu=off", "--target=sm_37", status=1), "failed")
    assert having(run(python, "--vendor=nvidia", status=1), "failed") == {
        "cupy/gpu/devices",
        "numba/gpu/devices",
    }


def test_an_allreduce_through_mpich_alone(host):
    prefix = conda_tool(host, Task(), "mpich")
    lines = run(sys.executable, "mpi", status=0, PATH=f"{prefix}/bin", LD_LIBRARY_PATH=f"{prefix}/lib")
    assert having(lines, "passed") == {"mpi/allreduce"}
