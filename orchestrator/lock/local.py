"""Shows the resolver the local packages, and checks that its result can go in a lock."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.errors import InputError
from orchestrator.host import sources
from orchestrator.lock.lockfile import PythonPackage
from orchestrator.model.recipe import SOURCES, LocalPackage
from orchestrator.model.secrets import without_logins
from orchestrator.model.variant import Variant


def arguments(packages: Sequence[LocalPackage], variant: Variant, directory: Path) -> list[str]:
    """Write uv's input files for the local packages, and return the arguments that name them.

    A build backend writes into its project, so one that must be asked for the dependencies gets a copy.
    """
    known, unknown = [], []
    for index, package in enumerate(packages):
        source = variant.root / package.path
        if not source.exists():
            fix = "paths are relative to the matrix file's directory"
            raise InputError(
                f"'{package.path}' does not exist", fix=fix, where=variant.written_at[package.path]
            )
        if package.metadata:
            if source.is_dir():
                names = sources.selection(variant.root, package.copy)
                source = sources.copy_selection(source, names, directory / f"project-{index}")
            unknown.append(source.as_uri() + (f"[{','.join(package.extras)}]" if package.extras else ""))
        elif package.install:
            known.append(package.name)
    words = []
    for name, lines, options in (
        ("local", unknown, ["local", *([] if variant.package_indexes else ["--no-sources"])]),
        ("excluded", known, ["--excludes=excluded"]),
    ):
        (directory / name).write_text("\n".join(lines), "utf-8")
        words += options if lines else []
    return words


def on_host(option: str, root: Path) -> str:
    """Point an option at the project's own directory of wheels, instead of its copy in the image."""
    return option.replace(f"--find-links={SOURCES}", f"--find-links={root.as_uri()}")


def paths_of(files: Iterable[Mapping[str, Any]], root: Path) -> list[str]:
    """Return the paths from `root` of those files of a pylock's entry that are on this host."""
    urls = (file["url"] for file in files if file.get("url", "").startswith("file://"))
    return sorted(os.path.relpath(unquote(url.removeprefix("file://")), root) for url in urls)


def with_other_hashes(packages: Iterable[PythonPackage], variant: Variant) -> dict[str, PythonPackage]:
    """Return the packages that have none of the user's hashes, by the requirement that gives those."""
    locked, found = {package.name: package for package in packages}, {}
    for text, digests in variant.hashes.items():
        if "==" not in text or "@" in text:
            continue
        wanted = Requirement(text)
        package = locked.get(canonicalize_name(wanted.name))
        is_same = package and package.sha256 and str(wanted.specifier) == f"=={package.version}"
        if package and is_same and set(package.sha256).isdisjoint(digests):
            found[text] = package
    return found


def check(packages: Sequence[PythonPackage], variant: Variant, variables: Mapping[str, str]) -> None:
    """Raise if a package is not the one that the user's hashes name, or has a URL that cannot be locked."""
    for text, package in with_other_hashes(packages, variant).items():
        raise InputError(
            f"the index has other files for {package.requirement} than the hashes here name",
            fix="add the index that it came from, as --extra-index-url; or export the list again",
            where=variant.written_at.get(text),
        )
    # To pin a commit, uv expands a variable that holds the revision together with the address.
    hidden = [without_logins(value).rpartition("@")[0] for value in variables.values() if "://" in value]
    for package in packages:
        if "****@" in package.url or any(url and url in without_logins(package.url) for url in hidden):
            raise InputError(
                f"the URL of {package.name} cannot be locked without its secret",
                fix=f"list it as {package.name} @ git+https://USER:${{TOKEN}}@HOST/PATH@REVISION",
                where=variant.where.get("pip") or variant.where.get(""),
            )
        if package.url.startswith("file:"):
            raise InputError(
                f"a local package depends on {package.name} by its path, which a build cannot reach",
                fix="depend on it by name, and list its directory under 'pip'",
                where=variant.where.get("pip") or variant.where.get(""),
            )
