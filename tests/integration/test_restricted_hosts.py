"""Hosts that forbid user namespaces, file systems without locks, and a cache that two users point at."""

import errno
import os
import subprocess
import sys

import pytest

from orchestrator.commands import clean
from orchestrator.errors import HostError
from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.tools.apptainer import Apptainer
from tests.support import restricted_host
from tests.support.programs import need_root
from tests.support.projects import text_in, write_matrix
from tests.support.restricted_host import restricted

SYSCTL = "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"


@pytest.fixture
def ubuntu(orch, tmp_path):
    """Runs orch as on a new Ubuntu 24.04 machine, which has no Apptainer and an empty cache."""
    need_root("to mount in a private namespace")

    def run(*words, docker=f"unix://{tmp_path}/none", **options):
        env = {"ORCH_HOME": tmp_path / "home", "DOCKER_HOST": docker, "ORCH_APPTAINER": ""}
        return restricted("ubuntu", orch)(*words, cwd=tmp_path, env=env, **options)

    return run


def test_the_model_of_ubuntu_allows_a_namespace_and_nothing_in_it(ubuntu):
    model = [sys.executable, restricted_host.__file__, "ubuntu", "unshare", "--user"]
    assert subprocess.run([*model, "true"]).returncode == 0
    assert subprocess.run([*model, "--map-root-user", "unshare", "--mount", "true"]).returncode == 1


def test_ubuntu_without_docker_is_refused_before_any_download(ubuntu, tmp_path):
    write_matrix(tmp_path, plain={"matrix": {"python": "3.11.10"}})
    assert SYSCTL in " ".join(ubuntu("build", status=3).stderr.split())
    written = {path.name for path in (tmp_path / "home").rglob("*") if path.is_file()}
    assert written == {"downloads.lock", ".orch-cache"}
    assert not (tmp_path / "containers").exists()
    assert SYSCTL in ubuntu("doctor", "--json", status=None).stdout


def test_ubuntu_builds_and_tests_with_docker_and_leaves_the_sif_untested(ubuntu, tiny, dockerd, tmp_path):
    write_matrix(tmp_path, tiny, app={"run": ["echo hi >/made"], "tests": {"made": "cat /made"}})
    for chosen in ("--engine=apptainer", "--builder=stock"):
        ubuntu("build", chosen, docker=dockerd, status=3)
    done = ubuntu("build", "--json", docker=dockerd)
    assert "so Docker builds the image" in done.stderr
    assert (done.results[0]["artifact"], done.results[0]["verdict"]) == ("orch/app:app", "cpu-tested")
    assert text_in(tmp_path / "images/app.sif", "made") == "hi\n"

    assert "is not tested here" in ubuntu("test", "app", docker=dockerd).stderr
    assert ubuntu("run", "app", "--", "cat", "/made", docker=dockerd).stdout == "hi\n"
    done = ubuntu("test", "images/app.sif", docker=dockerd, status=3)
    assert SYSCTL in " ".join(done.stderr.split())
    done = ubuntu("deploy", "app", "--to", tmp_path / "site", docker=dockerd)
    assert "has never been tested; its Docker image is cpu-tested" in " ".join(
        (done.stdout + done.stderr).split()
    )
    assert not list(tmp_path.glob("home/tools/*"))

    write_matrix(tmp_path, tiny, app={"run": ["echo hi >/made"], "tests": {"made": "cat /missing"}})
    ubuntu("build", docker=dockerd, status=1)
    done = ubuntu("deploy", "app", "--to", tmp_path / "site", docker=dockerd, status=1)
    assert "failed its tests" in done.stderr


@pytest.mark.parametrize("code", [524, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK])
def test_without_locks_files_are_written_and_a_lock_names_its_directory(code, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(files.fcntl, "flock", refuse)
        files.write(tmp_path / "file", "text")
        with (
            pytest.raises(HostError, match=f"{tmp_path} does not support locks"),
            files.locked(tmp_path / "lock"),
        ):
            pass
        with files.scratch(tmp_path) as directory:
            patch.undo()
            files.sweep(tmp_path)  # from a machine that has locks
            assert directory.exists()
    assert sorted(os.listdir(tmp_path)) == ["file", "lock"]


def test_without_locks_a_build_and_a_test_stop_at_once_and_an_image_still_runs(orch, tiny, tmp_path):
    write_matrix(tmp_path, tiny, app={"tests": {"t": "true"}})
    orch("build", "--no-test", cwd=tmp_path)
    without = restricted(524, orch)
    for words in (("build", "--force"), ("test", "app")):
        done = without(*words, cwd=tmp_path, status=3)
        said = " ".join((done.stdout + done.stderr).split())
        assert "does not support locks" in said
        assert "Orion" in said
    assert not list((tmp_path / "images").rglob("*test*.log"))
    assert without("run", "app", "--", "sh", "-c", "echo runs", cwd=tmp_path).stdout == "runs\n"
    assert "does not support locks" in without("doctor", "--json", status=None).stdout


def test_a_second_user_is_refused_and_cleans_only_their_own(orch, tiny, tmp_path):
    need_root("to give files to another user")
    write_matrix(tmp_path, tiny, app={"run": ["true"]})
    env, home = {"ORCH_HOME": tmp_path / "shared"}, tmp_path / "shared"
    orch("build", "--no-test", cwd=tmp_path, env=env)
    theirs, *mine = (home / "layers").glob("[!.]*")
    subprocess.run(["chown", "-R", "4242", theirs, home / "downloads.lock"], check=True)

    done = orch("build", "--no-cache", cwd=tmp_path, env=env, status=3)
    assert "belongs to another user (uid 4242)" in " ".join(done.stderr.split())
    assert set((home / "layers").glob("[!.]*")) == {theirs, *mine}
    statuses = {entry.path: entry.status for entry in clean.prune(Host({"ORCH_HOME": str(home)}), 0)}
    assert statuses == {theirs: "not-yours", **dict.fromkeys(mine, "removed")}
    assert list((home / "layers").glob("[!.]*")) == [theirs]


@pytest.mark.parametrize(
    ("banner", "unsquash"), [("apptainer version 1.3.6", True), ("singularity-ce version 4.1.3", False)]
)
def test_only_apptainer_is_told_to_unsquash(banner, unsquash, monkeypatch, tmp_path):
    (tmp_path / "singularity").write_text(f"#!/bin/sh\necho {banner}\n")
    (tmp_path / "singularity").chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "access", lambda *_: False)  # /dev/fuse is closed
    found = Apptainer.at(tmp_path / "singularity", Host({"ORCH_HOME": str(tmp_path)}))
    assert ("--unsquash" in found.exec_flags) == unsquash
