"""Resolves Python packages with uv, for the image's Python and glibc rather than the host's."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator import facts
from orchestrator.facts.packages import packages_of
from orchestrator.facts.versions import truncate
from orchestrator.lock import base_packages, local, sources
from orchestrator.lock.lockfile import CondaPackage, PythonPackage
from orchestrator.model.base import BasePython
from orchestrator.model.recipe import uv_options
from orchestrator.model.secrets import VARIABLE
from orchestrator.model.variant import Variant
from orchestrator.tools.uv import Uv

_LINE = re.compile(r"^([\w.-]+)(?:==(\S+)| @ (\S+))[^#\n]*(?:\s# via (.*))?$", re.M)


def resolve(
    wanted: Mapping[str, Any],
    conda: Sequence[CondaPackage],
    keep: Iterable[PythonPackage],
    uv: Uv,
    folder: Path,
    *,
    reuse_hashes: bool,
    variant: Variant | None = None,
    base: BasePython | None = None,
) -> tuple[PythonPackage, ...]:
    """Resolve the packages, keeping the versions in `keep` wherever the requirements allow.

    Packages that conda or the `base` has are not installed again. `variant` gives the local packages.
    """
    kept = {package.requirement: package for package in keep}
    renamed = {packages_of(name).conda: packages_of(name).pip for name in facts.frameworks()}
    present: dict[str, str] = {
        canonicalize_name(renamed.get(package.name, package.name)): package.version
        for package in conda
        if package.for_python
    }
    present |= _replaced(wanted.get("stack", {}).get("requirements", ()))
    constraints = [line for step in wanted.values() for line in step["constraints"]]
    constraints += [f"{name}=={version}" for name, version in present.items() if _is_version(version)]
    options = uv_options(option for step in wanted.values() for option in step["options"])
    for name, step in wanted.items():
        _write(folder / name, step["requirements"])
    _write(folder / "constraints", constraints)
    held = {
        name: base_packages.offered_version(each) for name, each in (base.packages if base else {}).items()
    }
    # uv prefers the versions already in its output file.
    preferred = [text for text, package in kept.items() if package.name not in held]
    _write(folder / "resolved.txt", (*preferred, *(f"{name}=={version}" for name, version in held.items())))
    arguments = [*wanted, "--constraint=constraints", "--annotation-style=line", "--output-file=resolved.txt"]
    arguments += _project_settings(wanted, uv, folder)
    if variant:
        options = [local.on_host(option, variant.root) for option in options]
        if any("local" in step for step in wanted.values()):
            arguments += local.arguments(variant.projects, variant, folder)
            variables = {name: value for package in variant.projects for name, value in package.variables}
            uv = replace(uv, variables={**variables, **uv.variables})
    named = [name for step in wanted.values() for name in step.get("no_build_isolation", ())]
    uv, options = sources.with_hook(uv), [*options, *sources.without_isolation(named)]
    if base:
        asked = (line for step in wanted.values() for line in step["requirements"])
        arguments += base_packages.arguments(base, asked, folder)
    done = uv.run(["compile", *arguments, *options], folder, warnings=True)
    fix = base_packages.conflict_fix(done.output, base, variant) if base and variant else ""
    done.check("resolving the Python packages", fix=fix)

    # The local packages have steps of their own.
    resolved = re.sub(r"(?m)^.* via .*-r local\b.*$", "", (folder / "resolved.txt").read_text())
    packages = [each for each in _parse(resolved, list(wanted)) if each.name not in present]
    if base:
        packages = base_packages.additions(packages, base, uv.task)
    kept = kept if reuse_hashes else {}
    described = _files([each.requirement for each in packages], options, uv, folder) if packages else {}
    inspector = sources.Inspector(uv, options, folder, named, _parents(resolved))

    def complete(package: PythonPackage) -> PythonPackage:
        entry, known = described[package.name], kept.get(package.requirement)
        build = None if _is_wheel(entry) else inspector.build(package)
        own = local.paths_of(_choices(entry), variant.root) if variant else []
        if not known or known.files or own:  # The user may have built the same version again.
            known = _hashed(package, entry)
        return replace(known, step=package.step, build=build, files=own)

    return tuple(map(complete, packages))


def _is_wheel(entry: Mapping[str, Any]) -> bool:
    return "wheels" in entry or entry.get("archive", {}).get("url", "").partition("?")[0].endswith(".whl")


def _project_settings(wanted: Mapping[str, Any], uv: Uv, directory: Path) -> list[str]:
    """Write the overrides, and the index of each package that has its own. Return the arguments for them."""
    arguments = []
    if overrides := [line for step in wanted.values() for line in step.get("overrides", ())]:
        _write(directory / "overrides", overrides)
        arguments.append("--overrides=overrides")
    if indexes := {text: url for step in wanted.values() for text, url in step.get("indexes", {}).items()}:
        # uv reads a package's index only from a pyproject.toml, and expands no variables there.
        urls = list(dict.fromkeys(indexes.values()))
        lines = ["[project]", 'name = "orch"', 'version = "0"', f"dependencies = {json.dumps([*indexes])}"]
        names = {text.partition(" ")[0]: urls.index(url) for text, url in indexes.items()}
        lines += ["[tool.uv.sources]", *(f'{name} = {{index = "i{at}"}}' for name, at in names.items())]
        for at, url in enumerate(urls):
            address = json.dumps(VARIABLE.sub(lambda used: uv.variables[used[1]], url), ensure_ascii=False)
            lines += ["[[tool.uv.index]]", f'name = "i{at}"', f"url = {address}", "explicit = true"]
        (directory / "indexes").mkdir(0o700)
        _write(directory / "indexes/pyproject.toml", lines)
        arguments.append("indexes/pyproject.toml")
    return arguments


def _replaced(requirements: Iterable[str]) -> dict[str, str]:
    """Return the release of each framework that is installed under another name, such as tensorflow-rocm.

    A package that depends on the plain name must not install that over it.
    """
    tables = [packages_of(name) for name in facts.frameworks()]
    pins = (requirement.partition("==") for requirement in requirements)
    return {
        table.pip: truncate(version, 3)
        for name, _, version in pins
        for table in tables
        if name != table.pip and re.fullmatch(table.names, name)
    }


def _is_version(text: str) -> bool:
    return re.fullmatch(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?", text) is not None


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _parents(text: str) -> dict[str, set[str]]:
    """Return the packages and the input files that ask for each package."""
    return {name: set(via.split(", ")) for name, _, _, via in _LINE.findall(text)}


def _parse(text: str, steps: Sequence[str]) -> list[PythonPackage]:
    """Assign each package to the first step that needs it, according to uv's `# via` annotations."""
    found, parents = _LINE.findall(text), _parents(text)
    owner: dict[str, str] = {}
    for step in steps:
        reached = {f"-r {step}"}
        while reached := {name for name, via in parents.items() if name not in owner and via & reached}:
            owner |= dict.fromkeys(reached, step)
    return [
        PythonPackage(name=name, version=version, url=url, step=owner.get(name, steps[-1]), sha256=[], size=0)
        for name, version, url, _ in found
    ]


def _files(requirements: Sequence[str], options: Sequence[str], uv: Uv, directory: Path) -> dict[str, Any]:
    """Find each package's files with a pylock.

    It lists only the files for this platform, whereas --generate-hashes lists all of them.
    """
    _write(directory / "missing", requirements)
    done = uv.run(["compile", "missing", "--no-deps", "--output-file=pylock.toml", *options], directory)
    done.check("finding the Python packages' hashes")
    return {
        entry["name"]: entry for entry in tomllib.loads((directory / "pylock.toml").read_text())["packages"]
    }


def _choices(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [*entry.get("wheels", ()), *(entry[key] for key in ("sdist", "archive") if key in entry)]


def _hashed(package: PythonPackage, entry: Mapping[str, Any]) -> PythonPackage:
    choices = _choices(entry)
    digests = sorted(filter(None, (choice.get("hashes", {}).get("sha256") for choice in choices)))
    return replace(package, sha256=digests, size=choices[0].get("size", 0) if choices else 0)
