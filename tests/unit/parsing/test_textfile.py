"""Users' files give the same text in every encoding and with any line ends."""

import codecs
import os

import pytest

from orchestrator.errors import InputError
from orchestrator.parsing import textfile

# Statistical detectors take the short ones for another code page, or for UTF-16.
TEXTS = (
    "",
    "six",
    "ab",
    "é!",
    "ñu",
    "a: €5",
    "# José\nsix\n",
    "six # “x” ñ\n",
    "by: Müller, Ångström, 5 µm\n",
)
ENCODINGS = {
    "utf-8": (b"", codecs.BOM_UTF8),
    "utf-16-le": (b"", codecs.BOM_UTF16_LE),
    "utf-16-be": (b"", codecs.BOM_UTF16_BE),
    "utf-32-le": (codecs.BOM_UTF32_LE,),
    "utf-32-be": (codecs.BOM_UTF32_BE,),
}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_text_is_the_same(tmp_path, encoding, end):
    for mark in ENCODINGS[encoding]:
        for text in TEXTS:
            (tmp_path / "file").write_bytes(mark + text.replace("\n", end).encode(encoding))
            assert textfile.read(tmp_path / "file") == text


@pytest.mark.parametrize(
    "data",
    [
        "A: ü\n".encode() + "# José\n".encode("cp1252"),
        codecs.BOM_UTF8 + b"six\r\n\x81\r\n",
        b"six\r\xe9\r",
        "\u0a0a\n".encode("utf-16") + b"\x00\xdc",
    ],
)
def test_a_file_that_is_not_unicode_is_refused_with_its_line(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=r"file:2: the byte 0x.. in this line is not valid UTF-") as raised:
        textfile.read(tmp_path / "file")
    assert "save the file as UTF-8" in raised.value.fix


def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "file")
    with pytest.raises(InputError, match="not a regular file"):
        textfile.read(tmp_path / "file")
