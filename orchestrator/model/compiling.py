"""Defines what decides how an image's packages are compiled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from orchestrator.errors import Where

if TYPE_CHECKING:
    from orchestrator.model.recipe import Env, Step

# The builder stage's compilers from conda-forge.
TOOLCHAIN = "/opt/toolchain"
# Has a directory for each compiled package, until the package is installed.
WHEELS = "/opt/compiled/wheels"


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """The `compile` key. `constraints` applies to every build, and the rest to the builder stage alone."""

    no_build_isolation: tuple[str, ...] = ()  # names of packages, and paths of projects as `./PATH`
    pip: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    env: tuple[Env, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GpuCompiler:
    """How a builder stage gets nvcc or hipcc, if a package has GPU code."""

    vendor: Literal["amd", "nvidia"]
    gpus: tuple[str, ...]
    gcc: str = ""  # the major version that it needs, if not the usual one
    conda: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    problem: str = ""  # completes "NAME has GPU code, but ...", if it cannot be compiled
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class Compiling:
    options: CompileOptions = field(default_factory=CompileOptions)
    constraints: tuple[str, ...] = ()  # on build requirements: those of `options`, and those of uv's files
    gpu: GpuCompiler | None = None
    host_libraries: tuple[str, ...] = ()  # directories that the host provides at run time
    where: Where | None = None
