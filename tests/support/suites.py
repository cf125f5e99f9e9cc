"""Runs the smoke suites by themselves, in a virtual environment."""

import re
import subprocess
import sys

from uv import find_uv_bin

from orchestrator.host import passthrough
from orchestrator.smoke import SUITES


def environment(directory, host, *packages, python=sys.executable):
    env = {**passthrough.client_environment(host), "UV_CACHE_DIR": str(host.home / "test-wheels")}
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", python, directory], env=env, check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", directory, *packages], env=env, check=True)
    return directory / "bin/python"


def run(python, *words, status, before="", **env):
    """Each check's line, by its name. `before` is Python text to run first."""
    start = f"import sys; sys.path.insert(0, {str(SUITES)!r})\n{before}\nimport run; sys.exit(run.main())"
    argv = [python, "-B", *(("-c", start) if before else (SUITES / "run.py",)), *words]
    ended = subprocess.run(argv, env={"PATH": "/usr/bin:/bin", **env}, capture_output=True, text=True)
    assert ended.returncode == status, ended.stdout + ended.stderr
    return {
        found[1]: found[0]
        for found in re.finditer(r"^(?:passed|failed|skipped) +(\S+).*", ended.stdout, re.M)
    }


def having(lines, status):
    return {name for name, line in lines.items() if line.startswith(status)}
