"""Resolves Python packages with uv, for the image's Python and glibc rather than the host's."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.host import logins
from orchestrator.host.machine import Host
from orchestrator.host.process import Completed
from orchestrator.host.task import Task
from orchestrator.lock import base_packages, dated, local, package_indexes, pinning, provided, sources
from orchestrator.lock.lockfile import CondaPackage, PythonPackage
from orchestrator.lock.schema import PipRequest
from orchestrator.matrix.package_list import package_name
from orchestrator.model import indexes, secrets
from orchestrator.model.base import BasePython
from orchestrator.model.cutoff import Cutoff
from orchestrator.model.variant import Variant
from orchestrator.tools.uv import Uv

_LINE = re.compile(r"^([\w.-]+)(?:==(\S+)| @ (\S+))[^#\n]*(?:\s# via (.*))?$", re.M)


def uv_for(
    variant: Variant,
    request: str,
    python: str,
    glibc: str,
    machine: str,
    host: Host,
    task: Task,
    directory: Path,
) -> Uv:
    """Return a uv with the variant's logins, and the value of each `${NAME}` in the text `request`."""
    # uv's cache holds the URLs that it has fetched, without their logins.
    has_tokens = secrets.VARIABLE.search(secrets.without_logins(request))
    return Uv(
        python=python,
        glibc=glibc,
        credentials=variant.credentials,
        host=host,
        task=task,
        variables=logins.variables(request, variant.secrets, host),
        machine=machine,
        root=variant.root,
        cache=directory / "cache" if has_tokens else None,
        backend=sources.backend_of(variant),
    )


def resolve(
    wanted: Mapping[str, PipRequest],
    conda: Sequence[CondaPackage],
    keep: Iterable[PythonPackage],
    uv: Uv,
    folder: Path,
    *,
    reuse_hashes: bool,
    variant: Variant,
    base: BasePython | None = None,
) -> tuple[PythonPackage, ...]:
    """Resolve the packages, keeping the versions in `keep` wherever the requirements allow.

    Packages that conda or the `base` has are not installed again. `variant` gives the local packages.
    """
    kept = {package.requirement: package for package in keep}
    present = provided.versions(wanted, conda)
    constraints = [line for step in wanted.values() for line in step["constraints"]]
    constraints += [f"{name}=={version}" for name, version in present.items() if _is_version(version)]
    for name, step in wanted.items():
        _write(folder / name, step["requirements"])
    _write(folder / "constraints", constraints)
    arguments = [*wanted, "--constraint=constraints"]
    if overrides := [line for step in wanted.values() for line in step.get("overrides", ())]:
        _write(folder / "overrides", overrides)
        arguments.append("--overrides=overrides")
    if any("local" in step for step in wanted.values()):
        arguments += local.arguments(variant.projects, variant, folder)
    asked = [line for step in wanted.values() for line in step["requirements"]]
    if base:
        arguments += base_packages.arguments(base, asked, folder)
    held = {
        name: base_packages.offered_version(each) for name, each in (base.packages if base else {}).items()
    }
    preferred = [text for text, package in kept.items() if package.name not in held]
    preferred += (f"{name}=={version}" for name, version in held.items())
    named = [name for step in wanted.values() for name in step.get("no_build_isolation", ())]
    given = [
        *(option for step in wanted.values() for option in step["options"]),
        *sources.without_isolation(named),
    ]
    uv, options = sources.with_hook(uv), indexes.uv_options(given)

    tied = package_indexes.applying(
        {text: url for step in wanted.values() for text, url in step.get("indexes", {}).items()}, uv
    )
    dates = dated.DatedResolver(pinning.cutoff_of(wanted), given, uv, folder)
    if "stack" in wanted:
        words = ["compile", "stack", "--constraint=stack-constraints", *options]
        _write(folder / "stack-constraints", wanted["stack"]["constraints"])
        dates.admit_components(lambda cutoff: uv.run([*words, *cutoff.options], folder))
    resolution = _Resolution(uv, folder, arguments, preferred, dates)
    if indexes.has_both_rules(given):
        done, tied = resolution.under_both_rules(given, tied, wanted)
    else:
        done = resolution.run(options, tied)
    fix = base_packages.conflict_fix(done.output, base, variant) if base else ""
    done.check("resolving the Python packages", fix=dated.conflict_fix(done, variant) or fix)

    # The local packages have steps of their own.
    resolved = re.sub(r"(?m)^.* via .*-r local\b.*$", "", resolution.result())
    packages = [each for each in _parse(resolved, list(wanted)) if each.name not in present]
    if base:
        packages = base_packages.additions(packages, base, uv.task)
    packages = [each if each.url else replace(each, index=tied.get(each.name, "")) for each in packages]
    kept = kept if reuse_hashes else {}
    dates.report([package.name for package in packages])
    options += dates.cutoff.options
    described = files_of(packages, options, uv, folder) if packages else {}
    inspector = sources.Inspector(uv, options, folder, named, _parents(resolved))

    def complete(package: PythonPackage) -> PythonPackage:
        entry, known = described[package.name], kept.get(package.requirement)
        build = None if _is_wheel(entry) else inspector.build(package)
        own = local.paths_of(_choices(entry), variant.root)
        # The user may have built the same version again, and another index has other files.
        if not known or known.files or own or known.index != package.index:
            known = _hashed(package, entry)
        return replace(known, step=package.step, build=build, files=own)

    return tuple(map(complete, packages))


