"""Keeps the import paths and names of release 0.1.0 working. Nothing in orch itself uses them.

All paths are relative to `orchestrator`. A target is imported only when its old name is used.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

# Modules that no longer exist, as "old.module": "new.module".
MODULES: dict[str, str] = {
    # Rendering, components and engines
    # ---
    # Commands, plans and reports
    "cache": "commands.clean",
    "cli.delivering": "commands.delivery",
    "cli.hints": "commands.selection",
    "cli.selection": "commands.selection",
    "standing": "commands.status",
    "touched": "commands.changed",
    "workflow": "commands.build",
    # ---
    # Sites, delivery and the matrix
    # ---
    # Tests, audits and everything else
    # ---
}

# Names that were renamed or went to another module, as "old.module:name": "new.module:name".
# The target may be an adapter in this file, as in "_moved:adapter".
NAMES: dict[str, str] = {
    # Rendering, components and engines
    # ---
    # Commands, plans and reports
    "build:Build": "_moved:Build",
    "cli.delivering:NoContainer": "cli.options:NoContainer",
    "cli.delivering:NoHttps": "cli.options:NoHttps",
    "cli.delivering:SelectOrSif": "cli.options:SelectOrSif",
    "cli.delivering:built_images": "_moved:built_images",
    "cli.delivering:misfits": "sites.compat:delivery_warnings",
    "cli.delivering:pulled_image": "_moved:pulled_image",
    "cli.hints:build_command": "_moved:build_command",
    "cli.options:failure": "_moved:failure_fields",
    "cli.selection:choose": "_moved:choose",
    "cli.selection:sites_of": "_moved:sites_of",
    "cli.test:Outcome": "commands.test:SmokeReport",
    "cli.test:Request": "_moved:SmokeRequest",
    "cli.test:Subject": "commands.test:SmokeTarget",
    "cli.test:run_here": "_moved:run_smoke_request",
    "engines.order:BOOTSTRAPPED": "artifact:BOOTSTRAPPED",
    "report.summary:Result": "_moved:JsonResult",
    "report.summary:show_builds": "_moved:show_builds",
    "report.summary:write_job_summary": "_moved:write_job_summary",
    "standing:standing": "_moved:standing",
    "workflow:Outcome": "commands.results:Outcome",
    "workflow:Plan": "_moved:BuildSettingsWithSites",
    "workflow:build_all": "_moved:build_all",
    # ---
    # Sites, delivery and the matrix
    "matrix.image:MAX_RULES": "matrix.axes:MAX_RULES",
    "matrix.image:axis_name": "matrix.axes:axis_name",
    "matrix.image:axis_value": "matrix.axes:axis_value",
    "matrix.packages:read_packages": "matrix.keys:read_packages",
    "matrix.values:compression": "_moved:read_compression",
    "matrix.variants:Value": "_moved:Value",
    "render.sbatch:FIND_MODULE": "_moved:JOB_FIND_MODULE",
    "render.sbatch_parts:BIND_FLAG": "_moved:JOB_BIND_FLAG",
    "render.sbatch_parts:CACHE": "_moved:JOB_CACHE",
    "render.sbatch_parts:CACHE_VARIABLES": "_moved:JOB_CACHE_VARIABLES",
    "render.sbatch_parts:FAIL": "_moved:JOB_FAIL",
    "render.sbatch_parts:MAKE_CACHE": "_moved:JOB_MAKE_CACHE",
    "render.wrappers:LITERAL": "_moved:JOB_LITERAL",
    "render.sbatch:opening": "_moved:job_opening",
    "render.sbatch:prologue": "_moved:job_prologue",
    "render.sbatch_parts:binds": "_moved:job_binds",
    "render.sbatch_parts:collect": "_moved:job_collect",
    "render.sbatch_parts:exports": "_moved:job_exports",
    "render.sbatch_parts:runtime": "_moved:job_runtime",
    # ---
    # Tests, audits and everything else
    "audit.frameworks:table": "_moved:audit_table",
    "smoke.plan:FRAMEWORKS": "_moved:RELEASED_FRAMEWORKS",
    # ---
}


# Adapters take the released arguments and call today's code, which they import inside the function.

# Adapters for rendering, components and engines


# Adapters for commands, plans and reports

JsonResult = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class BuildSettingsWithSites:
    options: Any
    sites: Any
    jobs: int = 1
    test: bool = True
    ignore_errors: bool = False


@dataclass(frozen=True, kw_only=True)
class SmokeRequest:
    gpu: Any
    site: Any
    sites: Any
    mnist: Any
    limit: int


class Build:
    def __init__(self, variant: Any, recipe: Any, profile: Any, options: Any, locker: Any, host: Any) -> None:
        from orchestrator.plan import Plan
        from orchestrator.records import log_path

        self.attempts, self.log = 0, log_path(variant.root, variant.id, "build")
        self._plan, self._arguments = Plan.of(variant, {}), (options, locker, host)
        vars(self._plan).update(recipe=recipe, spec=profile)

    def run(self, task: Any) -> Any:
        from orchestrator.build import ImageBuilder
        from orchestrator.commands.render import render_variant

        builder = ImageBuilder(self._plan, *self._arguments, task)
        try:
            with builder.exclusive():
                pins = builder.lock()
                render_variant(self._plan.variant, self._plan.pinned(pins))
                stored = builder.up_to_date(pins)
                return builder.reuse(stored) if stored else builder.build_and_record(pins)
        finally:
            self.attempts = builder.attempts


def build_all(variants: Any, plan: Any, host: Any, task: Any) -> Any:
    from orchestrator.commands.build import BuildSettings, build_plans
    from orchestrator.plan import Plan

    settings = BuildSettings(
        options=plan.options, jobs=plan.jobs, test=plan.test, ignore_errors=plan.ignore_errors
    )
    return build_plans([Plan.of(variant, plan.sites) for variant in variants], settings, host, task)


def standing(variant: Any, artifact: Any, sites: Any, host: Any) -> Any:
    from orchestrator.commands.status import variant_status
    from orchestrator.plan import Plan

    return variant_status(Plan.of(variant, sites), artifact, host)


def run_smoke_request(subjects: Any, request: Any, host: Any, task: Any) -> Any:
    from orchestrator.commands.test import SmokeSettings, run_here

    settings = SmokeSettings(gpu=request.gpu.value, mnist=request.mnist, limit=request.limit)
    return run_here(subjects, settings, request.site, request.sites, host, task)


def _selector(names: Any, file: Any, settings: Any = None, everything: bool = False, site: Any = None) -> Any:
    from orchestrator.commands.selection import Selector

    return Selector(names or (), file, settings or (), everything, site)


def choose(select: Any, file: Any, settings: Any = None, everything: bool = False, site: Any = None) -> Any:
    return _selector(select, file, settings, everything, site).selection


def sites_of(file: Any) -> Any:
    return _selector((), file).sites


def build_command(names: Any, file: Any, settings: Any, everything: bool, site: Any, engine: Any) -> Any:
    return _selector(names, file, settings, everything, site).build_command(engine)


def built_images(select: Any, chosen: Any, settings: Any, everything: bool, engine: Any) -> Any:
    from orchestrator.commands.delivery import select_built

    selector = _selector(select, chosen.matrix.path, settings, everything, chosen.site and chosen.site.name)
    vars(selector)["selection"] = chosen
    return select_built(selector, engine)[0]


def pulled_image(select: Any) -> Any:
    from orchestrator.commands.sif_file import verified_image

    return verified_image(Path(select[0])) if len(select or ()) == 1 and select[0].endswith(".sif") else None


def failure_fields(error: Any, host: Any) -> Any:
    from orchestrator.commands.results import Failure

    failure = Failure.of(error, host)
    return vars(failure) | {"lines": list(failure.lines)}


def show_builds(results: Any) -> None:
    from orchestrator.commands.results import BuildReport
    from orchestrator.report.summary import show_build_reports

    show_build_reports([*map(BuildReport.from_json, results)])


def write_job_summary(results: Any, host: Any) -> None:
    from orchestrator.commands.results import BuildReport
    from orchestrator.report.summary import append_builds_to_job_summary

    append_builds_to_job_summary([*map(BuildReport.from_json, results)], host)


# Adapters for sites, delivery and the matrix

JOB_FIND_MODULE = ("# shellcheck source=/dev/null", "type module >/dev/null 2>&1 || . /etc/profile || true")
JOB_BIND_FLAG = '${binds:+--bind "$binds"}'
JOB_CACHE = 'cache="/tmp/orch-$(id -u)-$SLURM_JOB_ID"'
JOB_CACHE_VARIABLES = (
    'export MIOPEN_USER_DB_PATH="${MIOPEN_USER_DB_PATH:-$cache}"',
    'export MIOPEN_CUSTOM_CACHE_DIR="${MIOPEN_CUSTOM_CACHE_DIR:-$cache}"',
    'export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$cache/numba}"',
    'export CUPY_CACHE_DIR="${CUPY_CACHE_DIR:-$cache/cupy}"',
)
JOB_FAIL = """fail() { printf 'orch: %s\\n' "$1" >&2; exit 1; }"""
JOB_MAKE_CACHE = 'install -d -m 700 "$cache"'
JOB_LITERAL = "# shellcheck disable=SC2016 # what is quoted is literal"
Value = TypeVar("Value")


def read_compression(node: Any) -> Any:
    from orchestrator.matrix.keys import read_key

    return read_key("compression", node)


def _template_lines(part: str, **values: object) -> list[str]:
    from orchestrator.render.templates import render_template

    return render_template(f"parts/{part}.sh.j2", **values).splitlines()


def job_opening(site: Any, options: Any, modules: Any) -> list[list[str]]:
    header = "\n".join(_template_lines("header", site=site, options=options, modules=modules))
    return [paragraph.splitlines() for paragraph in [*header.split("\n\n"), ""][:3]]


def job_prologue(site: Any, modules: Any) -> list[str]:
    return _template_lines("prologue", site=site, modules=modules)


def job_binds(profile: Any, paths: Any) -> list[str]:
    host_rocm = ".".join((profile.host_rocm or "").split(".")[:2])
    return _template_lines("binds", host_rocm=host_rocm, site_binds=list(paths))


def job_collect(variable: str, paths: Any) -> list[str]:
    return _template_lines("collect", variable=variable, paths=list(paths))


def job_exports(env: Any) -> list[str]:
    return _template_lines("exports", env=env)


def job_runtime(site: Any) -> tuple[list[str], str]:
    return ([], site.runtime) if site.runtime else (_template_lines("runtime"), '"$runtime"')


# Adapters for tests, audits and everything else

RELEASED_FRAMEWORKS = ("jax", "tensorflow", "pytorch", "cupy", "numba")


def audit_table(name: str) -> object:
    """Return one of the audit's tables. `frameworks` was a single table for all frameworks."""
    from orchestrator.facts.tables import table

    if name != "frameworks":
        return table(f"audit/{name}")
    own = {key: table(f"audit/{key}") for key in RELEASED_FRAMEWORKS}
    tables = (table("audit/frameworks"), *own.values())
    return {
        "framework": {key: each["framework"] for key, each in own.items()},
        "build": [{"framework": key, **build} for key, each in own.items() for build in each["build"]],
        "file": {key: file for each in tables for key, file in each.get("file", {}).items()},
    }


