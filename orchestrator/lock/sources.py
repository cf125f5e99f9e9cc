"""Finds out which locked packages must be compiled, and what each build needs."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.errors import InputError
from orchestrator.facts.tables import load_table
from orchestrator.host import files, sources
from orchestrator.host.machine import Host
from orchestrator.lock.builder_stage import is_framework
from orchestrator.lock.hook import sitecustomize as hook
from orchestrator.lock.lockfile import BuildEnvironment, PythonPackage, SourceBuild
from orchestrator.model import indexes
from orchestrator.model.recipe import LocalPackage, Stage
from orchestrator.model.variant import Variant
from orchestrator.tools import backend_sandbox
from orchestrator.tools.backend_sandbox import Backend
from orchestrator.tools.uv import Uv

_OF_THE_IMAGE = re.compile(r"PATH|VIRTUAL_ENV|CC|CXX|FC|(PYTHON|LD_)\w*|\w*(CERT|CA_BUNDLE)\w*")


def with_hook(uv: Uv, **settings: str) -> Uv:
    """Return a uv that reads dependencies with neither a compiler nor a framework on the host."""
    directory = Path(hook.__file__).parent
    variables = {
        **uv.backend.variables,
        "PYTHONPATH": str(directory),
        hook.SETTINGS: json.dumps({**load_table("extensions")["detect"], "prefix": sys.prefix, **settings}),
    }
    return replace(uv, backend=replace(uv.backend, variables=variables, readable=(directory,)))


def backend_of(variant: Variant) -> Backend:
    """Give the backends the variables that they get in the image, except those that name its directories."""
    steps = (*variant.env, *(variant.compile.env if variant.compile else ()))
    variables = {name: value for project in variant.projects for name, value in project.variables}
    variables |= {
        step.name: step.value for step in steps if not (step.join or _OF_THE_IMAGE.fullmatch(step.name))
    }
    return Backend(variables=variables, hidden=(variant.root,))


def without_isolation(named: Iterable[str]) -> list[str]:
    """Return the options that keep uv from installing these packages' build requirements on the host."""
    names = (*load_table("extensions")["package"], *named)
    return [f"--no-build-isolation-package={name}" for name in names if "/" not in name]


def never_isolated(options: Iterable[str]) -> list[str]:
    """Keep uv from installing any build requirement on the host. A list of packages would limit the flag."""
    return [*indexes.without("--no-build-isolation-package", options), "--no-build-isolation"]


@dataclass(frozen=True)
class Inspector:
    uv: Uv
    options: Sequence[str]
    directory: Path
    named: Collection[str]  # under `no_build_isolation`
    parents: Mapping[str, set[str]]  # for each resolved package, those that depend on it

    def inspect(self, package: PythonPackage) -> tuple[SourceBuild | None, BuildEnvironment]:
        """Describe a package that has no wheel: what compiles it, unless it is pure Python, and builds it."""
        report = self._report(package)
        environment = _environment(report)
        build = _build({package.name}, report, self.named)
        if not build or build.isolated:
            return build, environment
        wanted = (*build.requires, *load_table("extensions")["backend"], *report.get("imports", ()))
        roots = {package.name, *map(hook.name_of, wanted), *filter(is_framework, self.parents)}
        return replace(build, needs=sorted(closure(roots, self.parents) - {package.name})), environment

    def _report(self, package: PythonPackage) -> dict[str, Any]:
        """Let uv fetch the source and start a build, which the hook ends with its report."""
        report = backend_sandbox.output_directory(self.directory) / "report.json"
        report.unlink(missing_ok=True)
        (self.directory / "source").write_text(package.requirement, "utf-8")
        # The setting keeps uv from using a wheel that an earlier build left in its cache.
        words = [f"--no-binary={package.name}", "--config-setting=orch=report"]
        arguments = [
            "install",
            "-rsource",
            "--no-deps",
            "--target=unused",
            *words,
            *never_isolated(self.options),
        ]
        tied = {package.requirement: package.index} if package.index else {}
        arguments += (f"-r{name}" for name in self.uv.tie(tied, self.directory))
        done = with_hook(self.uv, report=str(report)).run(arguments, self.directory)
        if not report.exists():
            done.check(f"reading the source of {package.name}")
            # uv built it with its own backend, which is for pure Python.
            return {
                "languages": [],
                "framework": False,
                "requires": [],
                "declares": True,
                "setup_requires": [],
            }
        described: dict[str, Any] = json.loads(report.read_text())
        return described


def project_builds(
    stage: Stage, variant: Variant, host: Host
) -> tuple[dict[str, SourceBuild], dict[str, BuildEnvironment]]:
    """Describe what compiles the local projects and source archives that need it, and what builds each."""
    builds, environments, named = {}, {}, stage.compiling.options.no_build_isolation
    for project in (step for step in stage.steps if isinstance(step, LocalPackage) and step.install):
        if project.path.endswith(".whl"):
            continue
        key, report = f"./{project.path}", _described(project, variant, host)
        environments[key] = _environment(report)
        names = {key, project.name}
        is_candidate = project.compiles or names.intersection(named)
        if is_candidate and (build := _build(names, report, named)):
            builds[key] = build
    return builds, environments


def _environment(report: Mapping[str, Any]) -> BuildEnvironment:
    table = load_table("extensions")
    requires = report["requires"] if report["declares"] else table["default_requires"]
    backends = list(map(hook.name_of, requires))
    likely = [text for name in backends for text in table["asks_for"].get(name, ())]
    likely += filter(_is_from_an_index, map(str.strip, report["setup_requires"]))
    return BuildEnvironment(requires=list(requires), likely=[text for text in likely if text not in requires])


def _is_from_an_index(text: str) -> bool:
    try:
        return not Requirement(text).url
    except InvalidRequirement:
        return False


def _described(project: LocalPackage, variant: Variant, host: Host) -> dict[str, Any]:
    path, patterns = variant.root / project.path, load_table("extensions")["detect"]
    if path.is_dir():
        names = sources.selection(variant.root, project.copy) or hook.files_in(path)
        return hook.describe(path, names, patterns)
    with files.scratch(host.home / "tmp") as directory:
        try:
            shutil.unpack_archive(path, directory, filter=None if path.suffix == ".zip" else "data")
        except (OSError, ValueError) as error:
            where = variant.written_at.get(project.path)
            raise InputError(
                f"cannot unpack {project.path}: {error}", fix="create it again", where=where
            ) from None
        top = next(directory.iterdir(), directory)
        return hook.describe(top, hook.files_in(top), patterns)


def _build(names: set[str], report: Mapping[str, Any], named: Collection[str]) -> SourceBuild | None:
    known = [facts for name, facts in load_table("extensions")["package"].items() if name in names]
    if names.isdisjoint(named):
        if any(facts.get("at_run_time") for facts in known):
            return None
        if not (known or report["framework"]):
            return SourceBuild(languages=report["languages"]) if report["languages"] else None
    return SourceBuild(languages=report["languages"], isolated=False, requires=report.get("requires", []))


def closure(roots: set[str], parents: Mapping[str, set[str]]) -> set[str]:
    """Return these packages and all that they depend on."""
    reached = roots & parents.keys()
    while more := {name for name, via in parents.items() if name not in reached and via & reached}:
        reached |= more
    return reached
