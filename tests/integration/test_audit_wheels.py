"""Audits a virtual environment that holds the real ROCm wheels of JAX."""

import re
import shutil
import subprocess
import sys

from tests.support.audit_command import errors, install

ROCM_WHEELS = [f"{name}==0.4.35" for name in ("jax", "jaxlib", "jax-rocm60-plugin", "jax-rocm60-pjrt")]
LINKED = {
    *("libamdhip64.so.6", "librocblas.so.4", "libhipblas.so.2", "librocsolver.so.0", "libhipsolver.so.0"),
    *("libhipsparse.so.1", "libhipfft.so.0", "libMIOpen.so.1", "librccl.so.1"),
}


def test_the_four_rocm_wheels_alone_lack_ten_libraries(orch, host, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install(host, "3.11", next(tmp_path.glob("env/lib/*/site-packages")), *ROCM_WHEELS)
    found = errors(orch, tmp_path / "env", "--gpus", "gfx90a,gfx950", env={"LD_LIBRARY_PATH": ""})
    shutil.rmtree(tmp_path / "env")
    missing = (re.match(r"(lib\S+) is missing.* \| install ROCm's \w", line) for line in found)
    assert {each[1] for each in missing if each} == {*LINKED, "libhipblaslt.so"}
    assert [line.partition(",")[0] for line in found if "no code" in line] == [
        "JAX 0.4.35 holds no code for MI355X (gfx950)"
    ]
