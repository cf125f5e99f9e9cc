"""Two builds of the same inputs give the same SIF."""

import shutil

import pytest

from orchestrator.images import store
from orchestrator.model.artifact import TestRun
from orchestrator.model.findings import Check
from tests.support.projects import commit, text_in, unsquash, write_matrix
from tests.support.reproducing import assert_same_sif, build, build_elsewhere, sif_of

RUN = [
    "echo ${SOURCE_DATE_EPOCH:-none} > /epoch",
    "mkdir -p /var/cache/ldconfig; head -c 99 /dev/urandom > /var/cache/ldconfig/aux-cache",
]


@pytest.fixture
def project(tiny, tmp_path):
    project = write_matrix(tmp_path / "one", tiny, x={"copy": {"src": "/src"}, "run": RUN})
    (project / "src").mkdir()
    for name in ("module.py", "data"):
        (project / "src" / name).write_text("1")
    return project


def test_two_checkouts_of_a_commit_give_the_same_sif(orch, project, tmp_path):
    commit(project)
    build(orch, project)
    build_elsewhere(orch, project, tmp_path / "two")
    assert_same_sif(project, tmp_path / "two")


def test_any_two_copies_give_the_same_sif_with_an_epoch(orch, project, tmp_path):
    env = {"SOURCE_DATE_EPOCH": "1700000000", "ORCH_PACKER": "mksquashfs"}
    build(orch, project, **env)
    build_elsewhere(orch, project, tmp_path / "two", **env)
    assert_same_sif(project, tmp_path / "two")
    tree = unsquash(sif_of(project), tmp_path / "tree")
    times = {path: path.lstat().st_mtime for path in (tree, *tree.rglob("*"))}
    epoch = int(env["SOURCE_DATE_EPOCH"])
    assert times.pop(tree / "src/module.py") < epoch
    assert set(times.values()) == {epoch}


def test_a_new_epoch_gives_a_new_image_and_results_return_with_the_old_one(orch, project, tmp_path):
    build(orch, project)
    image = store.load(project, "x")
    run = TestRun(digest=image.digest, at="", checks=(Check(name="start", status="passed"),), gpu="MI250X")
    tested = store.update(project, image, lambda old: store.with_test_run(old, run))
    assert tested.verdict == "gpu-tested"

    assert "copy src" not in build(orch, project, SOURCE_DATE_EPOCH="1700000000")
    assert text_in(sif_of(project), "epoch") == "1700000000\n"
    assert store.load(project, "x").verdict == "untested"

    shutil.rmtree(tmp_path / "one cache")
    assert "copy src" in build(orch, project)
    rebuilt = store.load(project, "x")
    assert (rebuilt.digest, rebuilt.verdict) == (tested.digest, "gpu-tested")
