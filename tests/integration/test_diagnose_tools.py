"""Tests the messages of the installed tools when a server fails, since a new release may reword them."""

import subprocess
import sys

import pytest
import uv

from orchestrator.diagnose import diagnose, is_unreachable
from tests.support.faulty_server import faulty_server
from tests.support.programs import need

WHEEL = "{url}/kit-1-py3-none-any.whl"
TOOLS = {
    "curl": ["curl", "-fsS", "--max-time", "2", WHEEL],
    "git": ["git", "-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=1", "clone", "{url}/kit.git"],
    "urllib": [sys.executable, "-c", f"import urllib.request as r; r.urlopen('{WHEEL}', timeout=2).read()"],
    "uv": [uv.find_uv_bin(), "pip", "compile", "--python", sys.executable, "--default-index", "{url}", "-"],
}
KINDS = {
    **dict.fromkeys(("reset", "close", "stall", "truncate", "refuse", "429", "503"), ("network-transient",)),
    "401": ("auth-refused",),
    "404": ("url-not-found", "package-not-found"),
}


def output_of(argv, directory):
    env = {"PATH": "/usr/bin:/bin", "HOME": directory, "UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "2"}
    done = subprocess.run(
        argv,
        cwd=directory,
        env=env | {"GIT_TERMINAL_PROMPT": "0"},
        input="kit",
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=60,
    )
    assert done.returncode
    return done.stdout.splitlines()


@pytest.mark.parametrize("fault", KINDS)
@pytest.mark.parametrize("tool", TOOLS)
def test_a_failed_download(tool, fault, tmp_path):
    program, *words = TOOLS[tool]
    with faulty_server(fault) as address:
        lines = output_of(
            [need(program), *(word.format(url=f"http://{address}") for word in words)], tmp_path
        )
    found = diagnose(lines)
    assert found and found.kind in KINDS[fault], lines
    assert found.retry == (found.kind == "network-transient")
    assert is_unreachable(lines) == (fault == "refuse")


@pytest.mark.parametrize("shell", [["sh", "-exc"], ["sh", "-ec"]])
def test_a_download_that_was_retried_does_not_explain_a_later_failure(shell, tmp_path):
    with faulty_server("503", failures=1) as address:
        script = f"{need('curl')} -f --no-progress-meter --retry 1 http://{address}/; false"
        lines = output_of([*shell, script], tmp_path)
    assert any("503" in line for line in lines)
    assert diagnose(lines) is None


def test_a_source_package_that_does_not_compile(tmp_path):
    need("gcc")
    source = tmp_path / "kit"
    source.mkdir()
    (source / "kit.c").write_text("int f(void) { return first; }\nint g(void) { return second; }\n")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        '[project]\nname = "kit"\nversion = "1"\n'
    )
    (source / "backend.py").write_text(
        "import subprocess\n"
        "def build_wheel(*arguments, **options):\n"
        "    subprocess.run(['gcc', '-c', 'kit.c'], check=True)\n"
    )
    install = [uv.find_uv_bin(), "pip", "install", "--offline", "--python", sys.executable]
    diagnosis = diagnose(output_of([*install, "--target", "out", "./kit"], tmp_path))
    assert diagnosis.kind == "compile-failed"
    assert diagnosis.line.startswith("kit.c:1:")
    assert "source of kit" in diagnosis.cause
