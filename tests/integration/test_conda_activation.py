"""An image has the variables of its conda packages' activation scripts, whoever builds it."""

import subprocess

import pytest

from tests.support.projects import docker, text_in, write_matrix

XML = "/opt/env/share/udunits/udunits2.xml"
IMAGE = {
    "conda": ["udunits2", "libxml2"],
    "env": {"XML_CATALOG_FILES": "mine"},
    "run": ['echo "$UDUNITS2_XML_PATH $XML_CATALOG_FILES" >/during'],
}
SHOW = ("sh", "-c", 'echo "$UDUNITS2_XML_PATH $XML_CATALOG_FILES"; cat /during')
EXPECTED = f"{XML} mine\n" * 2
BUILDERS = ["orch", pytest.param("stock", marks=pytest.mark.stacks)]


@pytest.fixture(scope="module")
def project(tmp_path_factory, base):
    return write_matrix(tmp_path_factory.mktemp("activation"), base, units=IMAGE)


def assert_sif_is_right(apptainer, sif):
    def output(verb, **variables):
        argv = [apptainer.program, verb, "--no-eval", *apptainer.exec_flags, sif, *SHOW]
        return subprocess.check_output(argv, env={**apptainer.env, **variables}, text=True, cwd="/")

    assert output("exec") == output("run") == EXPECTED
    assert output("exec", UDUNITS2_XML_PATH="/job", XML_CATALOG_FILES="host").startswith("/job mine\n")
    assert output("exec", CONDA_PREFIX="/host", UDUNITS2_XML_PATH="/host/units.xml") == EXPECTED
    assert "orch/" not in text_in(sif, ".singularity.d/env/91-conda.sh")


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_sif_has_them(builder, project, orch, apptainer136):
    orch("build", "--force", "--no-test", f"--builder={builder}", cwd=project)
    assert_sif_is_right(apptainer136, project / "images/units.sif")


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_docker_image_and_its_sif_have_them(builder, project, orch, dockerd, apptainer136):
    there = {"cwd": project, "env": {"DOCKER_HOST": dockerd}}
    done = orch("build", "--force", "--no-test", f"--builder={builder}", "--engine=docker", "--sif", **there)
    assert "only in a SIF" not in done.stderr
    run = ("run", "--rm", "--network=none")
    assert docker(dockerd, *run, "orch/units:units", *SHOW) == EXPECTED
    assert docker(dockerd, *run, "--env=UDUNITS2_XML_PATH=/job", "orch/units:units", *SHOW).startswith("/job")
    assert orch("run", "--engine=docker", "units", "--", *SHOW, **there).stdout == EXPECTED
    assert_sif_is_right(apptainer136, project / "images/units.sif")
