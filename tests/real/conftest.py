"""Servers, and one image that really runs, shared by the tests of delivery."""

import shutil

import pytest

from tests.support import audit_images
from tests.support.registry import private_registry
from tests.support.slurm import private_slurm
from tests.support.sshd import private_sshd


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with private_registry(folder) as server:
        yield server
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with private_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(scope="session")
def slurm(host, apptainer136):
    """Its nodes have Frontier's Apptainer, which also answers to the name `singularity`."""
    flags = {f"APPTAINER_{flag[2:].upper()}": "1" for flag in apptainer136.exec_flags}
    with private_slurm({**host.environ, "PATH": apptainer136.env["PATH"], **flags}) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def rocm_project(orch, base, tmp_path_factory):
    """A folder in which `app` is built and tested: Python, for the host's ROCm on Frontier."""
    root = tmp_path_factory.mktemp("project")
    (root / "matrix.yaml").write_text(
        f"""\
version: 1
images:
  app:
    matrix: {{python: 3.11.10, rocm: 6.1.3}}
    from: {{rocm: host}}
    base: {base}
    sites: [frontier]
    run: [echo inside > /etc/marker]
    tests:
      marker: grep inside /etc/marker
"""
    )
    orch("build", cwd=root)
    return root


@pytest.fixture(scope="session")
def intact_images(tmp_path_factory):
    return tmp_path_factory.mktemp("intact")


@pytest.fixture
def image(intact_images, tmp_path):
    """Returns a copy of one of the small images in `audit_images`, to be broken."""

    def copy(name):
        if not (intact_images / name).exists():
            getattr(audit_images, name)(intact_images / name)
        return shutil.copytree(intact_images / name, tmp_path / name, symlinks=True)

    return copy
