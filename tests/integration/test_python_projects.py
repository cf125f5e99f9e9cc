"""Locks and builds local Python projects, against a loopback index and with the real uv's lock files."""

import json

import pytest

from orchestrator.matrix import load
from tests.support.private_index import private_server, publish, write_wheel
from tests.support.projects import in_sif, unsquash, write_matrix
from tests.support.python_projects import (
    CLUTTER,
    DESCRIBE,
    FLUXNET,
    uv,
    write_files,
    write_fluxnet,
    write_project,
)

ID = "x-python3.11.10"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    for name, version, *needs in (("dep", "1.0"), ("dep", "2.0"), ("own", "9.0"), ("plugin", "1.0", "own")):
        publish(served / "open", name, version, *needs)
    publish(served / "closed", "private")
    publish(served / "other", "dep", "1.0", "different")
    for index in ("open", "other"):
        publish(served / index, "different")
    with private_server(served, closed="made-up-token") as address:
        yield address


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def lock(orch, base, project, server):
    """Locks `project` with these keys, and returns the pinned versions, or the output if it fails."""

    def run(*, status=0, index="open", **keys):
        write_matrix(project, x={"matrix": {"python": "3.11.10"}, "base": str(base), **keys})
        done = orch(
            "lock", cwd=project, env={"UV_INDEX_URL": f"http://{server}/{index}/simple"}, status=status
        )
        if status:
            return done.stdout + done.stderr
        stage = json.loads((project / f"containers/{ID}/lock.json").read_text())["stages"]["image"]
        return {package["name"]: package["version"] for package in stage["python"]}

    return run


def test_a_local_package_cannot_override_a_pin(lock, project):
    write_project(project / "pkg", "pkg", "dep>=2")
    write_files(project, {"r.txt": "dep==1.0\n"})
    failure = lock(requirements="r.txt", pip=["./pkg"], status=1)
    assert "dep==1.0" in failure and "dep>=2" in failure


def test_dependencies_come_from_the_users_index_and_a_path_never_does(lock, project, server):
    write_project(project / "own", "own", "private")
    index = f"--extra-index-url http://u:made-up-token@{server}/closed/simple"
    assert lock(pip=[index, "-e own", "plugin"]) == {"private": "1.0", "plugin": "1.0"}


@pytest.mark.stacks
def test_the_dependencies_of_a_wheel_are_locked_and_may_be_in_a_directory(lock, project):
    write_wheel(project / "dist", "own", "1.0", "dep<2", "vendored")
    write_wheel(project / "wheels", "vendored", "3.0")
    pip = ["dist/own-1.0-py3-none-any.whl", "plugin", "--find-links ./wheels"]
    assert lock(pip=pip) == {"dep": "1.0", "plugin": "1.0", "vendored": "3.0"}


@pytest.mark.stacks
def test_a_package_comes_from_its_own_index_and_overrides_apply(lock, project, server):
    more = f"""
[tool.uv]
override-dependencies = ["own; sys_platform == 'never'"]
index = [{{name = "lab", url = "http://{server}/other/simple", explicit = true}}]
sources = {{dep = {{index = "lab"}}}}
"""
    write_project(project, "app", "dep", "plugin", more=more)
    assert lock(requirements="pyproject.toml") == {"dep": "1.0", "different": "1.0", "plugin": "1.0"}


def test_uvs_lock_and_its_exports_give_its_versions(lock, project, server):
    more = '[tool.uv.sources]\nown = {path = "libs/own", editable = true}'
    write_project(project, "app", "dep", "own", more=more)
    write_project(project / "libs/own", "own")
    index = f"--default-index=http://{server}/open/simple"
    uv(project, "lock", index, "--upgrade-package=dep==1.0")
    uv(project, "export", "--frozen", "--output-file=requirements.txt")
    uv(project, "export", "--frozen", "--output-file=pylock.toml")
    for name in ("uv.lock", "pylock.toml", "requirements.txt"):
        (variant,) = load(write_matrix(project, x={"requirements": name}) / "matrix.yaml").variants
        assert variant.pip == ("dep==1.0", "dep") and variant.written_at["dep==1.0"].file.endswith(name)
        assert [package.path for package in variant.projects] == [".", "libs/own"]
    assert lock(requirements="uv.lock") == {"dep": "1.0"}
    (project / f"containers/{ID}/lock.json").unlink()
    assert "other files for dep==1.0" in lock(requirements="requirements.txt", index="other", status=2)


def test_a_changed_hash_makes_the_lock_stale(orch, lock, project):
    def locked_hashes():
        stage = json.loads((project / f"containers/{ID}/lock.json").read_text())["stages"]["image"]
        return stage["python"][0]["sha256"]

    write_files(project, {"r.txt": "dep==1.0\n"})
    lock(requirements="r.txt", index="other")
    (wanted,) = locked_hashes()
    (project / f"containers/{ID}/lock.json").unlink()
    lock(requirements="r.txt")
    assert locked_hashes() != [wanted]

    write_files(project, {"r.txt": f"dep==1.0 --hash=sha256:{wanted}\n"})
    assert "the lock is stale" in orch("build", "--locked", cwd=project, status=1).stdout
    assert "other files for dep==1.0" in lock(requirements="r.txt", status=2)
    lock(requirements="r.txt", index="other")
    assert locked_hashes() == [wanted]


def test_a_copy_of_the_directory_honours_dockerignore(orch, tiny, project, tmp_path):
    write_files(
        project, {".dockerignore": "*.tar\n**/*.log\n", "src/a.py": "", "src/a.log": "", "e/pyvenv.cfg": ""}
    )
    orch("build", "--no-test", cwd=write_matrix(project, tiny, x={"copy": {".": "/all", "src": "/src"}}))
    root = unsquash(project / "images/x.sif", tmp_path / "root")
    copied = {str(path.relative_to(root)) for top in ("all", "src") for path in (root / top).rglob("*")}
    assert copied == {"all/src", "all/src/a.py", "src/a.py"}


def test_a_project_is_built_tested_and_rebuilt_alone(orch, base, apptainer, project, unique):
    write_matrix(write_fluxnet(project), x=FLUXNET | {"base": str(base)})
    orch("build", cwd=project)
    assert not list(project.rglob("*.egg-info"))
    pins = (project / f"containers/{ID}/requirements-extra.txt").read_text()
    assert [line.partition("==")[0] for line in pins.splitlines() if "==" in line] == ["idna", "mdurl", "six"]
    shown = in_sif(apptainer, project / f"images/{ID}.sif", "sh", "-ec", DESCRIBE)
    assert shown.startswith("1.2.0 /opt/src/tools/tools.py\n") and "\nfluxnet/grid.json\n" in shown
    assert not [name for name in (*CLUTTER, ".git/", "images/", "containers/", "matrix") if name in shown]

    write_files(project, {"runs/2/weights": "", "notes/more.md": ""})
    assert " cached " in orch("build", "--locked", cwd=project).stdout
    write_files(project, {"src/fluxnet/new.py": f"# {unique}"})
    orch("build", "--locked", "--no-test", cwd=project)
    steps = json.loads((project / f"images/{ID}.json").read_text())["steps"]
    ran = [title for title, _ in steps if not title.endswith("(cached)") and title.split()[0] != "base"]
    assert ran == ["copy .", "install fluxnet", "copy tools", "install tools", "pack"]
