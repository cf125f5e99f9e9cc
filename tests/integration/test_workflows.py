"""The GitHub workflows, and the choice of variants that they build."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from orchestrator import matrix
from orchestrator.host.task import Task
from orchestrator.tools.conda import conda_tool
from tests.support.delivery import shellcheck
from tests.support.projects import REPOSITORY, commit, write_matrix


def test_the_workflows_pass_actionlint(host):
    workflows = sorted(REPOSITORY.glob(".github/workflows/*.yml"))
    actionlint = conda_tool(host, Task(), "actionlint") / "bin/actionlint"
    done = subprocess.run([actionlint, *workflows], cwd=REPOSITORY, capture_output=True, text=True)
    assert (bool(workflows), done.returncode) == (True, 0), done.stdout
    shellcheck(REPOSITORY / ".github/changed-variants", REPOSITORY / ".ci/run")


def test_every_job_that_builds_allows_user_namespaces_first():
    building = []
    for path in REPOSITORY.glob(".github/workflows/*.yml"):
        for job in yaml.safe_load(path.read_text())["jobs"].values():
            script = "\n".join(step.get("run", "") for step in job.get("steps", ()))
            if start := re.search(r"make (build|test)|\.ci/run", script):
                building.append(path.stem)
                assert "apparmor_restrict_unprivileged_userns" in script[: start.start()], path
    assert {"ci", "stacks", "variant"} <= set(building)


def test_the_manual_workflow_offers_every_source_build():
    workflow = yaml.load((REPOSITORY / ".github/workflows/source.yml").read_text(), yaml.BaseLoader)
    variants = matrix.load(REPOSITORY / "matrix.yaml").variants
    compiled = [variant.image for variant in variants if variant.origins.get("tensorflow") == "source"]
    assert workflow["on"]["workflow_dispatch"]["inputs"]["variant"]["options"] == list(
        dict.fromkeys(compiled)
    )


def test_only_the_variants_that_changed_are_built(orch, tmp_path):
    def changed(before):
        orch("render", "--all", cwd=tmp_path)
        environ = orch.environ | {"BEFORE": before, "ORCH": str(Path(sys.executable).with_name("orch"))}
        printed = subprocess.check_output(
            [REPOSITORY / ".github/changed-variants"], cwd=tmp_path, env=environ
        )
        return json.loads(printed.removeprefix(b"variants="))

    (tmp_path / "my src").mkdir()
    (tmp_path / "my src/é.py").write_text("one")
    compiled = {"matrix": {"tensorflow": "2.11.0"}, "from": {"tensorflow": "source"}}
    images = {"a": {"copy": {"my src": "/opt/src"}}, "b": {"default": False}, "c": compiled}
    write_matrix(tmp_path, **images)
    assert changed("") == changed("0" * 40) == ["a", "b"]
    commit(tmp_path)
    (tmp_path / "notes.txt").write_text("no image holds this")
    assert changed("HEAD") == []
    (tmp_path / "my src/é.py").write_text("two")
    commit(tmp_path)
    assert changed("HEAD~") == ["a"]
    (tmp_path / ".dockerignore").write_text("my src/*.py")
    assert changed("HEAD") == ["a"]
    commit(tmp_path)
    write_matrix(tmp_path, **images | {"b": {"run": ["true"]}})
    assert changed("HEAD") == ["b"]
    write_matrix(tmp_path, **images | {"a": images["a"] | {"tests": {"new": "true"}}})
    assert changed("HEAD") == ["a"]
    assert "fetch it first" in orch("list", "--changed-since=absent", cwd=tmp_path, status=2).stderr
