"""Tests a SIF that orch wrote with Frontier's Apptainer release and with the newest one."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator.images.sif import container
from tests.support.layers import make, pack, write
from tests.support.programs import need

DEFINITION = "Bootstrap: scratch\n%post\n    echo é"
LABELS = {"org.example.note": 'a "b" é'}
RUNSCRIPT = '#!/bin/sh\necho "$GREETING $1"'
ENVIRONMENT = "/.singularity.d/env/90-environment.sh"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Write a SIF with this machine's shell as one layer and Apptainer's files as another."""
    directory = tmp_path_factory.mktemp("sif")
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))
    system = {path[1:]: Path(path).read_bytes() for path in ("/bin/sh", *libraries)}
    scripts = {".singularity.d/runscript": RUNSCRIPT.encode(), ENVIRONMENT[1:]: b"export GREETING=hello\n"}
    layers = make(directory / "system", system), make(directory / "scripts", scripts)
    for path in directory.rglob("*"):
        path.chmod(0o755)
    write(pack(*layers), directory / "image.sif", DEFINITION, LABELS)
    return directory / "image.sif"


@pytest.fixture(params=["apptainer136", "apptainer"])
def engine(request):
    return request.getfixturevalue(request.param)


def call(engine, *arguments):
    return subprocess.check_output([engine.program, *arguments], env=engine.env, text=True)


def test_it_runs(engine, written):
    assert call(engine, "run", *engine.exec_flags, written, "there") == "hello there\n"


def test_inspect_answers(engine, written):
    assert json.loads(call(engine, "inspect", "--all", written))["data"]["attributes"] == {
        "deffile": DEFINITION,
        "labels": LABELS,
        "runscript": RUNSCRIPT,
        "environment": {ENVIRONMENT: "export GREETING=hello"},
    }


def test_it_can_be_signed_and_still_runs(engine, written, tmp_path):
    sif, private, public = (
        Path(shutil.copy(written, tmp_path)),
        tmp_path / "private.pem",
        tmp_path / "public.pem",
    )
    subprocess.run([need("openssl"), "genpkey", "-algorithm", "ed25519", "-out", private], check=True)
    subprocess.run([need("openssl"), "pkey", "-in", private, "-pubout", "-out", public], check=True)
    call(engine, "sign", "--key", private, sif)
    call(engine, "verify", "--key", public, sif)
    assert [each.kind for each in container.read(sif).objects] == ["definition", "json", "signature"]
    assert call(engine, "run", *engine.exec_flags, sif, "again") == "hello again\n"


def test_read_understands_what_apptainer_wrote(engine, tmp_path):
    sif, part = tmp_path / "theirs.sif", tmp_path / "part"
    part.write_bytes(os.urandom(5000))
    call(engine, "sif", "new", sif)
    for kind, file_system in (("2", "1"), ("4", "2")):
        options = ["--datatype", "4", "--parttype", kind, "--partfs", file_system, "--partarch", "6"]
        call(engine, "sif", "add", *options, sif, part)
    found = container.read(sif)
    assert found.architecture == "ppc64le"
    assert [(each.kind, each.file_system) for each in found.partitions] == [
        ("primary", "squashfs"),
        ("overlay", "ext3"),
    ]
    for each in found.partitions:
        assert sif.read_bytes()[each.offset :][: each.size] == part.read_bytes()
