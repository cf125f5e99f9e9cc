"""Keeps the import paths and names of release 0.1.0 working. Nothing in orch itself uses them.

All paths are relative to `orchestrator`. A target is imported only when its old name is used.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, TypeVar

# Modules that no longer exist, as "old.module": "new.module".
MODULES: dict[str, str] = {
    # Rendering, components and engines
    # ---
    # Commands, plans and reports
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
