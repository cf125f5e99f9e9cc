"""The libraries that the host's ROCm needs can be loaded, and take the place of no others."""

import pytest

from tests.support.projects import in_sif, write_matrix

LOAD = """\
import ctypes, sys
for name in sys.argv[1:]:
    ctypes.CDLL(name)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libblas" in line or "openblas" in line})
"""


def loaded_blas(apptainer, sif, *names):
    return in_sif(apptainer, sif, "python", "-c", LOAD, *names).split()


def test_cholmod_loads_in_any_program_and_is_out_of_pythons_way(rocm_project, apptainer):
    (sif,) = rocm_project.glob("images/*.sif")
    (blas,) = loaded_blas(apptainer, sif, "libcholmod.so.3", "libsuitesparseconfig.so.5")
    assert blas.startswith("/opt/env/private/")
    assert "libcholmod" in in_sif(
        apptainer, sif, "env", "LD_PRELOAD=libcholmod.so.3", "cat", "/proc/self/maps"
    )
    names = in_sif(apptainer, sif, "ls", "/opt/env/lib", "/opt/env/include")
    assert [word for word in ("blas", "lapack", "cholmod", "metis") if word in names] == []


@pytest.mark.stacks
@pytest.mark.parametrize(
    ("conda", "directory"),
    [([], "/usr/lib/"), (["libopenblas"], "/usr/lib/"), (["libopenblas", "libblas"], "/opt/env/lib/")],
)
def test_python_gets_the_blas_that_was_asked_for(conda, directory, orch, base, apptainer, tmp_path):
    image = {"matrix": {"python": "3.11.10", "rocm": "6.1.3"}, "apt": ["libopenblas0-serial"], "conda": conda}
    write_matrix(tmp_path, base, blas=image)
    sif = orch("build", "--no-test", "--json", cwd=tmp_path).results[0]["artifact"]
    assert all(path.startswith(directory) for path in loaded_blas(apptainer, sif, "libblas.so.3"))
    after_rocm = loaded_blas(apptainer, sif, "libcholmod.so.3", "libblas.so.3")
    assert after_rocm and all("openblas" in path for path in after_rocm)
