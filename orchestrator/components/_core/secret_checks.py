"""Warns about likely secrets in the places from which they would reach the rendered files or the image."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.host import files, sources
from orchestrator.model import secrets
from orchestrator.model.findings import Finding
from orchestrator.model.recipe import Copy
from orchestrator.model.variant import Variant

# These limits keep `orch check` fast on a large data directory.
_MAX_FILES = 2_000
_MAX_BYTES = 100_000
_MAX_NAMED = 5

_PRIVATE_KEY = re.compile(r"^-----BEGIN [A-Z ]*PRIVATE KEY-----$", re.M)
_ASSIGNMENT = re.compile(r"""([\w-]+)\s*=\s*["']?([^\s"';]+)""")
_IN_A_COMMAND = re.compile(r"""(?:\bBearer|--token|--password|PRIVATE-TOKEN:)[ =]["']?[^\s$"'-]\S{5}""")
_IN_A_NETRC = re.compile(r"\bpassword\s+\S")
_SETTINGS_FILE = re.compile(r"(.*\.)?env(\.(?!example|sample|template).*)?|\.pypirc|credentials")


def check(variant: Variant, own_files: Iterable[Path] = ()) -> Iterator[Finding]:
    """`own_files` are those that the user's definition file or Dockerfile copies."""

    def warning(key: str, message: str, fix: str) -> Finding:
        where = variant.where.get(key) or variant.where.get("")
        source = "anyone who can read an image can read everything in it"
        return Finding(level="warning", message=f"{where}: {message}", fix=fix, source=source)

    published = "seems to hold a secret, which would be in the rendered files and the image"
    for env in variant.env:
        if _has_token(env.value) or _is_secret_setting(env.name, env.value):
            fix = (
                f"remove it, and export {env.name} in the shell that runs orch"
                if re.fullmatch(r"(PIP|UV)_.*INDEX.*|\w+_proxy", env.name, re.I)
                else f"remove it, and export APPTAINERENV_{env.name} when you run the image"
            )
            yield warning("env", f"{env.name} {published}", fix)
    for env in variant.compile.env if variant.compile else ():
        if _has_token(env.value) or _is_secret_setting(env.name, env.value):
            message = f"{env.name} seems to hold a secret, which would be in the rendered files"
            yield warning("compile", message, "remove it, and put the login in ~/.netrc")
    for name, value in variant.labels.items():
        if _has_token(value):
            yield warning("labels", f"the label {name} {published}", "remove the secret from it")
    for name, value in variant.args.items():
        if _has_token(value) or _is_secret_setting(name, value):
            message = f"the build argument {name} seems to hold a secret, which the image would record"
            yield warning(
                f"args.{name}", message, "remove it, and download the private files before the build"
            )
    for number, command in enumerate(variant.run, 1):
        if _has_token(command) or _IN_A_COMMAND.search(command) or _assigns_secret(command):
            fix = 'put the login in ~/.netrc, which git and curl --netrc-file "$NETRC" read in a build'
            yield warning("run", f"command {number} under 'run' {published}", fix)
    steps = (*variant.copy, *(package.copy for package in variant.projects if package.install))
    copied = itertools.chain(own_files, *(_files(variant.root, step) for step in steps))
    suspects = (path for path in itertools.islice(copied, _MAX_FILES) if _is_suspect(path))
    for path in itertools.islice(suspects, _MAX_NAMED):
        name = os.path.relpath(path, variant.root)
        message = f"{name} seems to hold a secret, and would be copied into the image"
        how = "leave it out of %files" if variant.definition else "list it in .dockerignore"
        yield warning("copy", message, f"{how}, or write ${{NAME}} in place of the secret")
    for requirement in variant.pip:
        if "git+ssh://" in requirement:
            yield Finding(
                level="warning",
                message=f"{variant.written_at[requirement]}: a build has no SSH keys to fetch {requirement}",
                fix="write git+https://USER:${TOKEN}@HOST/PATH, and export TOKEN",
                source="orch passes only HTTP logins to a build",
            )


def _has_token(text: str) -> bool:
    """Return whether the text has a token, or a URL with a secret that is not a variable or a template."""
    return secrets.has_known_token(text) or any(
        not re.search(r"[$<{*]|%s|:pass(word)?$", secret) for secret in secrets.in_urls(text)
    )


def _is_secret_setting(name: str, value: str) -> bool:
    names_a_secret = secrets.SECRET_NAME.search(name) and not re.search("TOKENIZ|TOKENS", name, re.I)
    harmless = r"|[/~$.<].*|[\d.]+|true|false|yes|no|on|off|none"
    return bool(names_a_secret) and not re.fullmatch(harmless, value, re.I)


def _assigns_secret(text: str) -> bool:
    return any(_is_secret_setting(name, value) for name, value in _ASSIGNMENT.findall(text))


def _files(root: Path, step: Copy) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # A build reports what it cannot read.
        yield from sources.walk(root, step) if (root / step.source).is_dir() else [root / step.source]


def _is_suspect(path: Path) -> bool:
    small = os.path.isfile(path) and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES
    return small and _holds_secret(path, files.stamp(path))


@functools.lru_cache(maxsize=_MAX_FILES)
def _holds_secret(path: Path, stamp: str) -> bool:
    """Read a file once for all the variants that copy it. `stamp` changes when the file does."""
    text = files.text_or_nothing(path)
    return bool(
        _has_token(text)
        or ("PRIVATE KEY" in text and _PRIVATE_KEY.search(text))
        or (path.name == ".netrc" and _IN_A_NETRC.search(text))
        or (_SETTINGS_FILE.fullmatch(path.name) and _assigns_secret(text))
    )
