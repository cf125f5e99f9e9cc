"""What users have stored opens whole. The files in tests/data/formats stay as they are in every release."""

import json
import shutil

import pytest

from orchestrator import lock, matrix
from orchestrator.errors import InputError
from orchestrator.images import store
from orchestrator.lock import lockfile
from tests.support.projects import REPOSITORY

STORED = REPOSITORY / "tests/data/formats/1"


def test_a_matrix_file():
    (_, variant) = matrix.load(STORED / "matrix.yaml").variants
    assert variant.id == "my-model-jax0.4.35-python3.11.10-rocm6.1.3-seed_7"
    assert (variant.pip, variant.gpus, variant.env[0].value) == (("einops==0.8.0",), ("gfx90a",), "7")


def test_a_lock(tmp_path):
    lockfile.write(tmp_path / "lock.json", lock.read(STORED / "lock.json"))
    assert json.loads((tmp_path / "lock.json").read_text()) == json.loads((STORED / "lock.json").read_text())


def test_a_record():
    artifact = store.read(STORED / "record.json")
    assert artifact.verdict == "cpu-tested"
    assert json.loads(store.to_json(artifact)) == json.loads((STORED / "record.json").read_text())


@pytest.mark.parametrize(("name", "read"), [("lock.json", lock.read), ("record.json", store.read)])
def test_a_file_from_a_newer_orch_is_refused(name, read, tmp_path):
    path = shutil.copy(STORED / name, tmp_path / name)
    path.write_text(path.read_text().replace('"format": 1', '"format": 1000'))
    with pytest.raises(InputError, match="newer orch"):
        read(path)
