"""A private package must never be replaced by a public one of the same name."""

import shutil

import pytest

from orchestrator.errors import OrchError
from tests.support.pip_locks import locked
from tests.support.private_index import private_server, publish
from tests.support.projects import in_sif, write_matrix
from tests.support.python_projects import write_files, write_project


@pytest.fixture
def server(tmp_path):
    served = tmp_path / "served"
    for name in ("solver", "other"):
        publish(served / "public", name, "9.0")
    publish(served / "public", "top", "9.0", "solver", "other")
    publish(served / "bucket", "kernels")
    for index in ("lab", "closed"):
        publish(served / index, "solver", "0.1")
    with private_server(served, closed="made-up-token") as address:
        yield f"http://{address}"


@pytest.fixture
def environ(host, server):
    return {**host.environ, "UV_INDEX_URL": f"{server}/public/simple"}


@pytest.mark.parametrize("setting", ["UV_INDEX", "UV_EXTRA_INDEX_URL", "pip/pip.conf", "uv/uv.toml"])
def test_the_hosts_index_comes_first_beside_an_extra_index(environ, server, tmp_path, setting):
    url = f"{server}/lab/simple"
    texts = {"pip/pip.conf": f"[global]\nextra-index-url = {url}", "uv/uv.toml": f'[[index]]\nurl = "{url}"'}
    if setting in texts:
        environ["XDG_CONFIG_HOME"] = str(write_files(tmp_path / "config", {setting: texts[setting]}))
    else:
        environ[setting] = url
    pip = [f"--extra-index-url {server}/bucket/simple", "top", "kernels"]
    assert locked(tmp_path, environ, pip=pip) == {
        "top": "9.0",
        "solver": "0.1",
        "other": "9.0",
        "kernels": "1.0",
    }
    assert "/lab/" not in (tmp_path / "containers/x/lock.json").read_text()


def test_the_hosts_index_also_serves_the_build(orch, base, apptainer, server, tmp_path):
    pip = [f"--extra-index-url {server}/bucket/simple", "solver"]
    project = write_matrix(tmp_path / "project", base, x={"matrix": {"python": "3.11.10"}, "pip": pip})
    env = {"UV_INDEX_URL": f"{server}/public/simple", "UV_INDEX": f"{server}/lab/simple"}
    orch("build", "--no-test", cwd=project, env=env)
    image = project / "images/x-python3.11.10.sif"
    assert in_sif(apptainer, image, "python", "-c", "import solver; print(solver.version)") == "0.1\n"


def test_an_extra_index_that_refuses_its_login_is_an_error(environ, server, tmp_path):
    with pytest.raises(OrchError, match="answers 401"):
        locked(tmp_path, environ, pip=[f"--extra-index-url {server}/closed/simple", "solver"])


def test_a_pin_does_not_move_because_its_index_has_lost_it(environ, server, tmp_path):
    write_files(tmp_path, {"uv.toml": f'[[index]]\nurl = "{server}/lab/simple"'})
    assert locked(tmp_path, environ, pip=["solver"]) == {"solver": "0.1"}
    shutil.rmtree(tmp_path / "served/lab")
    with pytest.raises(OrchError, match=r"no index serves the locked solver==0\.1"):
        locked(tmp_path, environ, pip=["solver", "other"])
    assert locked(tmp_path, environ, pip=["solver==9.0"]) == {"solver": "9.0"}


def test_pdm_reserves_only_the_matching_packages(environ, server, tmp_path):
    publish(tmp_path / "served/lab", "other", "0.1")
    more = f'[[tool.pdm.source]]\nname = "lab"\nurl = "{server}/lab/simple"\ninclude_packages = ["sol*"]'
    write_project(tmp_path, "app", "top", more=more)
    assert locked(tmp_path, environ, requirements="pyproject.toml") == {
        "top": "9.0",
        "solver": "0.1",
        "other": "9.0",
    }
