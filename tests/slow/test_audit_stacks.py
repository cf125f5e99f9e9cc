"""Audits real images from the project's own matrix, first intact and then broken in one way at a time."""

import contextlib
import shutil
import subprocess

import pytest

from orchestrator.images.sif import container
from tests.support.audit_command import errors, install
from tests.support.programs import need
from tests.support.variants import SHIPPED

pytestmark = pytest.mark.stacks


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


def test_tensorflow_with_numpy_2(orch, host, tf_cuda):
    site = tf_cuda / "opt/env/lib/python3.9/site-packages"
    with without(site, "numpy*"):
        install(host, "3.9", site, "numpy==2.0.2")
        found = errors(orch, tf_cuda)
        shutil.rmtree(site / "numpy-2.0.2.dist-info")
    assert len(found) == 1 and "NumPy 2.0.2" in found[0] and "numpy<2" in found[0]


def test_jax_without_its_plugin(orch, jax_rocm):
    site = jax_rocm / "opt/env/lib/python3.11/site-packages"
    with without(site, "jax_[pr]*"):
        (error,) = errors(orch, jax_rocm)
    assert "has no GPU plugin" in error


def test_jax_for_a_gpu_that_came_after_it(orch, jax_rocm):
    (error,) = errors(orch, jax_rocm, "--gpus", "gfx950")
    assert "no code for MI355X (gfx950)" in error
