"""The stock builder's options suit the runtime and the host, and `doctor` names what is missing."""

import os

import pytest

from orchestrator.commands.doctor import host_checks
from orchestrator.engines.stock import privilege
from orchestrator.errors import HostError
from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.tools.apptainer import Apptainer

UID = 61234
APPTAINER, SINGULARITY = "apptainer version 1.3.6", "singularity-ce version 4.1.3"
ONE_ID = ("--fakeroot", "--ignore-subuid")


@pytest.fixture
def host_with(monkeypatch, tmp_path):
    """Return the host of an ordinary user, with these features and programs. Its runtime is `singularity`."""

    def make(version, features):
        features = features.split()
        script = f'#!/bin/sh\necho "{version}"\necho APPTAINER_SUID_INSTALL={int("setuid" in features)}\n'
        for name in ("singularity", *features):
            files.write(tmp_path / "bin" / name, script, executable=True)
        (tmp_path / "subuid").write_text(f"{UID if 'range' in features else 'other'}:100000:65536\n")
        (tmp_path / "limit").write_text("15000\n" if "namespaces" in features else "0\n")
        monkeypatch.setattr(privilege, "SUBUID", tmp_path / "subuid")
        monkeypatch.setattr(privilege, "NAMESPACE_LIMITS", (tmp_path / "limit",))
        monkeypatch.setattr(os, "geteuid", lambda: UID)
        return Host({"PATH": str(tmp_path / "bin"), "ORCH_HOME": str(tmp_path / "home")})

    return make


@pytest.mark.parametrize(
    ("version", "features", "options"),
    [
        (APPTAINER, "namespaces range newuidmap", ("--fakeroot",)),
        (APPTAINER, "namespaces range setuid", ("--fakeroot",)),
        (APPTAINER, "namespaces range", ONE_ID),
        (APPTAINER, "namespaces", ONE_ID),
        (APPTAINER, "setuid range fakeroot", ONE_ID),
        (SINGULARITY, "namespaces range proot", ("--fakeroot",)),
        (SINGULARITY, "setuid range proot", ()),
        (SINGULARITY, "namespaces proot", ()),
    ],
)
def test_the_options_suit_the_host(version, features, options, host_with):
    assert privilege.choose(Apptainer.installed(host_with(version, features))).options == options


@pytest.mark.parametrize(
    ("version", "features", "missing"),
    [(APPTAINER, "setuid", "fakeroot"), (APPTAINER, "fakeroot", "setuid"), (SINGULARITY, "setuid", "proot")],
)
def test_the_build_and_doctor_name_what_is_missing(version, features, missing, host_with):
    host = host_with(version, features)
    with pytest.raises(HostError, match=missing):
        privilege.choose(Apptainer.installed(host))
    (warning,) = (finding for finding in host_checks.TOPICS["apptainer"](host) if finding.level == "warning")
    assert missing in warning.fix
