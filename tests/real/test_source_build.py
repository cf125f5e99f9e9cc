"""The whole path of a source build, with real bazel, on a small repository with TensorFlow's entry points."""

import hashlib
import json
import re
import uuid
import zipfile
from pathlib import Path

import pytest

from orchestrator.facts.tables import row
from tests.support.projects import write_matrix
from tests.support.upstreams import rocm_repository, served, tensorflow_repository

MATRIX = """version: 1
images:
  x:
    matrix: {{{axes}}}
    from: {{tensorflow: source}}
    source: {{repository: "{url}/tensorflow.git"}}
    gpus: [{gpus}]
    base: {base}
    env: {{ROCM_REPOSITORY: "{url}", CC_OPT_FLAGS: -DRUN_{run}}}
"""
REPORT = """
import json, shutil, tensorflow
tools = [tool for tool in ("bazel", "gcc", "git") if shutil.which(tool)]
print(json.dumps({"version": tensorflow.__version__, "tools": tools, **tensorflow.build}))
"""


@pytest.fixture
def upstream(tmp_path):
    (tmp_path / "upstream").mkdir()
    return tmp_path / "upstream"


@pytest.fixture
def build(orch, base, tmp_path, upstream):
    """Builds, and returns the result, what the image's `tensorflow` says, and the wheel beside the image."""

    def run(axes, gpus=""):
        with served(upstream) as url:
            # A flag of its own gives each run its own output folder in the shared cache.
            text = MATRIX.format(axes=axes, gpus=gpus, base=base, url=url, run=uuid.uuid4().hex)
            (tmp_path / "matrix.yaml").write_text(text)
            (result,) = orch("build", "--no-test", "--json", cwd=tmp_path).results
        inside = json.loads(orch("run", "x", "--", "python", "-c", REPORT, cwd=tmp_path).stdout)
        assert inside["tools"] == []
        assert "--copt=-DRUN_" in inside["configured"]
        (wheel,) = (tmp_path / "images").rglob("*.whl")
        assert zipfile.is_zipfile(wheel)
        return result, inside, wheel.name

    return run


@pytest.mark.stacks
def test_a_killed_build_resumes_with_fewer_jobs(build, upstream, tmp_path):
    tensorflow_repository(upstream / "tensorflow.git", "r2.17", "2.17.1", killed_once=True)
    result, inside, wheel = build("tensorflow: 2.17.0, python: 3.11")
    assert (result["attempts"], inside["version"], wheel) == (
        2,
        "2.17.1",
        "tensorflow-2.17.1-py3-none-any.whl",
    )
    assert inside["kernels"] == "cpu\n", "the second attempt compiled again"
    first, second = map(
        int, re.findall(r"bazel build .* --jobs=(\d+)", Path(tmp_path, result["log"]).read_text())
    )
    assert second == max(first // 2, 1)


@pytest.mark.stacks
def test_for_rocm(build, upstream):
    rocm_repository(upstream, "6.2.4", "jammy", ["rocm-dev", "rocm-libs"])
    tensorflow_repository(upstream / "tensorflow.git", "r2.16-rocm-enhanced", "2.16.1")
    _, inside, wheel = build("tensorflow: 2.16.1, rocm: 6.2.4, python: 3.11", "MI250X")
    assert (inside["kernels"], wheel) == ("rocm\n", "tensorflow_rocm-2.16.1-py3-none-any.whl")
    assert 'TF_ROCM_AMDGPU_TARGETS="gfx90a"' in inside["configured"]


@pytest.mark.stacks
def test_for_cuda(build, upstream):
    tensorflow_repository(upstream / "tensorflow.git", "r2.11", "2.11.1")
    _, inside, _ = build("tensorflow: 2.11.0, cuda: 11.2, python: 3.9, bazel: 5.4.1", "K80, V100")
    assert inside["kernels"] == "cuda\n"
    assert 'TF_CUDA_COMPUTE_CAPABILITIES="3.7,7.0"' in inside["configured"]


@pytest.mark.stacks
def test_with_bazel_7(build, upstream):
    """TensorFlow turns off bazel 7's modules too. The second flag is for the stand-in's folder of wheels."""
    bazelrc = "common --noenable_bzlmod\nbuild --noincompatible_disallow_unsound_directory_outputs\n"
    tensorflow_repository(upstream / "tensorflow.git", "r2.20", "2.20.0", bazelrc=bazelrc)
    assert build("tensorflow: 2.20.0, python: 3.12")[1]["version"] == "2.20.0"


def test_a_downloaded_bazel_must_match_its_checksum(orch, base, tmp_path, upstream):
    program = b"#!/bin/sh\necho downloaded\n"
    for version, hashed in (("5.3.0", program), ("6.1.0", b"another file")):
        file = upstream / version / f"bazel-{version}-linux-x86_64"
        file.parent.mkdir()
        file.write_bytes(program)
        Path(f"{file}.sha256").write_text(f"{hashlib.sha256(hashed).hexdigest()}  {file.name}\n")
    with served(upstream) as url:
        (tmp_path / "matrix.yaml").write_text(
            f"version: 1\nimages:\n  x:\n    base: {base}\n    run:\n    - |\n"
            f"      if /.orch/bazel-install --server={url} --version=6.1.0 || command -v bazel\n"
            "      then exit 1; fi\n"
            f"      /.orch/bazel-install --server={url} --version=5.3.0\n"
        )
        orch("build", "--no-test", cwd=tmp_path)
    assert orch("run", "x", "--", "bazel", cwd=tmp_path).stdout == "downloaded\n"


def test_the_scripts_that_edit_upstreams_files(orch, base, tmp_path):
    """One image serves both, since each takes a moment."""
    ((old, new),) = row("tensorflow-source", "1.12.0").values["checksums"].items()
    (tmp_path / "src/third_party/icu").mkdir(parents=True)
    (tmp_path / "src/third_party/icu/workspace.bzl").write_text(f'sha256 = "{old}"\n')
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/nvidia_entrypoint.sh").write_text('#!/bin/sh\necho "== CUDA =="\nexec "$@"\n')
    (tmp_path / "nvidia/nvidia_entrypoint.sh").chmod(0o755)
    run = [f"/.orch/bazel-checksums --source=/src {old}={new} absent=other", "/.orch/cuda-quiet-entrypoint"]
    write_matrix(
        tmp_path, x={"base": str(base), "copy": {"src": "/src", "nvidia": "/opt/nvidia"}, "run": run}
    )
    orch("build", "--no-test", cwd=tmp_path)
    words = ("/opt/nvidia/nvidia_entrypoint.sh", "cat", "/src/third_party/icu/workspace.bzl")
    assert orch("run", "x", "--", *words, cwd=tmp_path).stdout == f'sha256 = "{new}"\n'
