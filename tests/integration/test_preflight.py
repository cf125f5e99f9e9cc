"""`jax/load` and `jax/compile` on the real ROCm plugin, with conda-forge's HIP, linker and bitcode.

conda-forge has no rocBLAS, MIOpen or RCCL, so empty libraries with the same symbols take their place.
"""

import re
import shutil
import subprocess

import pytest

from orchestrator.host.task import Task
from orchestrator.tools.conda import conda_tool
from tests.support.audit_images import library
from tests.support.suites import environment, having, run

WHEELS = [f"{name}==0.4.35" for name in ("jax", "jaxlib", "jax-rocm60-plugin", "jax-rocm60-pjrt")]
STAND_INS = {
    "librocblas.so.4": "rocblas_",
    "libhipblas.so.2": "hipblas",
    "librocsolver.so.0": "rocsolver_",
    "libhipsolver.so.0": "hipsolver",
    "libhipsparse.so.1": "hipsparse",
    "libhipfft.so.0": "hipfft",
    "libMIOpen.so.1": "miopen",
    "librccl.so.1": "nccl",
    "libhipblaslt.so.0": "hipblasLt",
}
ONLY_PREFLIGHT = "import run; run.SUITES = {'jax': run.SUITES['jax']._replace(on_cpu=(), on_gpu=())}"


@pytest.fixture(scope="module")
def python(host, tmp_path_factory):
    directory = tmp_path_factory.mktemp("jax")
    yield environment(directory, host, *WHEELS)
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def intact(python, host, tmp_path_factory):
    rocm, site = tmp_path_factory.mktemp("rocm"), next(python.parents[1].glob("lib/*/site-packages"))
    binaries = [*site.glob("jax_plugins/*/*.so"), *site.glob("jax_rocm60_plugin/*.so")]
    undefined = subprocess.check_output(["nm", "-Du", *binaries], text=True)
    for name, prefix in STAND_INS.items():
        symbols = set(re.findall(rf" U ({prefix}\w+)", undefined))
        library(rocm / "lib" / name, ["libamdhip64.so.6"], exports=symbols)
        (rocm / "lib" / name.rpartition(".")[0]).symlink_to(name)
    hip, linker, bitcode = (
        conda_tool(host, Task(), spec)
        for spec in ("hip-runtime-amd=6.0.2", "lld=22", "rocm-device-libs=6.4.3")
    )
    for name in ("libamdhip64.so.6", "libhsa-runtime64.so.1", "libamd_comgr.so.2"):
        (rocm / "lib" / name).symlink_to(hip / "lib" / name)
    (rocm / "llvm/bin").mkdir(parents=True)
    (rocm / "llvm/bin/ld.lld").symlink_to(linker / "bin/ld.lld")
    shutil.copytree(bitcode / "lib/amdgcn", rocm / "amdgcn")
    return rocm, hip


@pytest.fixture
def rocm(intact, tmp_path):
    return shutil.copytree(intact[0], tmp_path / "rocm", symlinks=True)


@pytest.fixture
def preflight(python, intact, rocm):
    env = {"ROCM_PATH": str(rocm), "LD_LIBRARY_PATH": f"{rocm}/lib:{intact[1]}/lib"}
    return lambda *words, status: run(
        python, "--gpu=off", "--vendor=amd", *words, before=ONLY_PREFLIGHT, status=status, **env
    )


def test_the_plugin_loads_and_compiles_for_each_target(preflight):
    lines = preflight("--target=gfx90a", "--target=gfx942", status=0)
    assert having(lines, "passed") == {"jax/import", "jax/plugin", "jax/load", "jax/compile"}
    assert "gfx90a, gfx942" in lines["jax/compile"]


def test_they_are_skipped_when_the_hosts_rocm_is_not_bound(preflight):
    assert having(preflight("--no-rocm", status=0), "skipped") == {"jax/load", "jax/compile"}


def test_a_missing_function_fails_the_load(preflight, rocm):
    library(rocm / "lib/librccl.so.1")
    assert "undefined symbol: nccl" in preflight(status=1)["jax/load"]


def test_a_missing_unversioned_name_fails_the_load(preflight, rocm):
    (rocm / "lib/libMIOpen.so").unlink()
    assert "libMIOpen.so cannot be loaded" in preflight(status=1)["jax/load"]


@pytest.mark.parametrize("name", ["llvm/bin/ld.lld", "amdgcn/bitcode/ocml.bc"])
def test_the_kernel_goes_through_the_linker_and_the_bitcode(preflight, rocm, name):
    (rocm / name).unlink()
    assert having(preflight(status=1), "failed") == {"jax/compile"}
