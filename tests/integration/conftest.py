"""Provides the images that several integration tests share."""

import shutil

import pytest

from tests.support import audit_images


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
