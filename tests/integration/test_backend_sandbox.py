"""Checks what a build backend can see while orch locks. It reports that as its package's dependencies."""

import ctypes
import json
import subprocess
import sys
import tarfile

import pytest

from tests.support.private_index import BACKEND, private_server, publish, write_wheel
from tests.support.programs import need
from tests.support.projects import write_matrix
from tests.support.python_projects import write_files
from tests.support.upstreams import served

TOKEN = "made-up-token"
SIGHTS = ("variable", "early", "home", "absolute", "project", "cache", "parent", "written", "given")
LOOKING = """
import glob, os

def read(pattern):
    text = ""
    for path in glob.glob(pattern, recursive=True, include_hidden=True):
        try:
            text += open(path, errors="replace").read()
        except OSError:
            pass
    return text

def can_write(path):
    try:
        open(path, "a").close()
    except OSError:
        return False
    return True

def seen():
    import early, subprocess
    subprocess.run("site-config", check=True)
    places = {
        "variable": str(os.environ),
        "early": early.VARIABLES,
        "home": read(os.path.expanduser("~/*")),
        "absolute": read("TOP/user/*"),
        "project": read("TOP/project/.env"),
        "cache": read("CACHE/tmp/*/netrc"),
        "parent": read(f"/proc/{os.getppid()}/environ"),
    }
    names = [name for name, text in places.items() if "made-up-" + "token" in text]
    return names + ["written"] * can_write("TOP/user/notes") + ["given"] * ("FROM_THE_MATRIX" in os.environ)
"""
SETTINGS = """
[project]
name = "curious"
version = "1.0"
dynamic = ["dependencies"]
[build-system]
requires = ["early"]
build-backend = "backend"
backend-path = ["."]
"""
# Hosts that forbid user namespaces, as Ubuntu 24.04 does, and that may also lack Landlock.
RESTRICTED = """
import ctypes, os, struct, sys
open("/proc/sys/user/max_user_namespaces", "w").write("0")
if sys.argv[1] == "neither":
    program = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.parametrize("sandbox", ["namespace", "landlock", "neither"])
def test_a_backend_sees_nothing_of_the_users(sandbox, orch, host, base, tmp_path):
    index, project = tmp_path / "served/closed", tmp_path / "project"
    for name in SIGHTS:
        publish(index, name)
    early = {"early.py": "import os\nVARIABLES = str(os.environ)\n", "early.pth": "import early\n"}
    write_wheel(index / "files", "early", more=early)
    (index / "simple/early/index.html").write_text('<a href="../../files/early-1.0-py3-none-any.whl">x</a>')
    looking = LOOKING.replace("TOP", str(tmp_path)).replace("CACHE", str(host.home))
    backend = looking + BACKEND.replace('project.get("dependencies", ())', "seen()")
    source = write_files(
        tmp_path / "curious-1.0", {"pyproject.toml": SETTINGS, "backend.py": backend, "curious.py": ""}
    )
    (index / "simple/curious").mkdir()
    with tarfile.open(index / "simple/curious/curious-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    write_files(tmp_path, {"user/notes": TOKEN, "project/.env": TOKEN})
    write_files(tmp_path, {"module/bin/site-config": "#!/bin/sh\n"})
    (tmp_path / "module/bin/site-config").chmod(0o755)

    with private_server(tmp_path / "served", closed=TOKEN) as address:
        pip = [f"--index-url http://me:${{INDEX_TOKEN}}@{address}/closed/simple", "curious"]
        keys = {
            "matrix": {"python": "3.11.10"},
            "base": str(base),
            "pip": pip,
            "env": {"FROM_THE_MATRIX": "1"},
        }
        write_matrix(project, x=keys)
        argv = orch.argv("lock")
        if sandbox != "namespace":
            argv = [need("unshare"), "-Ur", sys.executable, "-c", RESTRICTED, sandbox, *argv]
        env = {**orch.environ, "HOME": str(tmp_path / "user"), "INDEX_TOKEN": TOKEN}
        env["PATH"] += f":{tmp_path}/module/bin"
        done = subprocess.run(argv, cwd=project, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (lock,) = project.glob("containers/*/lock.json")
    seen = {package["name"] for package in json.loads(lock.read_text())["stages"]["image"]["python"]}
    seen -= {"curious"}

    if sandbox == "neither" or (sandbox == "landlock" and not has_landlock()):
        assert seen == {"given", "absolute", "project", "cache", "parent", "written"}
        assert "outside a sandbox" in done.stderr
    else:
        assert seen == {"given"} and "outside a sandbox" not in done.stderr


def has_landlock():
    return ctypes.CDLL(None).syscall(444, None, 0, 1) > 0


def test_a_token_in_a_url_is_not_left_in_the_cache(orch, host, base, tmp_path, unique):
    publish(tmp_path / f"served/t/{unique}", "private")
    with served(tmp_path / "served") as url:
        pip = [f"--index-url {url}/t/${{TOKEN}}/simple", "private"]
        write_matrix(tmp_path, x={"matrix": {"python": "3.11.10"}, "base": str(base), "pip": pip})
        orch("lock", cwd=tmp_path, env={"TOKEN": unique})
    listings = (path for path in host.downloads.glob("uv/[sw]*-v*/index/*/private*") if path.is_file())
    assert not [path for path in listings if unique.encode() in path.read_bytes()]
