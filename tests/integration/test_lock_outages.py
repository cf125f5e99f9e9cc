"""Checks that a server's outage costs no pin, and that `orch lock` says what has changed."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.private_index import private_server, publish
from tests.support.projects import write_matrix
from tests.support.upstreams import served, tensorflow_repository

PYTHON = {"matrix": {"python": "3.11.10"}}
CLOSED = "http://127.0.0.1:9"  # nothing listens on the discard port


def files_of(project):
    return {path: path.read_bytes() for path in (project / "containers").rglob("*") if path.is_file()}


def test_an_outage_keeps_every_package_and_an_update_lists_its_changes(orch, base, tmp_path):
    index, project, summary = tmp_path / "served/index", tmp_path / "project", tmp_path / "summary"

    def lock(*words, pip, status=0, **env):
        images = {name: {**PYTHON, "base": str(base), "pip": pip} for name in "xy"}
        env = {"UV_INDEX_URL": f"http://{address}/index/simple", "UV_HTTP_RETRIES": "0", **env}
        write_matrix(project, **images)
        return orch("lock", "--retries=0", *words, cwd=project, env=env, status=status)

    publish(index, "alpha", "1.0")
    with private_server(tmp_path / "served") as address:
        assert "alpha (added) -> 1.0" in lock(pip=["alpha"]).stdout
        before = files_of(project)
        publish(index, "alpha", "2.0")
        publish(index, "beta", "1.0")
        for words, pip, env in (
            ((), ["alpha", "beta"], {"UV_INDEX_URL": CLOSED}),
            (("--update",), ["alpha"], {"UV_INDEX_URL": CLOSED}),
            (("--update",), ["alpha"], {"CONDA_CHANNEL_ALIAS": CLOSED}),
            (("--update",), ["alpha"], {"ORCH_OFFLINE": "1"}),
        ):
            (result,) = lock("x", "--json", *words, pip=pip, status=1, **env).results
            assert (result["status"], result["changes"]) == ("incomplete", []), env
            assert "Python packages" in result["unpinned"] and "old pins are kept" in result["error"]
            assert files_of(project) == before

        changes = lock("--json", pip=["alpha", "beta"]).results[0]["changes"]
        assert changes == [{"name": "beta", "old": None, "new": "1.0"}]
        assert (
            "alpha 1.0 -> 2.0" in lock("--update", pip=["alpha", "beta"], GITHUB_STEP_SUMMARY=summary).stdout
        )
    assert "| alpha | 1.0 | 2.0 | x-python3.11.10, y-python3.11.10 |" in summary.read_text()


def test_a_base_that_is_out_of_reach_keeps_its_digest(orch, tiny, tmp_path):
    def lock(*words, status=0):
        return orch("lock", "--json", "--retries=0", *words, cwd=tmp_path, status=status).results[0]

    path, remote = tmp_path / "containers/x/lock.json", "127.0.0.1:9/team/base:1"
    write_matrix(tmp_path, tiny, x={})
    (change,) = lock()["changes"]
    assert (change["name"], change["new"][:7]) == ("base ./base.tar", "sha256:")
    (tmp_path / "base.tar").unlink()
    assert lock("--update")["changes"] == [] and change["new"] in path.read_text()

    write_matrix(tmp_path, x={"base": remote})
    path.write_text(path.read_text().replace("./base.tar", remote))
    result = lock("--update", status=1)
    assert (result["status"], result["unpinned"]) == ("incomplete", [f"base {remote}"])
    assert json.loads(path.read_text())["stages"]["image"]["base_digest"] == change["new"]


@pytest.mark.stacks
def test_a_repository_that_is_out_of_reach_keeps_its_commit(orch, base, tmp_path, upstream):
    tensorflow_repository(upstream / "tf.git", "r2.11", "2.11.0")
    commit = subprocess.check_output(
        ["git", "-C", upstream / "tf.git", "rev-parse", "r2.11"], text=True
    ).strip()
    keys = {"matrix": {"tensorflow": "2.11.0", "python": "3.9"}, "from": {"tensorflow": "source"}}
    with served(upstream) as url:
        write_matrix(tmp_path, base, x={**keys, "source": {"repository": f"{url}/tf.git"}})
        orch("lock", cwd=tmp_path)
    (result,) = orch("lock", "--update", "--json", "--retries=0", cwd=tmp_path, status=1).results
    assert (result["status"], result["unpinned"]) == ("incomplete", [f"commit of {url}/tf.git r2.11"])
    assert commit in Path(result["lock"]).read_text()
