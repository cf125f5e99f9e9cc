"""Tests reading the SIF wrapper, intact or damaged."""

import os

import pytest

from orchestrator.errors import InputError
from orchestrator.images.sif import container
from tests.support.layers import make, pack, write


@pytest.fixture
def sif(tmp_path):
    write(pack(make(tmp_path / "layer")), tmp_path / "image.sif", definition="Bootstrap: mine\n")
    return tmp_path / "image.sif"


def test_objects_are_where_the_descriptors_say(sif):
    found, data = container.read(sif), sif.read_bytes()
    assert data[found.primary.offset :].startswith(b"hsqs")
    assert found.primary.offset + found.primary.size == len(data)
    definition = found.objects[0]
    assert (definition.kind, data[definition.offset :][: definition.size]) == (
        "definition",
        b"Bootstrap: mine\n",
    )


@pytest.mark.parametrize("length", [50, 128, 5000, 32200, -1])
def test_a_truncated_file_is_refused(length, sif):
    sif.write_bytes(sif.read_bytes()[:length])
    with pytest.raises(InputError, match=r"image\.sif: this SIF is truncated"):
        container.read(sif)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda path: path.touch(), "not a SIF"),
        (lambda path: path.write_text("Bootstrap: docker\n" * 99), "not a SIF"),
        (os.mkfifo, "not a SIF"),
        (os.mkdir, "Is a directory"),
        (lambda path: None, "No such file"),
    ],
)
def test_other_things_are_refused(create, message, tmp_path):
    create(tmp_path / "x.sif")
    with pytest.raises(InputError, match=message):
        container.read(tmp_path / "x.sif")


def test_a_damaged_header_gives_no_other_error(sif):
    refused = 0
    with sif.open("r+b", buffering=0) as stream:
        for at in (*range(128), *range(4096, 4096 + 3 * 585)):
            byte = os.pread(stream.fileno(), 1, at)
            os.pwrite(stream.fileno(), b"\xff", at)
            try:
                container.read(sif)
            except InputError:
                refused += 1
            os.pwrite(stream.fileno(), byte, at)
    assert refused > 50
