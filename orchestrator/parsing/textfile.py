"""Reads the text files that users write, whichever editor or system saved them."""

from __future__ import annotations

import json
import os
import re
import stat
from pathlib import Path

from orchestrator.errors import InputError, Where

MAX_BYTES = 2 * 1024 * 1024


def encoding_of(start: bytes) -> str:
    """Return the Unicode encoding of a file, with or without a byte order mark, from its first bytes."""
    return json.detect_encoding(start)


def fence_error(text: str, name: str) -> InputError | None:
    """Return the error for a file that does not parse because it was pasted with its Markdown fence."""
    if not (fence := re.search(r"^```", text, re.M)):
        return None
    where = Where(name, text.count("\n", 0, fence.start()) + 1)
    return InputError("this line is a Markdown code fence", fix="remove the ``` lines", where=where)


def read(path: Path, named_at: Where | None = None) -> str:
    """Return the file's text, with Unix line ends. `named_at` is the line that refers to the file."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                raise InputError(f"{path} is not a regular file", fix="save it as a file", where=named_at)
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}", fix="check the path", where=named_at
        ) from None
    if len(data) > MAX_BYTES:
        message = f"the file is larger than the limit of {MAX_BYTES >> 20} MiB"
        raise InputError(message, fix="check that it is the right file, or split it", where=Where(str(path)))
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, errors="replace")
        where = Where(str(path), len(re.findall(r"\r\n?|\n", before)) + 1)
        byte = error.object[error.start]
        message = f"the byte 0x{byte:02x} in this line is not valid {error.encoding.upper()}"
        fix = "save the file as UTF-8; if it is UTF-8 already, retype that character"
        raise InputError(message, fix=fix, where=where) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
