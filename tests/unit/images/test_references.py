"""Tests registry references and the choice of credentials."""

import base64
import json

import pytest

from orchestrator.deliver.deploy.remote import Target, parse_target
from orchestrator.errors import InputError
from orchestrator.host.machine import Host
from orchestrator.images.reference import parse_reference
from orchestrator.images.registry.credentials import Login, find_login

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("oras://example.org/a/b:1.0", "oras://example.org/a/b:1.0"),
        ("oras://localhost:5000/a/", "oras://localhost:5000/a:latest"),
        ("oras://[::1]:5000/a", "oras://[::1]:5000/a:latest"),
        ("docker://debian:13", "docker://docker.io/library/debian:13"),
        ("oras://registry-1.docker.io/me/a", "oras://docker.io/me/a:latest"),
        (f"docker://me/a:1@{DIGEST}", f"docker://docker.io/me/a@{DIGEST}"),
    ],
)
def test_references(text, full):
    assert str(parse_reference(text)) == full


@pytest.mark.parametrize(
    "text",
    ["oras://", "https://example.org/a", "oras://example.org/A", "oras://example.org/../a", "a b", "a:-1"],
)
def test_bad_references(text):
    with pytest.raises(InputError):
        parse_reference(text)


@pytest.mark.parametrize("text", ["oras://me:hunter22@example.org/a", "me:hunter22@example.org"])
def test_a_password_in_a_reference_is_refused_and_not_repeated(text):
    with pytest.raises(InputError) as caught:
        parse_reference(text)
    assert "hunter22" not in caught.value.message + caught.value.fix


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("/srv/my images", Target("", "/srv/my images")),
        ("me@example.org:/srv", Target("me@example.org", "/srv")),
        ("cluster:~/images", Target("cluster", "./images")),
        ("me@[::1]:images", Target("me@::1", "images")),
    ],
)
def test_targets(text, target):
    assert parse_target(text) == target


@pytest.mark.parametrize(
    "text", ["", "host:", ":/a", "-v:/a", "/a:b", "h:/a,b", "h:/a\nb", "h:$WORK/a", "ssh://h/a"]
)
def test_bad_targets(text):
    with pytest.raises(InputError):
        parse_target(text)


def store(path, server, user):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"auths": {server: {"auth": base64.b64encode(f"{user}:a:b".encode()).decode()}}})
    )


def test_a_login_comes_from_the_first_file_that_has_this_registry(tmp_path):
    environ = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path / "run")}
    store(tmp_path / ".apptainer/docker-config.json", "example.org", "apptainer")
    store(tmp_path / ".docker/config.json", "https://index.docker.io/v1/", "docker")
    store(tmp_path / "run/containers/auth.json", "example.net", "podman")
    for registry, user in (("example.org", "apptainer"), ("docker.io", "docker"), ("example.net", "podman")):
        assert find_login(registry, Host(environ)) == Login(user, "a:b")
    assert find_login("example.com", Host(environ)) is None
    given = {"APPTAINER_DOCKER_USERNAME": "ci", "APPTAINER_DOCKER_PASSWORD": "hunter22"}
    login = find_login("example.org", Host(environ | given))
    assert login == Login("ci", "hunter22") and "hunter22" not in repr(login)


def test_a_credential_helper_is_asked(tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-mine"
    helper.write_text(
        """#!/bin/sh\nread -r server; echo '{"Username": "me", "Secret": "for '"$server"'"}'\n"""
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "config.json").write_text('{"credHelpers": {"example.org": "mine"}}')
    host = Host({"HOME": str(tmp_path), "DOCKER_CONFIG": str(tmp_path)})
    assert find_login("example.org", host) == Login("me", "for example.org")


def test_a_damaged_credential_file_is_named_and_not_quoted(tmp_path):
    (tmp_path / "auth.json").write_text('{"auths": {"example.org": {"auth": "hunter22')
    with pytest.raises(InputError) as caught:
        find_login(
            "example.org", Host({"HOME": str(tmp_path), "REGISTRY_AUTH_FILE": f"{tmp_path}/auth.json"})
        )
    assert "auth.json" in str(caught.value) and "hunter22" not in str(caught.value)
