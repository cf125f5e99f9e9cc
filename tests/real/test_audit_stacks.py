"""Tests the audit on the project's real images, intact and then with one defect at a time."""

import contextlib
import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from orchestrator.sif import container
from tests.support.programs import need
from tests.support.variants import SHIPPED

ROCM_WHEELS = [f"{name}==0.4.35" for name in ("jax", "jaxlib", "jax-rocm60-plugin", "jax-rocm60-pjrt")]
LINKED = {
    *("libamdhip64.so.6", "librocblas.so.4", "libhipblas.so.2", "librocsolver.so.0", "libhipsolver.so.0"),
    *("libhipsparse.so.1", "libhipfft.so.0", "libMIOpen.so.1", "librccl.so.1"),
}


def install(host, python, site, *requirements):
    into = ["--no-deps", "--python", sys.executable, "--python-version", python, "--target", site]
    cache = ["--cache-dir", host.home / "uv-of-tests"]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", *into, *cache, *requirements], check=True)


def errors(orch, *words, **options):
    done = orch("audit", *words, "--json", status=None, **options)
    (result,) = done.results
    found = [f"{each['message']} | {each['fix']}" for each in result["findings"] if each["level"] == "error"]
    assert (done.returncode, result["status"] == "error") == (bool(found), bool(found))
    return found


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


@contextlib.contextmanager
def built(orch, project, *selection):
    """Yield the unpacked image, after both its SIF and its directory have passed the audit."""
    shutil.copy(SHIPPED, project)
    shutil.copytree(SHIPPED.parent / "containers", project / "containers")
    try:
        (result,) = orch("build", *selection, "--no-test", "--json", cwd=project).results
        assert errors(orch, *selection, cwd=project) == []
        sif = project / result["artifact"]
        unpack = ["-no-progress", "-no-xattrs", "-o", str(container.read(sif).primary.offset)]
        subprocess.run([need("unsquashfs"), *unpack, "-d", project / "root", sif], check=True)
        sif.unlink()
        assert errors(orch, project / "root") == []
        yield project / "root"
    finally:
        shutil.rmtree(project, ignore_errors=True)


@pytest.fixture(scope="module")
def tf_cuda(orch, tmp_path_factory):
    with built(orch, tmp_path_factory.mktemp("tf"), "tf-cuda") as root:
        yield root


@pytest.fixture(scope="module")
def jax_rocm(orch, tmp_path_factory):
    with built(orch, tmp_path_factory.mktemp("jax"), "jax-rocm", "--set", "rocm=6.1.3") as root:
        yield root


@contextlib.contextmanager
def without(root, pattern):
    paths = list(root.glob(pattern))
    assert paths
    for number, path in enumerate(paths):
        path.rename(root.parent / f"aside-{number}")
    try:
        yield
    finally:
        for number, path in enumerate(paths):
            shutil.rmtree(path, ignore_errors=True)
            (root.parent / f"aside-{number}").rename(path)


@pytest.mark.stacks
@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("opt/env/lib/libcudnn*", "libcudnn.so.8 is missing"),
        ("**/libdevice.10.bc", "will not find libdevice"),
        ("**/ptxas", "will not find ptxas"),
    ],
)
def test_tensorflow_without_one_part(orch, tf_cuda, pattern, cause):
    with without(tf_cuda, pattern):
        (error,) = errors(orch, tf_cuda)
    assert cause in error


@pytest.mark.stacks
def test_tensorflow_with_numpy_2(orch, host, tf_cuda):
    site = tf_cuda / "opt/env/lib/python3.9/site-packages"
    with without(site, "numpy*"):
        install(host, "3.9", site, "numpy==2.0.2")
        found = errors(orch, tf_cuda)
        shutil.rmtree(site / "numpy-2.0.2.dist-info")
    assert len(found) == 1 and "NumPy 2.0.2" in found[0] and "numpy<2" in found[0]


@pytest.mark.stacks
def test_jax_without_its_plugin(orch, jax_rocm):
    site = jax_rocm / "opt/env/lib/python3.11/site-packages"
    with without(site, "jax_[pr]*"):
        (error,) = errors(orch, jax_rocm)
    assert "has no GPU plugin" in error


@pytest.mark.stacks
def test_jax_for_a_gpu_that_came_after_it(orch, jax_rocm):
    (error,) = errors(orch, jax_rocm, "--gpus", "gfx950")
    assert "no code for MI355X (gfx950)" in error
