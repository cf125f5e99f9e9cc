"""Gathers Python and conda packages from the matrix, a requirements.txt and an environment.yml."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import Where, did_you_mean
from orchestrator.matrix import values
from orchestrator.model.recipe import BUILD_DIR, Copy
from orchestrator.parsing import textfile, yaml_nodes
from orchestrator.parsing.yaml_nodes import Node

MAX_FILES = 100  # that one image's requirements may name through -r and -c

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_WITH_VALUE = (
    "--index-url",
    "--extra-index-url",
    "--find-links",
    "--no-binary",
    "--only-binary",
    "--trusted-host",
)
_SWITCHES = ("--pre", "--no-index")
_NO_EFFECT = (
    "--prefer-binary",
    "--require-hashes",
    "--use-feature",
)  # uv and the lock make these unnecessary
# Anaconda's own channels have terms of use, and conda-forge has the same packages.
_LEFT_OUT_CHANNELS = ("defaults", "nodefaults", "anaconda", "conda-forge")


@dataclass
class Packages:
    pip: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    credentials: dict[str, str] = field(default_factory=dict)
    conda: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    # These are needed to install from git, or from a directory or wheel in the project.
    apt: list[str] = field(default_factory=list)
    copy: list[Copy] = field(default_factory=list)
    run: list[str] = field(default_factory=list)


def _overriding(inherited: list[str], own: list[str]) -> list[str]:
    if not inherited:
        return list(dict.fromkeys(own))
    from packaging.utils import canonicalize_name  # slow to import

    def name(spec: str) -> str:
        return canonicalize_name(re.split(r"[\s<>=!~@;\[]", spec)[0])

    replaced = set(map(name, own))
    return list(dict.fromkeys([spec for spec in inherited if name(spec) not in replaced] + own))


def _specs(items: Sequence[Node], what: str) -> list[Node]:
    """Return a list's package specifiers. YAML splits `[torch>=2.1,<3]` at the comma, so join the pieces."""
    joined: list[Node] = []
    for item in items:
        text = item.text(f"each item of {what}").strip()
        if joined and text.startswith(tuple("<>=!~")):
            joined[-1] = Node(f"{joined[-1].value},{text}", joined[-1].where)
        elif text:
            joined.append(Node(text, item.where))
    return joined


def _logical_lines(path: Path, named_at: Where) -> Iterator[Node]:
    pending, start = "", 1
    for number, line in enumerate([*textfile.read(path, named_at).split("\n"), ""], 1):
        start = start if pending else number
        pending += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1] + " "
        elif pending:
            yield Node(pending.strip(), Where(str(path), start))
            pending = ""


