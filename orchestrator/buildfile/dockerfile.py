"""Finds the build arguments, bases and context files of a Dockerfile, including BuildKit's syntax."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.errors import InputError, Where
from orchestrator.model.build_file import BuildFile, Source
from orchestrator.model.findings import Finding

_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
_HEREDOC = re.compile(r"\d*<<(?P<indented>-?)\s*(?P<name>[^<]+)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*)|([^}]+))?\})")
_PIECE = re.compile(rf"""\\(?P<escaped>.)|'(?P<literal>[^']*)'|"|(?P<variable>{_VARIABLE.pattern})""")
# Docker sets these itself, or accepts them without an ARG.
_PREDEFINED = re.compile(
    r"(?i:(https?|ftp|no|all)_proxy)|(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)|BUILDKIT_\w+|SOURCE_DATE_EPOCH"
)
_UNKNOWN = "\0"  # stands for a value that only the builder knows, such as a variable of the base
_REFERENCE = re.compile(r"[\w\0]([\w\0.+-]|[:/@](?=[\w\0]))*")


def is_one(text: str) -> bool:
    return next((word for _, word, _ in _instructions(text) if word != "ARG"), "") == "FROM"


def argument_names(text: str) -> set[str]:
    lines = (rest for _, word, rest in _instructions(text) if word == "ARG")
    return {word.partition("=")[0] for rest in lines for word in _WORD.findall(rest)}


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield each instruction's line number, keyword and arguments, without the bodies of here-documents."""
    directive = re.match(r"(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(`)", text, re.I)
    escape, lines = directive[1] if directive else "\\", enumerate(text.split("\n"), 1)
    content = ((number, line.rstrip()) for number, line in lines if line.strip()[:1] not in ("", "#"))
    for number, line in content:
        while line.endswith(escape):
            line = line[:-1] + next(content, (0, " "))[1]
        keyword, rest = [*line.split(None, 1), "", ""][:2]
        if re.match(r"\s*(ONBUILD\s+)?(RUN|COPY|ADD)\s", line, re.I):
            for heredoc in filter(None, map(_HEREDOC.fullmatch, _words(rest))):
                _skip_body(heredoc, lines)
        yield number, keyword.upper(), rest


def _words(text: str) -> list[str]:
    """Split an instruction's arguments. A here-document's `<<` and its name are one word, even if apart."""
    words: list[str] = []
    for word in _WORD.findall(text):
        if words and re.fullmatch(r"\d*<<-?", words[-1]):
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _skip_body(heredoc: re.Match[str], lines: Iterator[tuple[int, str]]) -> None:
    name = re.sub(r"""["'\\]""", "", heredoc["name"])
    for _, line in lines:
        if name == (line.lstrip("\t") if heredoc["indented"] else line):
            return


def _expanded(word: str, values: Mapping[str, str]) -> str:
    """Remove a word's quotes and replace its variables."""

    def piece(found: re.Match[str]) -> str:
        if not (variable := _VARIABLE.fullmatch(found["variable"] or "")):
            return found["escaped"] or found["literal"] or ""
        plain, braced, operator, other, pattern = variable.groups()
        value = values.get(plain or braced, "" if operator else _UNKNOWN)
        if operator and not operator.endswith("?") and bool(value) == operator.endswith("+"):
            return _expanded(other, values)
        return _UNKNOWN if pattern else value

    return _PIECE.sub(piece, word)


def parse(path: Path, name: str, text: str, args: Mapping[str, str]) -> BuildFile:
    """Read the file at `path`, which messages call `name`."""
    before_from: dict[str, str] = {}
    values = before_from  # the arguments and variables that the current stage sees
    stages: dict[str, tuple[str, dict[str, str]]] = {}  # the base and the values of each named stage
    unset: dict[str, Where] = {}
    bases: list[str] = []
    sources: list[Source] = []
    for number, keyword, rest in _instructions(text):
        where, words = Where(name, number), _words(rest)
        if keyword == "ARG":
            for key, equals, default in (word.partition("=") for word in words):
                value = args.get(key, _expanded(default, values) if equals else before_from.get(key))
                if value is None and not _PREDEFINED.fullmatch(key):
                    value = values.get(key, "")
                    unset |= {} if value else {key: where}
                values[key] = _UNKNOWN if value is None else value
        elif keyword == "ENV" and words:
            pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
            values.update(
                {key: _expanded(value, values) for key, _, value in (p.partition("=") for p in pairs)}
            )
        elif keyword == "FROM":
            written, *alias = [word for word in words if not word.startswith("--")] or [""]
            base = _base(written, before_from, unset, where)
            base, inherited = stages.get(base.lower(), (base, {}))
            bases.append(base)
            values = dict(inherited)
            stages |= {word.lower(): (base, values) for word in alias[1:]}
        else:
            sources += (_source(_expanded(word, values), where) for word in _read_by(keyword, words))
    return BuildFile(
        kind="dockerfile",
        path=path,
        text=text,
        context=path.parent,
        args=args,
        bases=tuple(bases),
        sources=tuple(source for source in sources if not re.match(r"\w+:/|git@", source.pattern)),
        findings=tuple(
            Finding(
                level="warning",
                message=f"{where}: the build argument '{key}' has no value, so it is empty",
                fix=f"add 'args: {{{key}: VALUE}}' to the image; the value may be \"\"",
            )
            for key, where in unset.items()
            if not re.search(rf"\$\{{{re.escape(key)}:?[-+]", text)
        ),
    )


def _base(written: str, values: Mapping[str, str], unset: Mapping[str, Where], where: Where) -> str:
    base = _expanded(written, values)
    if _REFERENCE.fullmatch(base):
        return written if _UNKNOWN in base else base
    for key in (found[1] or found[2] for found in _VARIABLE.finditer(written)):
        if key in unset:
            fix = f"add 'args: {{{key}: VALUE}}' to the image, or a default to its ARG"
            raise InputError(f"the build argument '{key}' has no value", fix=fix, where=where)
    raise InputError(f"'{base}' cannot name a base image", fix="check this line and 'args'", where=where)


def _read_by(keyword: str, words: list[str]) -> list[str]:
    """Return the paths in the build context that an instruction reads."""
    count = next((index for index, word in enumerate(words) if not word.startswith("--")), len(words))
    flags, paths = words[:count], words[count:]
    if keyword == "RUN":
        texts = (
            flag.removeprefix("--mount=").replace('"', "") for flag in flags if flag.startswith("--mount=")
        )
        mounts = (dict(field.partition("=")[::2] for field in text.split(",")) for text in texts)
        binds = (mount for mount in mounts if mount.get("type", "bind") == "bind" and "from" not in mount)
        return [mount.get("source", mount.get("src", ".")) for mount in binds]
    if keyword not in ("COPY", "ADD") or any(flag.startswith("--from=") for flag in flags):
        return []
    with contextlib.suppress(ValueError, TypeError):
        paths = list(map(str, json.loads(" ".join(paths))))
    return [path for path in paths[:-1] if not _HEREDOC.fullmatch(path)]


def _source(path: str, where: Where) -> Source:
    """Docker reads every path from the top of the context, and lets a glob match nothing."""
    if _UNKNOWN in path and "://" not in path:
        return Source(".", where)
    pattern = posixpath.normpath(f"/{path.lstrip('/')}").lstrip("/") or "."
    return Source(pattern, where, required=not re.search(r"[*?\[]", pattern))
