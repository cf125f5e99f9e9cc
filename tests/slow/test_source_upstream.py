"""The shipped source recipes against TensorFlow's real configure.py and repository rules.

Debian sid's source package supplies those. Real bazel runs them with real hipcc or nvcc, and compiles one
kernel in place of TensorFlow. The recipes differ from the shipped ones only in where they download from, and
in taking a release of bazel that conda-forge has.
"""

import functools
import json
import shutil
import uuid
from pathlib import Path

import pytest
import yaml

from tests.support.debian_source import upstream_tarball
from tests.support.upstreams import REAL_HIPCC, kernel_repository, rocm_repository, served
from tests.support.variants import SHIPPED

pytestmark = pytest.mark.stacks

REPORT = "import json, tensorflow; print(json.dumps(tensorflow.build))"


@pytest.fixture(scope="module")
def tarball(host):
    return upstream_tarball("tensorflow", "sid", host)


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """Yield a served directory and its URL. With one URL, the tests share the builder's cached steps."""
    directory = tmp_path_factory.mktemp("upstream")
    rocm_repository(directory, "6.1.3", "jammy", [], REAL_HIPCC)
    with served(directory) as url:
        yield directory, url


@pytest.fixture
def build(orch, tarball, tmp_path, upstream):
    """Build an image that extends a shipped one, and return its log."""
    directory, url = upstream
    shutil.copytree(SHIPPED.parent / "containers", tmp_path / "containers")

    def run(parent, branch, version, *, axes, source=None, bazelrc="", status=0):
        name = uuid.uuid4().hex
        kernel_repository(directory / name, branch, version, tarball, bazelrc=bazelrc)
        document = yaml.load(SHIPPED.read_text(), yaml.BaseLoader)
        document["images"]["x"] = {
            "extends": parent,
            "matrix": axes,
            "source": {"repository": f"{url}/{name}", **(source or {})},
            # A flag of its own gives each run its own output directory in the shared cache.
            "env": {"ROCM_REPOSITORY": url, "CC_OPT_FLAGS": f"-mavx -DRUN_{name}"},
        }
        (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(document))
        (result,) = orch("build", "x", "--no-test", "--json", cwd=tmp_path, status=status).results
        return Path(tmp_path, result["log"]).read_text()

    yield run
    for image in tmp_path.glob("images/*.sif"):
        image.unlink()


@pytest.fixture
def build_tf_rocm(build, base):
    """conda-forge lacks bazel 6.1.0, and Debian's hipcc needs Debian as the builder's base."""
    axes, source = {"rocm": "6.1.3", "bazel": "6.5.0"}, {"base": str(base)}
    return functools.partial(build, "tf-rocm", "r2.15-rocm-enhanced", "2.15.1", axes=axes, source=source)


def inside(orch, project):
    return json.loads(orch("run", "x", "--", "python", "-c", REPORT, cwd=project).stdout)


def test_tf_rocm_compiles_a_kernel_for_its_gpu(build_tf_rocm, orch, tmp_path):
    build_tf_rocm()
    built = inside(orch, tmp_path)
    assert built["kernels"].split() == ["gfx90a"]
    assert 'ROCM_PATH="/opt/rocm-6.1.3"' in built["configured"]


def test_tf_rocm_fails_if_rocm_path_is_the_link(build_tf_rocm):
    """TensorFlow's .bazelrc reads these flags last, so they undo what the build script has resolved."""
    log = build_tf_rocm(
        bazelrc="build --action_env=ROCM_PATH=/opt/rocm --repo_env=ROCM_PATH=/opt/rocm\n", status=1
    )
    assert "undeclared inclusion(s)" in log
    assert "/opt/rocm-6.1.3/include/hip/hip_runtime.h" in log


def test_tf_cuda_source_compiles_a_kernel_for_its_gpus(build, orch, tmp_path):
    build("tf-cuda-source", "r2.11", "2.11.1", axes={"bazel": "5.4.1"})
    built = inside(orch, tmp_path)
    assert built["kernels"].split() == ["sm_37", "sm_70"]
    assert 'TF_CUDA_VERSION="11.2"' in built["configured"]
