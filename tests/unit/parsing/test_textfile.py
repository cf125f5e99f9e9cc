"""Users' files give the same text in every encoding and with any line ends."""

import codecs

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
    "cp1252": (b"",),
}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_text_is_the_same(tmp_path, encoding, end):
    for mark in ENCODINGS[encoding]:
        for text in TEXTS:
            (tmp_path / "file").write_bytes(mark + text.replace("\n", end).encode(encoding))
            assert textfile.read(tmp_path / "file") == text


def test_bytes_that_no_supported_encoding_has_are_refused_with_their_line(tmp_path):
    (tmp_path / "file").write_bytes(b"six\n\x81\x8d\n")
    with pytest.raises(InputError, match="file:2: this is not text") as raised:
        textfile.read(tmp_path / "file")
    assert "UTF-8" in raised.value.fix
