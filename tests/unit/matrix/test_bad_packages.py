"""Oversized or deeply nested package files get an error with their place, and no traceback."""

import os

import pytest

from orchestrator.errors import InputError
from orchestrator.matrix import load
from tests.support.projects import write_matrix

PROJECT = '[project]\nname = "app"\n'
NESTED_MARKER = "a; " + "(" * 2000 + "os_name == 'a'" + ")" * 2000
CASES = {
    "long line": ("r.txt", "six\n" + "a" * 300_000, 2, "longer than"),
    "continued line": ("r.txt", "six\n" + "a\\\n" * 100_000, 2, "longer than"),
    "many lines": ("r.txt", "--pre\n" * 20_000, 10_001, "more than 10,000"),
    "long number": ("r.txt", "six==" + "1" * 5000, 1, "number"),
    "nested marker": ("r.txt", NESTED_MARKER, 1, "nested too deeply"),
    "nested marker in a project": (
        "pyproject.toml",
        f'{PROJECT}dependencies = ["{NESTED_MARKER}"]',
        3,
        "nested",
    ),
    "nested lists": ("pyproject.toml", PROJECT + "a = " + "[" * 5000 + "]" * 5000, 3, "nested too deeply"),
    "nested tables": ("pylock.toml", "\na = " + "{a = " * 5000 + "1" + "}" * 5000, 2, "nested too deeply"),
    "dotted key": ("pyproject.toml", PROJECT + "a." * 100_000 + "a = 1", 3, "nested too deeply"),
    "long integer": ("pyproject.toml", "a = " + "1" * 9000, 0, "number is too long"),
    "index of the wrong type": ("pyproject.toml", PROJECT + "[tool.uv]\nindex = [3]", 0, "wrong type"),
    "long conda package": ("e.txt", "a" * 300_000, 1, "longer than"),
    "many conda packages": ("e.txt", "zlib\n" * 20_000, 10_001, "more than 10,000"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_line(tmp_path, case):
    name, text, line, words = CASES[case]
    (tmp_path / name).write_text(text)
    write_matrix(tmp_path, a={"environment" if name == "e.txt" else "requirements": name})
    with pytest.raises(InputError, match=words) as caught:
        assert load(tmp_path / "matrix.yaml").variants
    assert caught.value.where == (str(tmp_path / name), line) and len(str(caught.value)) < 300


def test_hashes_do_not_count_towards_the_length(tmp_path):
    (tmp_path / "r.txt").write_text("six==1.0" + "".join(f" \\\n --hash=sha256:{n:064}" for n in range(500)))
    (variant,) = load(write_matrix(tmp_path, a={"requirements": "r.txt"}) / "matrix.yaml").variants
    assert len(variant.hashes["six==1.0"]) == 500


@pytest.mark.parametrize("name", ["r.txt", "pyproject.toml", "uv.lock"])
def test_a_named_pipe_is_refused(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(InputError, match="regular file"):
        assert load(write_matrix(tmp_path, a={"requirements": name}) / "matrix.yaml").variants
