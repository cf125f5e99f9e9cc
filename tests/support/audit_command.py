"""Installs real wheels, and runs `orch audit` on them."""

import subprocess
import sys

from uv import find_uv_bin


def install(host, python, site, *requirements):
    into = ["--no-deps", "--python", sys.executable, "--python-version", python, "--target", site]
    cache = ["--cache-dir", host.home / "uv-of-tests"]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", *into, *cache, *requirements], check=True)


def errors(orch, *words, **options):
    done = orch("audit", *words, "--json", status=None, **options)
    (result,) = done.results
    found = [f"{each['message']} | {each['fix']}" for each in result["findings"] if each["level"] == "error"]
    assert (done.returncode, result["status"] == "error") == (bool(found), bool(found))
    return found
