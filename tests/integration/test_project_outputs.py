"""orch shares `images/` and `containers/` with the user, and no test result is lost with a record."""

import json
import shutil
import subprocess

import pytest

from orchestrator.images import store
from orchestrator.model.artifact import ImageSpec, TestRun
from orchestrator.model.findings import Check
from tests.support.projects import commit, write_matrix
from tests.support.python_projects import write_files


@pytest.fixture(scope="module")
def built(orch, tiny, tmp_path_factory):
    root = write_matrix(tmp_path_factory.mktemp("outputs"), tiny, a={"run": ["true"]})
    orch("build", cwd=root)
    return root


@pytest.fixture
def project(built, tmp_path):
    return shutil.copytree(built, tmp_path / "project")


@pytest.mark.parametrize(
    "name",
    [
        *(
            "images/a.sif",
            "images/a.json",
            "images/a.cdx.json",
            "images/a.wheels/x.whl",
            "images/logs/a.build.log",
        ),
        *(
            "containers/a/Dockerfile",
            "containers/a/apptainer.def",
            "containers/a/run-1.sh",
            "containers/a/lock.json",
        ),
        "containers/scripts/copy",
    ],
)
def test_a_first_build_refuses_to_replace_the_users_file(name, orch, tiny, tmp_path):
    write_matrix(tmp_path, tiny, a={"run": ["true\ntrue"], "copy": {"base.tar": "/x"}})
    write_files(tmp_path, {name: "mine"})
    (result,) = orch("build", "--json", cwd=tmp_path, status=None).results
    assert result["status"] == "failed" and name.removesuffix("/x.whl") in result["error"]
    assert (tmp_path / name).read_text() == "mine"


def test_render_leaves_the_users_files_and_copies_of_its_own(orch, project):
    shutil.copytree(project / "containers/a", project / "containers/edited")
    shutil.copy(project / "containers/a/Dockerfile", project / "containers/a/Dockerfile.orig")
    write_files(
        project, dict.fromkeys(("containers/a/requirements.txt", "containers/scripts/inventory"), "mine")
    )
    before = sorted(project.glob("containers/*/*"))
    orch("render", "--all", cwd=project)
    assert sorted(project.glob("containers/*/*")) == before

    write_matrix(project, a={"dockerfile": "containers/a/Dockerfile"})
    orch("render", "--all", cwd=project)
    assert (project / "containers/a/Dockerfile").exists()


def test_a_sif_that_the_user_has_changed_is_set_aside(orch, project):
    with (project / "images/a.sif").open("ab") as sif:
        sif.write(b"an overlay")
    assert "was moved to" in " ".join(orch("build", cwd=project).stderr.split())
    (kept,) = project.glob("images/.set-aside/*")
    assert kept.read_bytes().endswith(b"an overlay")


def test_git_ignores_orchs_files_in_images_and_not_the_users(orch, tiny, tmp_path):
    write_files(tmp_path, {"images/cat.png": "", "images/labels.json": "{}"})
    orch("init", cwd=tmp_path)
    write_matrix(tmp_path, tiny, a={"copy": {"images": "/images"}})
    orch("build", cwd=tmp_path)
    commit(tmp_path)
    tracked = subprocess.check_output(["git", "ls-files", "images"], cwd=tmp_path, text=True)
    assert tracked.split() == ["images/cat.png", "images/labels.json"]
    assert orch("run", "--", "ls", "-A", "/images", cwd=tmp_path).stdout.split() == ["cat.png", "labels.json"]
    assert orch("status", "--json", cwd=tmp_path).results[0]["status"] == "cpu-tested"


def fail_on_a_gpu(project):
    image = store.load(project, "a")
    run = TestRun(digest=image.digest, at="", checks=(Check(name="jax", status="failed"),), gpu="MI250X")
    store.update(project, image, lambda old: store.with_test_run(old, run))
    return project / "images/a.json"


def test_keys_of_a_later_release_are_kept_with_the_results(orch, project):
    path = fail_on_a_gpu(project)
    later = json.loads(path.read_text())
    later["commit"] = later["profile"]["network"] = later["proofs"][-1]["checks"][0]["node"] = "later"
    path.write_text(json.dumps(later))
    orch("build", "--force", cwd=project, status=1)
    assert store.load(project, "a").verdict == "failed"
    assert "did not repeat what failed on MI250X" in " ".join(orch("test", cwd=project).stderr.split())
    assert path.read_text().count('"later"') == 3


DAMAGE = {
    "cut": lambda text: text[:-20],
    "mistyped": lambda text: text.replace('"axes": {}', '"axes": 1'),
    "conflict": lambda text: f"<<<<<<<\n{text.replace('failed', 'passed')}=======\n{text}>>>>>>>\n",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_kept_and_its_failure_still_counts(damage, orch, project):
    path = fail_on_a_gpu(project)
    path.write_text(text := DAMAGE[damage](path.read_text()))
    (status,) = orch("status", "--json", cwd=project).results
    assert status["status"] == "failed" and "record cannot be read" in status["reasons"][0]
    assert "a.json" in orch("deploy", "--to", "site", cwd=project, status=2).stderr

    orch("build", cwd=project, status=1)
    assert [kept.read_text() for kept in project.glob("images/.set-aside/*")] == [text]
    assert [run.gpu for run in store.load(project, "a").failures] == ["MI250X"]


def test_results_that_are_lost_count_as_a_failure_until_the_image_passes_where_it_must(orch, project):
    (project / "images/a.json").write_text("")
    orch("build", cwd=project)
    image = store.load(project, "a")
    assert image.verdict == "cpu-tested"

    for_a_gpu = image.with_spec(ImageSpec(vendor="amd"))
    assert for_a_gpu.verdict == "failed"
    run = TestRun(digest=image.digest, at="", checks=(Check(name="start", status="passed"),), gpu="MI250X")
    assert store.with_test_run(for_a_gpu, run).verdict == "gpu-tested"
