"""Checks which index serves a package, when locking and when installing. The real uv says what is right."""

import json
import re
import subprocess
import tarfile
import tomllib

import pytest

from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.lock import Locker
from orchestrator.matrix import load
from orchestrator.model.base import BasePython
from orchestrator.model.recipe import Pip, Recipe, Stage
from orchestrator.tools.uv import uv_program
from tests.support.private_index import BACKEND, private_server, publish, write_wheel
from tests.support.projects import in_sif, write_matrix
from tests.support.python_projects import write_files, write_project

ID = "x-python3.11.10"
TOKEN = "made-up-token"
FROM_A_PACKAGE = """
[project]
name = "{name}"
version = "1.0"
[build-system]
requires = ["maker", "tool"]
build-backend = "maker"
"""
# It builds a module that says which releases of the build requirements it had.
MAKER = BACKEND.replace(
    "wheel.write(f\"{project['name']}.py\")",
    "import tool; wheel.writestr(f\"{project['name']}.py\", f'version = \"{version}/{tool.version}\"')",
)


def publish_maker(index, version):
    write_wheel(index / "files", "maker", version, more={"maker.py": f"version = '{version}'\n{MAKER}"})
    (index / "simple/maker").mkdir(parents=True)
    (index / "simple/maker/index.html").write_text(
        f'<a href="../../files/maker-{version}-py3-none-any.whl">x</a>'
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`public` stands for the default index. It has a newer release of each private package."""
    served = tmp_path_factory.mktemp("served")
    for name in ("solver", "inner", "tool", "common"):
        publish(served / "public", name, "9.0")
    publish(served / "public", "same", "1.0")
    publish_maker(served / "public", "9.0")
    for index in ("lab", "closed"):
        publish(served / index, "solver", "1.0", "inner")
        publish(served / index, "inner", "1.0")
        publish(served / index, "same", "1.0", "inner; os_name == 'other files'")
        publish(served / index, "tool", "1.0")
        publish_maker(served / index, "1.0")
    publish(served / "second", "solver", "2.0")
    publish(served / "second", "common", "2.0")
    publish(served / "vendor", "common", "0.1")
    publish(served / "vendor", "kernels", "1.0")
    source = write_files(served / "source-1.0", {"pyproject.toml": FROM_A_PACKAGE.format(name="source")})
    (served / "lab/simple/source").mkdir()
    with tarfile.open(served / "lab/simple/source/source-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    with private_server(served, closed=TOKEN) as address:
        yield f"http://{address}"


class Project:
    def __init__(self, orch, base, directory, server):
        self.orch, self.base, self.directory, self.server = orch, base, directory, server
        self.env = {"UV_INDEX_URL": f"{server}/public/simple"}

    def write(self, *dependencies, more="", **texts):
        write_project(self.directory, "app", *dependencies, more=more.replace("@/", f"{self.server}/"))
        texts = {
            name.replace("_", "."): text.replace("@/", f"{self.server}/") for name, text in texts.items()
        }
        write_files(self.directory, texts)

    def run(self, *words, status=0, **keys):
        write_matrix(self.directory, x={"matrix": {"python": "3.11.10"}, "base": str(self.base), **keys})
        return self.orch(*words, "--json", cwd=self.directory, env=self.env, status=status).results[0]

    def lock(self, **keys):
        self.run("lock", **keys)
        stage = json.loads((self.directory / f"containers/{ID}/lock.json").read_text())["stages"]["image"]
        return {package["name"]: (package["version"], package["sha256"]) for package in stage["python"]}

    def uv(self, *words):
        # A user's own file has the lowest priority, like the default index.
        write_files(
            self.directory.parent, {"config/uv/uv.toml": f'index-url = "{self.server}/public/simple"'}
        )
        env = {**self.orch.environ, "XDG_CONFIG_HOME": str(self.directory.parent / "config")}
        argv = [uv_program(), "--no-cache", *words]
        done = subprocess.run(argv, cwd=self.directory, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def uvs_choice(self):
        self.uv("lock")
        packages = tomllib.loads(self.uv("export", "--format=pylock.toml", "--no-emit-project"))["packages"]
        packages = [package for package in packages if "marker" not in package]
        return {each["name"]: (each["version"], [each["wheels"][0]["hashes"]["sha256"]]) for each in packages}


@pytest.fixture
def project(orch, base, tmp_path, server):
    return Project(orch, base, tmp_path / "project", server)


def versions(pins):
    return {name: version for name, (version, _) in pins.items()}


LAB = '[[tool.uv.index]]\nname = "lab"\nurl = "@/lab/simple"\n'
SECOND = '[[tool.uv.index]]\nname = "second"\nurl = "@/second/simple"\n'
EXPLICIT = LAB + 'explicit = true\n[tool.uv.sources]\nsolver = {index = "lab"}\n'
SETTINGS = {
    "in order": (SECOND + LAB, {}),
    "default last": (SECOND + "default = true\n" + LAB, {}),
    "explicit": (EXPLICIT, {}),
    "flat": ('[[tool.uv.index]]\nurl = "@/lab/files/"\nformat = "flat"', {}),
    "extra-index-url": ('[tool.uv]\nextra-index-url = ["@/lab/simple"]', {}),
    "best match": ('[tool.uv]\nindex-strategy = "unsafe-best-match"\n' + LAB, {}),
    "uv.toml": (SECOND, {"uv_toml": '[[index]]\nurl = "@/lab/simple"'}),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_each_package_comes_from_where_uv_takes_it(project, name):
    more, texts = SETTINGS[name]
    project.write("solver", "same", "common", more=more, **texts)
    expected = project.uvs_choice()
    assert project.lock(requirements="pyproject.toml") == expected
    if name in ("explicit", "flat"):
        (project.directory / f"containers/{ID}/lock.json").unlink()
        assert project.lock(requirements="uv.lock") == expected


def test_a_lock_that_followed_pips_rule_is_stale_and_keeps_no_public_file(project):
    """Release 0.2.0 read an index of uv as this option."""
    lines = [f"--extra-index-url {project.server}/lab/simple", "same", "solver"]
    assert versions(project.lock(pip=lines)) == {"same": "1.0", "solver": "9.0"}
    project.write("same", "solver", more=LAB)
    assert "stale" in project.run("build", "--locked", status=1, requirements="pyproject.toml")["error"]
    assert project.lock(requirements="pyproject.toml") == project.uvs_choice()


def test_a_pylock_without_an_index_gives_its_own_files(project):
    project.write("solver", more=LAB)
    project.uv("pip", "compile", "pyproject.toml", "--output-file=pylock.toml")
    (project.directory / "pyproject.toml").unlink()
    text = re.sub(r"(?m)^index = .*", "", (lock := project.directory / "pylock.toml").read_text())
    lock.write_text(text)
    digests = [digest for _, (digest,) in project.lock(requirements="pylock.toml").values()]
    assert digests == re.findall(r'sha256 = "(\w+)"', text)
    lock.write_text(text.replace(digests[0], "0" * 64))
    assert "other files" in project.orch("lock", cwd=project.directory, env=project.env, status=2).stderr


def test_the_sources_of_a_project_with_dynamic_dependencies(project):
    backend = BACKEND.replace('project.get("dependencies", ())', '["solver"]')
    sources = EXPLICIT + 'tool = {index = "lab"}\n'
    project.write(more=sources, backend_py=backend)
    path = project.directory / "pyproject.toml"
    path.write_text(path.read_text().replace("dependencies = [\n]", 'dynamic = ["dependencies"]'))
    assert versions(project.lock(pip=["."])) == {"solver": "1.0", "inner": "9.0"}


def test_a_components_index_keeps_pips_rule_beside_uvs(host, server, tmp_path):
    """The user's index also has `tool`, as a mirror would, but a component's packages are not tied to it."""
    (variant,) = load(write_matrix(tmp_path, x={}) / "matrix.yaml").variants
    stack = Pip(
        "stack", ("kernels", "common", "tool>2"), options=(f"--extra-index-url={server}/vendor/simple",)
    )
    extra = Pip("extra", ("solver",), options=(f"--index={server}/lab/simple",))
    python = BasePython(program="/usr/bin/python3", version="3.11.10")
    recipe = Recipe(stages=(Stage(name="image", base="./absent", steps=(stack, extra), python=python),))
    mirrored = Host({**host.environ, "UV_INDEX_URL": f"{server}/public/simple"})
    packages = Locker(tmp_path, mirrored).resolve(variant, recipe, Task()).stages["image"].python
    assert {package.requirement: bool(package.index) for package in packages} == {
        "kernels==1.0": False,
        "common==9.0": False,
        "tool==9.0": False,
        "solver==1.0": True,
        "inner==1.0": True,
    }


def installed(apptainer, result, *names):
    code = f"import {', '.join(names)}; print({', '.join(f'{name}.version' for name in names)})"
    return dict(zip(names, in_sif(apptainer, result["artifact"], "python", "-Ic", code).split(), strict=True))


def test_an_explicit_index_serves_only_its_packages_in_the_image(project, apptainer):
    sources = EXPLICIT + 'source = {index = "lab"}\nmaker = {index = "lab"}\n'
    project.write("solver", "same", "source", more=sources)
    path = project.directory / "pyproject.toml"
    text = path.read_text().partition("[build-system]")[0]
    path.write_text(text + '[build-system]\nrequires = ["maker", "tool"]\nbuild-backend = "maker"\n')
    result = project.run("build", "--no-test", pip=["."])
    assert installed(apptainer, result, "solver", "inner", "source", "app") == {
        "solver": "1.0",
        "inner": "9.0",
        "source": "9.0/9.0",
        "app": "1.0/9.0",
    }


def test_uvs_rule_and_pips_hold_side_by_side_in_the_image(project, apptainer):
    project.env |= {"UV_INDEX_LAB_USERNAME": "me", "UV_INDEX_LAB_PASSWORD": TOKEN}
    project.write("solver", "same", more=LAB.replace("lab/", "closed/"))
    write_files(project.directory, {"built/pyproject.toml": FROM_A_PACKAGE.format(name="built")})
    lines = [f"--extra-index-url {project.server}/vendor/simple", "common", "kernels", "./built"]
    result = project.run("build", "--no-test", requirements="pyproject.toml", pip=lines)
    assert installed(apptainer, result, "solver", "inner", "common", "kernels", "built") == {
        "solver": "1.0",
        "inner": "1.0",
        "common": "9.0",
        "kernels": "1.0",
        "built": "1.0/1.0",
    }
    rendered = (path for path in (project.directory / "containers").rglob("*") if path.is_file())
    assert not [path for path in rendered if TOKEN in path.read_text()]