@dataclass(frozen=True)
class _Resolution:
    uv: Uv
    directory: Path
    arguments: Sequence[str]
    preferred: Sequence[str]
    dates: dated.DatedResolver

    def run(self, options: Sequence[str], tied: Mapping[str, str]) -> Completed:
        words = [*self.arguments, *self.uv.tie(tied, self.directory), *options]
        output = ["--annotation-style=line", "--output-file=resolved.txt"]

        def attempt(cutoff: Cutoff) -> Completed:
            _write(self.directory / "resolved.txt", self.preferred)  # uv prefers the versions in its output.
            return self.uv.run(["compile", *words, *cutoff.options, *output], self.directory, warnings=True)

        return self.dates.run(attempt, tied)

    def result(self) -> str:
        """Return uv's output, without the packages that are there only because they are tied to an index."""
        text = (self.directory / "resolved.txt").read_text()
        parents = _parents(text)
        for_ties = sources.closure({name for name, via in parents.items() if any(map(_is_tie, via))}, parents)
        roots = {name for name, via in parents.items() if name not in for_ties or any(map(_is_input, via))}
        unused = for_ties - sources.closure(roots, parents)
        return _LINE.sub(lambda line: "" if line[1] in unused else line[0], text)

    def under_both_rules(
        self, given: Sequence[str], named: Mapping[str, str], wanted: Mapping[str, PipRequest]
    ) -> tuple[Completed, dict[str, str]]:
        """Resolve by pip's rule, with each package that one of uv's indexes has tied to that index.

        The dependencies are not known in advance. The first attempt finds most of them, and takes a package
        from a later index only if uv's have no suitable version.
        """
        first_index = package_indexes.FirstIndex(given, self.uv)
        asked = {
            name: {package_name(text) for text in step["requirements"] if "://" not in text}
            for name, step in wanted.items()
        }
        direct = asked.get("extra", set()) - asked.get("stack", set())
        names = direct
        if not self.run(indexes.uv_options(given), named).status:
            names = self._users_packages(direct)
        options = indexes.uv_options([*given, indexes.BEST_MATCH])
        while True:
            tied = {**first_index.owners(sorted(names - named.keys())), **named}
            done = self.run(options, tied)
            if done.status or not (more := first_index.owners(self._users_packages(direct) - tied.keys())):
                return done, tied
            names = names | more.keys()

    def _users_packages(self, direct: set[str]) -> set[str]:
        """Return the resolved packages from an index, other than the base's and those of the components.

        The components' packages keep their own index, even if one of the user's mirrors the public one.
        """
        text = self.result()
        parents = _parents(text)
        roots = {
            name
            for name, via in parents.items()
            if not via.isdisjoint(("-r stack", f"-r {base_packages.NAME}"))
        }
        others = sources.closure(roots, parents) - direct
        return {name for name, version, _, _ in _LINE.findall(text) if version and name not in others}


def _is_tie(parent: str) -> bool:
    return "indexes/pyproject.toml" in parent


def _is_input(parent: str) -> bool:
    return parent.startswith("-r ") and not _is_tie(parent)


def _is_wheel(entry: Mapping[str, Any]) -> bool:
    return "wheels" in entry or entry.get("archive", {}).get("url", "").partition("?")[0].endswith(".whl")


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


def files_of(
    packages: Sequence[PythonPackage], options: Sequence[str], uv: Uv, directory: Path
) -> dict[str, Any]:
    """Find each package's files with a pylock.

    It lists only the files for this platform, whereas --generate-hashes lists all of them.
    """
    _write(directory / "missing", (package.requirement for package in packages))
    tied = uv.tie({package.requirement: package.index for package in packages if package.index}, directory)
    (directory / "pylock.toml").unlink(missing_ok=True)
    done = uv.run(
        ["compile", "missing", *tied, "--no-deps", "--output-file=pylock.toml", *options], directory
    )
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
