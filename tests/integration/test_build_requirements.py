"""Locks the packages that build a source, and installs exactly those."""

import json

import pytest

from orchestrator.lock.hook import sitecustomize as hook
from tests.support import projects
from tests.support.dated_index import project_text, upload, upload_source
from tests.support.private_index import private_server, write_wheel
from tests.support.python_projects import write_files

ID = "x-python3.11.10"
VERSIONS = "import app, old, source; print(app.version, old.version, source.version)"


class Project:
    def __init__(self, orch, base, directory, server):
        self.orch, self.base, self.server = orch, base, server
        self.index, self.directory = directory / "served/public", directory / "project"
        self.lock_path = self.directory / f"containers/{ID}/lock.json"
        for name in ("maker", "tool"):
            upload(self.index, name, "1", "2024-10-01")
            upload(self.index, name, "2", "2025-10-01")
        upload_source(self.index, "source", "2024-01-01", "maker", "tool")
        upload_source(self.index, "old", "2024-01-01", "maker", "tool<2")
        write_files(self.directory, {"app/pyproject.toml": project_text("app", "maker", "tool")})

    def run(self, *words, status=0, **keys):
        image = {"matrix": {"python": "3.11.10"}, "pip": ["./app", "old", "source"], **keys}
        projects.write_matrix(self.directory, self.base, x=image)
        env = {"UV_INDEX_URL": f"{self.server}/public/simple"}
        return self.orch(*words, cwd=self.directory, env=env, status=status)

    def pins(self):
        environments = json.loads(self.lock_path.read_text())["stages"]["image"]["build_environments"]
        return {
            name: " ".join(f"{package['name']}{package['version']}" for package in environment["packages"])
            for name, environment in environments.items()
        }

    def built(self, apptainer, code=VERSIONS):
        return projects.in_sif(apptainer, self.directory / f"images/{ID}.sif", "python", "-c", code).split()


@pytest.fixture
def project(orch, base, tmp_path):
    with private_server(tmp_path / "served") as address:
        yield Project(orch, base, tmp_path, f"http://{address}")


def test_each_build_gets_its_own_locked_requirements(project, apptainer):
    project.run("lock")
    assert project.pins() == {"old": "maker2 tool1", "source": "maker2 tool2", "./app": "maker2 tool2"}
    upload(project.index, "maker", "3", "2025-11-01")
    project.run("build", "--locked", "--no-test")
    assert project.built(apptainer) == ["2/2", "2/1", "2/2"]

    assert "maker (for building ./app) 2 -> 3" in project.run("lock", "--update-package", "maker").stdout
    write_wheel(project.index / "files", "maker", "3", more={"maker.py": "another file"})
    assert "Hash mismatch" in project.run("build", "--no-test", status=1).stdout


def test_the_date_and_the_constraints_apply(project):
    project.run("lock", as_of="2024-12-31")
    assert set(project.pins().values()) == {"maker1 tool1"}
    write_files(project.directory, {"uv.toml": 'build-constraint-dependencies = ["maker<2"]'})
    project.run("lock")
    assert project.pins()["source"] == "maker1 tool2"
    project.run("lock", compile={"constraints": ["tool<2"]})
    assert set(project.pins().values()) == {"maker1 tool1"}
    error = project.run("lock", status=1, compile={"constraints": ["tool>=2"]}).stderr
    assert "build requirements of old" in error
    assert "remove the build constraint tool>=2" in error


def test_an_edit_of_the_build_requirements_makes_the_lock_stale(project):
    project.run("lock")
    write_files(project.directory, {"app/pyproject.toml": project_text("app", "maker<2", "tool")})
    project.run("build", "--locked", status=1)
    project.run("lock")
    assert project.pins()["./app"] == "maker1 tool2"


def test_a_lock_without_build_requirements_stays_current(project, apptainer):
    project.run("lock")
    document = json.loads(project.lock_path.read_text())
    del document["stages"]["image"]["build_environments"]
    project.lock_path.write_text(text := json.dumps(document))
    project.run("lock")
    project.run("build", "--locked", "--no-test")
    assert project.lock_path.read_text() == text
    assert project.built(apptainer) == ["2/2", "2/1", "2/2"]


def test_builds_without_isolation_share_locked_requirements(project):
    for name in ("setuptools", "wheel", "packaging", "ninja"):
        upload(project.index, name, "1")
    project.run("lock", pip=["source", "tool==1"], compile={"no_build_isolation": ["source"]})
    assert project.pins() == {"without isolation": "maker2 ninja1 packaging1 setuptools1 wheel1"}
    rendered = project.lock_path.with_name("build-requirements.txt").read_text()
    assert "maker==2 \\\n    --hash=sha256:" in rendered


def test_a_requirement_that_has_no_wheel_brings_its_own(project):
    write_files(project.directory, {"app/pyproject.toml": project_text("app", "maker", "tool", "old")})
    project.run("lock", pip=["./app"])
    assert project.pins() == {"./app": "maker2 old1.0 tool1"}


def test_a_member_takes_a_build_requirement_from_the_index_that_its_workspace_names(project, apptainer):
    upload(project.index.with_name("lab"), "tool", "0.5")
    text = f"""
        [tool.uv.workspace]
        members = ["app"]
        [tool.uv.sources]
        tool = {{index = "lab"}}
        [[tool.uv.index]]
        name = "lab"
        url = "{project.server}/lab/simple"
        explicit = true
    """
    write_files(project.directory, {"pyproject.toml": text})
    project.run("build", "--no-test", pip=["./app"])
    assert project.built(apptainer, "import app; print(app.version)") == ["2/0.5"]


def test_beside_pips_index_a_build_requirement_stays_with_uvs(project):
    upload(project.index.with_name("lab"), "tool", "0.5")
    write_files(project.directory, {"uv.toml": f'[[index]]\nurl = "{project.server}/lab/simple"'})
    pip = ["./app", f"--extra-index-url {project.server}/other/simple"]
    project.run("lock", pip=pip)
    assert project.pins() == {"./app": "maker2 tool0.5"}
    write_files(project.directory, {"app/pyproject.toml": project_text("app", "maker", "tool>=1")})
    assert "build requirements of app" in project.run("lock", pip=pip, status=1).stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", "setup(setup_requires=['numpy', 'cython<3'])"),
        ("setup.py", "FIRST = ['numpy']\nsetup(**{'setup_requires': FIRST + ['cython<3']})"),
        ("setup.cfg", "[options]\nsetup_requires =\n  numpy\n  cython<3"),
    ],
)
def test_setup_requires_is_read_without_running_anything(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    settings = {"not_built": "", "files": {}, "settings": {}, "frameworks": []}
    assert set(hook.describe(tmp_path, [], settings)["setup_requires"]) - {""} == {"numpy", "cython<3"}
