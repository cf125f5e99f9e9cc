"""A file that has changed is newer than it was, so that make, ninja and data caches notice."""

import os
import shutil
import subprocess
import time

import pytest

from orchestrator.images import store
from orchestrator.model.artifact import TestRun
from orchestrator.model.findings import Check
from tests.support.projects import commit, unsquash, write_matrix
from tests.support.python_projects import write_files

COMMITTED = 1_600_000_000


@pytest.fixture
def project(tiny, tmp_path, monkeypatch):
    root = write_matrix(
        tmp_path / "project", tiny, x={"copy": {"src": "/src"}, "run": ["cp /src/kernel.cu /built"]}
    )
    write_files(root, {"src/kernel.cu": "1", "src/train.py": "1", "src/data.csv": "1"})
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{COMMITTED} +0000")
    commit(root)
    return root


@pytest.fixture
def built(orch, project, tmp_path):
    def times(*words, status=0, **env):
        orch("build", "--no-test", *words, cwd=project, env=env, status=status)
        shutil.rmtree(tmp_path / "tree", ignore_errors=True)
        tree = unsquash(project / "images/x.sif", tmp_path / "tree")
        return {str(path.relative_to(tree)): path.lstat().st_mtime for path in tree.rglob("*")}

    return times


def test_an_edit_and_its_reversal_each_make_a_file_newer(built, project):
    first = built()
    assert {first[name] for name in ("src/kernel.cu", "src/train.py", "built")} == {COMMITTED}

    write_files(project, {"src/kernel.cu": "2", "src/train.py": "2"})
    os.utime(project / "src/train.py", (5, 5))  # as `rsync -t` or `tar` may leave it
    started = int(time.time()) - 1
    edited = built()
    assert min(edited["src/kernel.cu"], edited["src/train.py"]) >= started
    assert edited["built"] >= edited["src/kernel.cu"] and edited["src/data.csv"] == COMMITTED

    subprocess.run(["git", "checkout", "src"], cwd=project, check=True, capture_output=True)
    reverted = built()
    assert all(reverted[name] > edited[name] for name in ("src/kernel.cu", "src/train.py", "built"))

    os.utime(project / "src/kernel.cu")
    assert built("--force") == built("--force", ORCH_PACKER="mksquashfs") == reverted


def test_a_step_that_gives_other_contents_gives_another_time(built, project, tiny):
    def times(command, *words, **keys):
        write_matrix(project, tiny, x={"run": [f"{command} >/data.csv"], **keys})
        return built(*words)["data.csv"]

    assert times("echo 1") != times("echo 2")
    random, copy = "head -c 8 /dev/urandom", {"src": "/src"}
    assert times(random, copy=copy) < times(random, "--no-cache", copy=copy)


def test_another_source_for_the_same_path_is_newer(built, project, tiny):
    write_files(project, {"other/data.csv": "2"})
    commit(project)
    first = built()
    write_matrix(project, tiny, x={"copy": {"other": "/src"}})
    assert built()["src/data.csv"] > first["src/data.csv"]


def test_a_failure_returns_with_the_contents_that_failed(built, project):
    built()
    image = store.load(project, "x")
    run = TestRun(digest=image.digest, at="", checks=(Check(name="jax", status="failed"),), gpu="MI250X")
    store.update(project, image, lambda old: store.with_test_run(old, run))
    write_files(project, {"src/kernel.cu": "2"})
    built()
    assert store.load(project, "x").verdict == "untested"
    write_files(project, {"src/kernel.cu": "1"})
    built(status=1)
    restored = store.load(project, "x")
    assert restored.digest != image.digest and [run.gpu for run in restored.failures] == ["MI250X"]