class PackageReader:
    """Collects one image's packages in `found`. It has a method for each image key that lists packages."""

    def __init__(self, project: Path) -> None:
        self.found = Packages()
        self._project = project
        self._files = 0

    @contextmanager
    def overriding(self) -> Iterator[None]:
        """Make the packages that are read in this block replace earlier ones of the same name."""
        found = self.found
        inherited_pip, inherited_conda = found.pip, found.conda
        found.pip, found.conda = [], []
        yield
        found.pip = _overriding(inherited_pip, found.pip)
        found.conda = _overriding(inherited_conda, found.conda)

    def pip(self, node: Node) -> None:
        self._pip_items(node, self._project)

    def conda(self, node: Node) -> None:
        self._conda_items(node.items("'conda'"))

    def requirements(self, node: Node) -> None:
        for name in node.texts("'requirements'"):
            self._requirements(self._project / name, node, self.found.pip)

    def environment(self, node: Node) -> None:
        path = self._project / node.text("'environment'")
        top = yaml_nodes.read(path, node.where)
        keys = top.table("an environment file")
        if "dependencies" not in keys:
            raise top.error("this environment file has no 'dependencies'", "list its packages under that key")
        if variables := keys.get("variables"):
            raise variables.error(
                "'variables' would not be set in the image", "move them to 'env:' in the matrix"
            )
        for item in keys["channels"].items("'channels'") if "channels" in keys else ():
            self._channel(item.text("a channel"), item)
        items = keys["dependencies"].items("'dependencies'")
        self._conda_items([item for item in items if not isinstance(item.value, dict)])
        for item in items:
            if isinstance(item.value, dict):
                for section in item.table("'dependencies'", ("pip",)).values():
                    self._pip_items(section, path.parent)

    def _channel(self, name: str, node: Node) -> None:
        if not re.fullmatch(r"\w[^\s@]*", name):
            raise node.error("this is not a channel", "write its name or its URL, with no password")
        if name not in (*_LEFT_OUT_CHANNELS, *self.found.channels):
            self.found.channels.append(name)

    def _conda_items(self, items: Sequence[Node]) -> None:
        for item in _specs(items, "'conda'"):
            channel, _, spec = item.text("").rpartition("::")
            if not re.fullmatch(r"\w[\w.+-]*([ =<>!~\[][\w .,*+|=<>!~\[\]'\"-]*)?", spec, re.ASCII):
                raise item.error(f"'{spec}' is not a conda package", "write NAME, NAME=1.2 or 'NAME>=1.2,<2'")
            if channel:
                self._channel(channel, item)
            self.found.conda.append(spec)

    def _pip_items(self, node: Node, directory: Path) -> None:
        for item in _specs(node.items("'pip'"), "'pip'"):
            self._line(item, directory, self.found.pip)

    def _requirements(self, path: Path, named_by: Node, into: list[str]) -> None:
        self._files += 1
        if self._files > MAX_FILES:
            message = f"the requirements files include each other more than {MAX_FILES} times"
            raise named_by.error(message, "check whether one includes itself")
        for line in _logical_lines(path, named_by.where):
            self._line(line, path.parent, into)

    def _line(self, node: Node, directory: Path, into: list[str]) -> None:
        # The lock records its own hashes, for the files that this platform installs.
        text = re.sub(r"\s+--hash[= ]\S+", "", node.text(""))
        text = re.sub(r"(https?://)([^/\s]+)@([^/\s:@]+)", self._take_credentials, text)
        if not text.isprintable() and not text.replace("\t", "").isprintable():
            raise node.error(
                "this requirement contains a line break or a control character", "write one on each line"
            )
        option = re.fullmatch(r"(--[\w-]+|-\w)[\s=]*(.*)", text)
        if option:
            self._option(_SHORT.get(option[1], option[1]), option[2].strip("\"'"), node, directory, into)
        else:
            self._requirement(text, node, directory, into.append)

    def _take_credentials(self, found: re.Match[str]) -> str:
        self.found.credentials[found[3]] = found[2]
        return found[1] + found[3]

    def _option(self, flag: str, value: str, node: Node, directory: Path, into: list[str]) -> None:
        if flag in ("--requirement", "--constraint"):
            self._requirements(
                directory / value, node, into if flag == "--requirement" else self.found.constraints
            )
        elif flag == "--editable":
            self._requirement(value, node, directory, into.append)
        elif flag in _WITH_VALUE[:3] and not value.startswith(("http://", "https://")):
            raise node.error(
                f"a build cannot reach {flag} {value}", "give a URL, or list a wheel by its path"
            )
        elif flag in (*_WITH_VALUE, *_SWITCHES):
            self.found.options.append(f"{flag}={value}" if flag in _WITH_VALUE else flag)
        elif flag not in _NO_EFFECT:
            known = (*_SHORT.values(), *_WITH_VALUE, *_SWITCHES)
            raise node.error(f"unknown option {flag} among the requirements", did_you_mean(flag, known))

    def _requirement(self, text: str, node: Node, directory: Path, add: Callable[[str], None]) -> None:
        from packaging.requirements import InvalidRequirement, Requirement

        if re.search(r"(^|@\s*)git\+", text):
            self.found.apt += ["git", "ca-certificates"]
        if re.search(r"(^|@\s*)file:", text):
            fix = "write NAME==VERSION ('pip list --format=freeze' does), or a path that starts with ./"
            raise node.error("this names a file on the machine where the list was made", fix)
        if re.match(r"(git\+)?(https?|ssh)://\S+$", text):
            address, _, egg = text.partition("#egg=")
            add(f"{egg} @ {address}" if re.fullmatch(r"[\w.-]+", egg) else text)
        elif text.startswith((".", "/")) or re.fullmatch(r"[^@]*\.(whl|tar\.gz)", text):
            self._local(text, node, directory)
        else:
            try:
                Requirement(text)
            except InvalidRequirement:
                fix = "write one package per item, as NAME, NAME==1.2 or NAME>=1.2"
                raise node.error(f"'{text}' is not a Python requirement", fix) from None
            add(text)

    def _local(self, text: str, node: Node, directory: Path) -> None:
        path, bracket, extras = text.partition("[")
        relative = os.path.relpath(directory / path, self._project)
        step = values.copy(relative, Node(f"/opt/src/{relative}", node.where), self._project)
        self.found.copy.append(step)
        self.found.run.append(shlex.join([f"{BUILD_DIR}/pip-install", step.destination + bracket + extras]))
