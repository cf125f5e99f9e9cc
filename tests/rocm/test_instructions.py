"""Checks the emulator's instructions against the CPU."""

import json
import signal
import tomllib
from pathlib import Path

import pytest

from tests.rocm import emulated, installation
from tests.support.projects import REPOSITORY

pytestmark = pytest.mark.rocm

ORACLE = Path(__file__).with_name("oracle")
EXPRESSIONS = {
    (mnemonic, kind): expression
    for kind, table in tomllib.loads((ORACLE / "expressions.toml").read_text()).items()
    for mnemonic, expression in table.items()
}


@pytest.fixture(scope="module")
def oracle(apptainer, built, host):
    """A function that runs one of the scripts in oracle/ on the emulator."""

    def run(script, *arguments):
        argv = ["python", f"/oracle/{script}", *arguments]
        rocm, image = installation.cached("6", host), built("jax-rocm", "6.4.2")
        return emulated.run(apptainer, rocm, image, argv, host=host, binds=[f"{ORACLE}:/oracle:ro"])

    return run


@pytest.fixture(scope="module")
def compare(oracle):
    return lambda cases: oracle("compare.py", json.dumps(cases))


@pytest.fixture(scope="module")
def reports(compare):
    done = compare([(kind, text, name.startswith("s_")) for (name, kind), text in EXPRESSIONS.items()])
    assert done.returncode == 0, done.stderr
    return dict(zip(EXPRESSIONS, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize(("mnemonic", "kind"), EXPRESSIONS)
def test_an_instruction_agrees_with_the_cpu(reports, mnemonic, kind):
    report = reports[mnemonic, kind]
    assert mnemonic in report["instructions"], "clang no longer uses it for this expression"
    assert report["differences"] == []


def test_rocblas_multiplies_matrices_of_every_type_exactly(oracle):
    kinds = ("int8", "bfloat16", "float16", "float32", "float64", "complex64", "complex128")
    done = oracle("products.py", *kinds)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == dict.fromkeys(kinds, 0)


def test_a_disagreement_is_reported(compare):
    done = compare([("u32", "GPU_OR_CPU(a + b, a - b)", False)])
    assert done.returncode == 0, done.stderr
    (report,) = json.loads(done.stdout)
    assert report["differences"]


def test_an_unknown_instruction_aborts_and_names_the_file_to_extend(compare):
    done = compare([("u32", "GPU_OR_CPU(__builtin_amdgcn_lerp(a, b, c), a)", False)])
    source = "tests/rocm/emulator/gfx90a/instructions/vop3.cpp"
    assert done.returncode == 128 + signal.SIGABRT
    assert "unsupported instruction: v_lerp_u8" in done.stderr
    assert f"add it to {source}" in done.stderr
    assert (REPOSITORY / source).is_file()