# The import hook

_PREFIX = "orchestrator."
_WITH_OLD_NAMES = {name.partition(":")[0] for name in NAMES}


def _look_up(module: str, name: str) -> object:
    """Return what `name` meant in the released `module`. This is that module's `__getattr__`."""
    if target := NAMES.get(f"{module}:{name}"):
        path, _, attribute = target.partition(":")
        return getattr(import_module(_PREFIX + path), attribute)
    if f"{module}.{name}" in MODULES:
        return import_module(f"{_PREFIX}{module}.{name}")
    if module in MODULES and name == "__all__":
        old = [key.partition(":")[2] for key in NAMES if key.startswith(f"{module}:")]
        return [*old, *(key for key in vars(import_module(_PREFIX + MODULES[module])) if key[0] != "_")]
    if module in MODULES and not name.startswith("__"):
        return getattr(import_module(_PREFIX + MODULES[module]), name)
    raise AttributeError(f"module '{_PREFIX}{module}' has no attribute '{name}'")


class _Importer:
    """Creates a stand-in for each module that moved, and adds the old names to the modules that stayed."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        module = name.removeprefix(_PREFIX)
        if module in MODULES:
            is_package = any(old.startswith(f"{module}.") for old in MODULES)
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path) if module in _WITH_OLD_NAMES else None
        if spec and spec.loader:
            spec.loader.create_module = self.create_module  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(_look_up, spec.name.removeprefix(_PREFIX))
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, because a stand-in has no code."""


def install() -> None:
    sys.meta_path.insert(0, _Importer())
