"""Splits a log of any size into small blocks of complete lines, in UTF-8 and without colour codes."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from orchestrator.errors import InputError
from orchestrator.parsing.textfile import encoding_of

BLOCK_BYTES = 1 << 16
_OVERLAP_BYTES = 1 << 10  # longer than any pattern, so splitting a very long line hides no match
_TERMINAL_CODES = re.compile(rb"\x1b(?:\[[0-9;:?]{0,64}[@-~]|\(B)")
_COMPRESSED = {b"\x1f\x8b\x08": "zcat", b"\xfd7zXZ\0": "xzcat", b"\x28\xb5\x2f\xfd": "zstdcat"}


class Block(NamedTuple):
    offset: int  # the number of blocks before it
    first_line: int
    text: bytes


def from_lines(lines: Iterable[str]) -> Iterator[Block]:
    return _blocks(line.removesuffix("\n").encode(errors="replace") + b"\n" for line in lines)


def from_stream(stream: BinaryIO) -> Iterator[Block]:
    start = stream.read(BLOCK_BYTES)
    for magic, program in _COMPRESSED.items():
        if start.startswith(magic):
            raise InputError("the log is compressed", fix=f"run: {program} LOG | orch explain -")
    chunks = itertools.chain([start], iter(functools.partial(stream.read, BLOCK_BYTES), b""))
    # A log that was truncated while open starts with zero bytes, which would look like UTF-32.
    encoding = "utf-8" if start.startswith(bytes(4)) else encoding_of(start)
    if encoding == "utf-8":
        return _blocks(chunks)
    return _blocks(text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))


def _blocks(chunks: Iterable[bytes]) -> Iterator[Block]:
    line = 1
    for offset, text in enumerate(_cut(chunks)):
        yield Block(offset, line, _plain(text))
        line += text.count(b"\n")


def _plain(text: bytes) -> bytes:
    """Remove colour codes, and replace the no-break spaces that appear in a log pasted from a ticket."""
    text = _TERMINAL_CODES.sub(b"", text) if b"\x1b" in text else text
    return text.replace(b"\xc2\xa0", b" ") if b"\xa0" in text else text


def _cut(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) > BLOCK_BYTES:
            end = pending.rfind(b"\n", 0, BLOCK_BYTES) + 1
            yield bytes(pending[: end or BLOCK_BYTES])
            del pending[: end or BLOCK_BYTES - _OVERLAP_BYTES]
    yield bytes(pending)
