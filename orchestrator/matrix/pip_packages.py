"""Reads Python requirements from the matrix, from requirements files, and from projects and their locks."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import InputError, Where
from orchestrator.matrix import local_packages, other_tools, pip_options, resolver_settings, url_secrets
from orchestrator.matrix.package_list import Packages, check_size, package_name, specs
from orchestrator.model import secrets
from orchestrator.model.cutoff import Cutoff
from orchestrator.model.findings import Finding
from orchestrator.model.indexes import FLAT, MATCHING, values_of
from orchestrator.model.recipe import Copy, LocalPackage
from orchestrator.parsing import textfile
from orchestrator.parsing.yaml_nodes import Node

if TYPE_CHECKING:
    from orchestrator.matrix.pyproject import Pyproject

MAX_FILES = 100  # that one image's requirements may name through -r and -c
MAX_LINES = 10_000  # in all of them

_GIT = ("git", "ca-certificates")
_URL = re.compile(r"(git\+)?((https?|ssh)://|\$\{)\S*")
_PATH = re.compile(r"[./~].*|[^@;]*?(/.*|\.(whl|tar\.gz|tgz|zip)(\[.*\])?\s*(;.*)?)")


def _logical_lines(path: Path, named_at: Where) -> Iterator[Node]:
    parts: list[str] = []
    for number, line in enumerate([*textfile.read(path, named_at).split("\n"), ""], 1):
        text = re.sub(r"(^|\s)#.*", "", line).rstrip()
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield Node(joined, Where(str(path), number - len(parts) + 1))
            parts = []


def _with_extras(text: str) -> tuple[str, tuple[str, ...]]:
    found = re.fullmatch(r"(.*)\[([\w\s,.-]*)\]", text)
    return (found[1].strip(), tuple(found[2].replace(",", " ").split())) if found else (text, ())


class PipReader:
    """Adds Python requirements to `found`. Call `finish` after the last of them."""

    def __init__(self, project: Path, found: Packages) -> None:
        self.found = found
        self._project = project
        self._files = 0
        self._line_count = 0
        self._unread: list[tuple[LocalPackage, Node]] = []
        self._configured: set[Path] = set()  # the directories whose settings for uv have been read

    def files(self, node: Node) -> None:
        for name in node.texts("'requirements'"):
            self._file(name, self._project, node, self.found.pip)

    def items(self, node: Node, directory: Path) -> None:
        self._lines(specs(node.items("'pip'"), "'pip'"), directory, self.found.pip)

    def finish(self) -> None:
        """Add the dependencies of the local packages. They neither replace other pins nor are replaced."""
        found = self.found
        linked = {package_name(text) for text in found.pip if "@" in text}
        needed: list[str] = []
        while self._unread:
            self._read_local(*self._unread.pop(0), needed)
            # Where a local package is named like one from an index, the local one is meant.
            local = {package.name: package for package in found.projects.values() if package.install}
            for texts in (found.pip, needed):
                for text in [text for text in texts if package_name(text) in local]:
                    texts.remove(text)
                    extras = _with_extras(re.split(r"[<>=!~;@(]", text)[0].strip())[1]
                    package = replace(local[package_name(text)], extras=extras)
                    self._unread.append((package, Node(text, found.written_at[text])))
        # An exported lock has the commit of a dependency for which the project names a branch.
        needed = [text for text in needed if not ("@" in text and package_name(text) in linked)]
        found.pip = list(dict.fromkeys((*found.pip, *needed)))
        if (
            (found.pip or found.projects)
            and self._project.resolve() not in self._configured
            and self._may_have_settings()
        ):
            self._settings_beside_the_matrix()
        found.findings = list(dict.fromkeys(found.findings))

    def _may_have_settings(self) -> bool:
        places = (self._project, *self._project.resolve().parents)
        return any(os.path.isfile(place / name) for place in places for name in ("uv.toml", "pyproject.toml"))

    def _settings_beside_the_matrix(self) -> None:
        """Apply a uv.toml, as `uv pip install` would. The indexes of an unused project are reported."""
        from orchestrator.matrix.uv_settings import UvSettings  # slow to import

        where = Where(str(self._project))
        try:
            settings = UvSettings.in_directory(self._project, where)
            if settings and settings.file.path.name != "uv.toml":
                if settings.file.path.parent.resolve() not in self._configured:
                    self.found.findings += settings.unapplied_indexes()
                return
        except InputError as error:
            if error.where and error.where.file.endswith("pyproject.toml"):
                return
            raise
        self._uv_settings(self._project, where)

    def _uv_settings(self, directory: Path, named_at: Where, besides: Collection[str] = ()) -> None:
        from orchestrator.matrix.uv_settings import UvSettings  # slow to import

        settings = UvSettings.in_directory(directory, named_at)
        if not settings or (directory := settings.file.path.parent).resolve() in self._configured:
            return
        self._configured.add(directory.resolve())
        self._options(settings.options(), directory)
        self._add_cutoff(settings.cutoff(), settings.file.line_of("exclude-newer"))
        self.found.build_constraints += settings.build_constraints()
        self.found.findings += settings.ignored(besides)
        for server, login in secrets.logins("\n".join(settings.logins())):
            if os.path.expandvars(self.found.credentials.setdefault(server, login)) != os.path.expandvars(
                login
            ):
                raise InputError(
                    f"two indexes on {server} have different logins in uv's variables",
                    fix="write each login in its index's URL, as https://USER:${TOKEN}@HOST/PATH",
                    where=settings.file.line_of("index"),
                )

    def _add_cutoff(self, cutoff: Cutoff, where: Where) -> None:
        earlier = self.found.exclude_newer
        if cutoff.limit:
            first = self.found.written_at.setdefault("exclude-newer", where)
            if earlier.limit not in ("", cutoff.limit):
                fix = f"give the image one date with 'as_of'; {first} has another"
                self.found.findings.append(resolver_settings.ignored("this setting", "", where, fix))
        self.found.exclude_newer = Cutoff(
            earlier.limit or cutoff.limit, {**cutoff.packages, **earlier.packages}
        )

    def _options(self, options: Iterable[pip_options.Option], directory: Path) -> None:
        for flag, value, where in options:
            if flag == "--index":
                self._add_option(f"{flag}={self._index(Node(value, where), directory)}")
            elif flag in ("--index-url", "--index-strategy") and (
                earlier := values_of(flag, self.found.options)
            ):
                if url_secrets.extract(value, self.found) != earlier[-1]:
                    fix = f"remove one of the two; an earlier file has {flag} {earlier[-1]}"
                    self.found.findings.append(resolver_settings.ignored("this setting", "", where, fix))
            elif flag == "--index-strategy":
                self._add_option(f"{flag}={value}")
            else:
                self._line(Node(f"{flag} {value}", where), directory, [])

    def _index(self, node: Node, directory: Path) -> str:
        """Return an index's URL for the recipe: without its secrets, or as a directory of the image."""
        check_size(node)
        url = node.text("").removeprefix(FLAT)
        kind = FLAT if url != node.value else ""
        if _URL.fullmatch(url) and url.isprintable():
            return kind + url_secrets.extract(url, self.found)
        if not kind:
            raise node.error(f"a build cannot reach the index {url}", "give a URL, or use a flat index")
        self.found.wheel_directories.append(step := self._copy_of(url, directory, node))
        return kind + step.destination

    def _lines(self, lines: Iterable[Node], directory: Path, into: list[str]) -> None:
        for line in lines:
            self._line(line, directory, into)

    def _file(self, name: str, directory: Path, named_by: Node, into: list[str]) -> None:
        self._files += 1
        if self._files > MAX_FILES:
            message = f"the requirements files include each other more than {MAX_FILES} times"
            raise named_by.error(message, "check whether one includes itself")
        if _URL.fullmatch(name):
            fix = "download it into the project, and name its path"
            raise named_by.error("a list of requirements at a URL could change without notice", fix)
        name, extras = _with_extras(re.sub("^file:(//)?", "", name))
        path = directory / name
        other_tools.check_kind(path, named_by, "requirements")
        if path.name in local_packages.PROJECT_FILES:
            self._dependencies_only(path, extras, named_by, into)
        elif path.name == "uv.lock" or path.suffix == ".toml":
            self._lock(path, extras, named_by, into)
        elif extras:
            raise named_by.error(f"{path.name} has no extras", "remove the brackets")
        else:
            self._lines(_logical_lines(path, named_by.where), path.parent, into)
            if not path.stat().st_size and into is not self.found.constraints:
                message, fix = f"{named_by.where}: {name} is empty", "if an export failed, run it again"
                self.found.findings.append(Finding(level="warning", message=message, fix=fix))

    def _lock(self, path: Path, extras: Sequence[str], named_by: Node, into: list[str]) -> None:
        from orchestrator.matrix import python_locks, toml_files, uv_settings  # slow to import

        file = toml_files.TomlFile(path, named_by.where)
        if "lock-version" not in file.data and path.name != "uv.lock":
            raise named_by.error(
                f"{path.name} is not a lock", "name a pyproject.toml, uv.lock or pylock.toml"
            )
        self._uv_settings(path.parent, named_by.where, uv_settings.IN_A_LOCK)
        settings = uv_settings.UvSettings.in_directory(path.parent, named_by.where)
        flat = settings.flat_indexes() if settings else set()
        with file.reading():
            self._require_python(file.node(file.data.get("requires-python", "")))
            for line, index, condition in python_locks.packages(file, extras, named_by):
                self._line(line, path.parent, into)
                if index:
                    index = FLAT + index if index.rstrip("/") in flat else index
                    self.found.package_indexes[condition] = self._index(Node(index, line.where), path.parent)
        if project := self._pyproject(path.parent, named_by):  # The locked versions may depend on these.
            with project.reading():
                for line in project.overrides():
                    name = package_name(line.text(""))
                    if linked := [text for text in into if "@" in text and package_name(text) == name]:
                        self.found.overrides += linked  # The lock has the commit of this source.
                    else:
                        self._line(line, path.parent, self.found.overrides)

    def _dependencies_only(self, path: Path, extras: tuple[str, ...], node: Node, into: list[str]) -> None:
        textfile.read(path, node.where)
        project = self._pyproject(path.parent, node)
        if project:
            with project.reading():
                self._uv_settings(project.root.path.parent, node.where)
                if project.get("tool", "pixi", "dependencies"):
                    raise other_tools.needs_export("pixi", path, node)
                if project.is_static(extras) or project.data.keys() == {"dependency-groups"}:
                    self._static(project, project.lines(extras, node, groups=True), into)
                    return
        relative = local_packages.copy_of(path.parent, self._project, node).source
        self._unread.append((LocalPackage(relative, extras=extras, install=False), node))

    def _pyproject(self, directory: Path, node: Node) -> Pyproject | None:
        from orchestrator.matrix.pyproject import Pyproject  # slow to import

        path = directory / "pyproject.toml"
        return Pyproject(path, node.where) if os.path.isfile(path) else None

    def _static(self, project: Pyproject, lines: Iterable[Node], into: list[str]) -> None:
        from orchestrator.matrix import other_sources  # slow to import

        directory, first = project.path.parent, len(into)
        self._require_python(project.requires_python())
        self._lines(lines, directory, into)
        self._options(other_sources.options(project), directory)
        self.found.findings += other_sources.ignored(project)
        inherited = self.found.constraints if project.root is not project else ()
        constraints = [node for node in project.constraints() if node.value not in inherited]
        for line in constraints:
            # A constraint cannot name a directory, so that project is installed, as for an override.
            is_path = line.text("").startswith(("/", "-e "))
            self._line(line, directory, self.found.overrides if is_path else self.found.constraints)
        self._lines(project.overrides(), directory, self.found.overrides)
        tied = (
            other_sources.package_indexes(project, map(package_name, into[first:])) | project.package_indexes
        )
        for text, url in tied.items():
            node = Node(url, project.node(url.removeprefix(FLAT)).where)
            if not text.startswith(MATCHING):
                self._check_requirement(text, node)
            self.found.package_indexes[text] = self._index(node, directory)

    def _dynamic(self, project: Pyproject, extras: Sequence[str], into: list[str]) -> None:
        """Read a project whose backend gives the dependencies. A URL applies only if it is needed."""
        lines = list(project.possible_sources(extras))
        urls = [line for line in lines if "://" in line.text("")]
        self._lines(urls, project.path.parent, self.found.constraints)
        self._static(project, (line for line in lines if line not in urls), into)

    def _require_python(self, node: Node) -> None:
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        check_size(node)
        try:
            if SpecifierSet(text := node.text("")):
                self.found.requires_python[text] = node.where
        except InvalidSpecifier:
            raise node.error("'requires-python' is not a version specifier", "write it as >=3.10") from None

    def _line(self, node: Node, directory: Path, into: list[str]) -> None:
        check_size(node)
        self._line_count += 1
        if self._line_count > MAX_LINES:
            raise node.error(
                f"the image has more than {MAX_LINES:,} requirements", "check that it is the right file"
            )
        text = re.sub(r"[\t\xa0\u2000-\u200a\u202f]", " ", node.text(""))
        text = re.sub(r"file:/+\$\{PROJECT_ROOT\}|\{root:uri\}", "file:.", text)  # from PDM and Hatch
        text = url_secrets.extract(url_secrets.expand_outside_urls(text, node), self.found).strip()
        if not text.isprintable():
            message = "this requirement contains a line break or a control character"
            raise node.error(message, "write one on each line")
        flag, value = pip_options.leading(text, node) or ("", text)
        if flag in ("", "--editable"):
            self._requirement(value, node, directory, into, editable=bool(flag))
        elif flag in ("--requirement", "--constraint"):
            self._file(value, directory, node, into if flag == "--requirement" else self.found.constraints)
        elif flag == "--find-links" and not _URL.fullmatch(value):
            self.found.wheel_directories.append(step := self._copy_of(value, directory, node))
            self._add_option(f"{flag}={step.destination}")
        elif flag in pip_options.SOURCES and not _URL.fullmatch(value):
            raise node.error(
                f"a build cannot reach {flag} {value}", "give a URL, or use --find-links DIRECTORY"
            )
        elif flag in (*pip_options.WITH_VALUE, *pip_options.SWITCHES):
            self._add_option(f"{flag}={value}" if flag in pip_options.WITH_VALUE else flag)
        elif flag in pip_options.IGNORED:
            self.found.findings.append(resolver_settings.ignored(flag, flag.lstrip("-"), node.where))

    def _add_option(self, word: str) -> None:
        if word not in self.found.options:
            self.found.options.append(word)

    def _copy_of(self, name: str, directory: Path, node: Node) -> Copy:
        return local_packages.copy_of(
            local_packages.locate(name, directory, self._project), self._project, node
        )

    def _requirement(
        self, text: str, node: Node, directory: Path, into: list[str], *, editable: bool
    ) -> None:
        text, options = pip_options.trailing(text, node)
        settings = tuple(value for flag, value in options if flag == "--config-settings")
        for flag, value in options:
            if flag in pip_options.WITH_VALUE:
                self._add_option(f"{flag}={value}")
        if re.search(r"(^|@\s*)git\+", text):
            self.found.apt += _GIT
        named = re.fullmatch(r"[\w.-]+\s*(\[[^]]*\])?\s*@\s*((?:file:|[./])[^;]*?)\s*(;.*)?", text)
        if named:
            text = f"{named[2]}{named[1] or ''}{named[3] or ''}"
        if _URL.fullmatch(text):
            address, _, egg = text.partition("#egg=")
            text = f"{egg} @ {address}" if re.fullmatch(r"[\w.-]+(\[[\w,.-]+\])?", egg) else text
        elif text.startswith("file:") or _PATH.fullmatch(text) or (editable and "@" not in text):
            if into is not self.found.constraints:
                self._local(text, node, directory, LocalPackage("", editable=editable, settings=settings))
            return
        else:
            self._check_requirement(text, node)
        for setting in settings:
            self._add_option(f"--config-settings-package={package_name(text)}:{setting}")
        if digests := [value.removeprefix("sha256:") for _, value in options if value.startswith("sha256:")]:
            self.found.hashes[text] = digests
        elif any(flag == "--hash" for flag, _ in options):
            self.found.findings.append(
                resolver_settings.ignored(
                    "a hash that is not SHA-256", "", node.where, "give --hash=sha256:..."
                )
            )
        into.append(text)
        self.found.written_at.setdefault(text, node.where)

    def _check_requirement(self, text: str, node: Node) -> None:
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            Requirement(text)
        except InvalidRequirement:
            fix = "write one package per item, as NAME, NAME==1.2 or NAME>=1.2"
            raise node.error(f"'{text}' is not a Python requirement", fix) from None

    def _local(self, text: str, node: Node, directory: Path, package: LocalPackage) -> None:
        from orchestrator.matrix.pyproject import applies

        text, _, marker = text.partition(";")
        if applies(marker.strip(), node):
            name, extras = _with_extras(text.strip())
            relative = self._copy_of(name, directory, node).source
            self._unread.append((replace(package, path=relative, extras=extras), node))

    def _read_local(self, package: LocalPackage, node: Node, into: list[str]) -> None:
        if known := self.found.projects.get(package.path):
            package = replace(
                known,
                extras=tuple(sorted({*known.extras, *package.extras})),
                install=known.install or package.install,
                editable=known.editable or package.editable,
                settings=known.settings or package.settings,
            )
            if package == known:
                return
        path = self._project / package.path
        if os.path.isdir(path) and not local_packages.is_project(path):
            fix = "add one; or put the directory under 'copy', and add it to PYTHONPATH under 'env'"
            raise node.error(
                f"'{package.path}' has no pyproject.toml or setup.py, so pip cannot install it", fix
            )
        name, is_static = package_name(path.name.partition("-")[0]) if path.suffix == ".whl" else "", False
        build_sources = {}
        build_requires = None
        settings_directory = path
        if project := self._pyproject(path, node):
            with project.reading():
                if project.get("tool", "poetry", "package-mode") is False:
                    raise other_tools.needs_export("Poetry", project.path, node)
                name, is_static = project.name, project.is_static(package.extras)
                if is_static:
                    self._static(project, project.lines(package.extras, node), into)
                else:
                    self._dynamic(project, package.extras, into)
                build_requires = project.build_requires()
                sourced = project.build_sources().items()
                build_sources = {
                    key: url and self._index(Node(url, node.where), path) for key, url in sourced
                }
                settings_directory = project.root.path.parent
        # uv takes its settings from the project that it is given, and not from that project's dependencies.
        if not node.where.file.endswith((".toml", "uv.lock")):
            self._uv_settings(settings_directory, node.where)
        for specifier in () if is_static else local_packages.python_requires(path):
            self._require_python(specifier)
        if not is_static and local_packages.may_need_git(path):
            self.found.apt += _GIT
        # An editable meson-python project recompiles when it is imported, and an image is read-only.
        can_edit = os.path.isdir(path) and "mesonpy" not in local_packages.build_settings(path)
        self.found.projects[package.path] = replace(
            package,
            name=name,
            editable=package.editable and can_edit,
            metadata="" if is_static else local_packages.metadata_digest(path, node),
            variables=local_packages.version_variables(path),
            compiles=local_packages.compile_digest(path),
            build_sources=build_sources,
            build_requires=build_requires,
        )
        self.found.written_at.setdefault(package.path, node.where)
