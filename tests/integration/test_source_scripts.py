"""Runs the helper scripts of a source build inside an image."""

import hashlib
from pathlib import Path

from orchestrator.facts.tables import row
from tests.support.projects import write_matrix
from tests.support.upstreams import served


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
