"""Finds environment variables that stop an image's GPU jobs, or send them to the CPU."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.facts.tables import load_table, source
from orchestrator.model.findings import Finding
from orchestrator.model.variant import Vendor

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_MAX_VALUE = 512  # bounds the time that a pattern takes


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """Says what an image computes with, and where."""

    frameworks: Collection[str]
    vendor: Vendor
    gpus: Collection[str]
    sites: Collection[str]


@dataclass(frozen=True, kw_only=True)
class _Row:
    names: Sequence[str]
    frameworks: Sequence[str] = ()
    vendor: Vendor | None = None

    def applies(self, use: GpuUse) -> bool:
        has_framework = not self.frameworks or any(name in use.frameworks for name in self.frameworks)
        return has_framework and self.vendor in (None, use.vendor)


@dataclass(frozen=True, kw_only=True)
class _Switch(_Row):
    allowed: str
    effect: str = "switches the GPU off"
    fix: str = ""
    level: Literal["warning", "error"] = "error"
    unless: str = ""
    node: bool = False


@dataclass(frozen=True, kw_only=True)
class Place(_Row):
    kind: Literal["cache", "directory", "module"]


def places(use: GpuUse) -> list[Place]:
    """Return the variables that name a directory or a module."""
    rows = (Place(**row) for row in load_table("switches")["place"])
    return [row for row in rows if row.applies(use)]


def harmful(env: Mapping[str, str], use: GpuUse) -> dict[str, Finding]:
    """Return a finding for each variable with a harmful value, by the variable's name."""
    findings: dict[str, Finding] = {}
    for switch in (*(_Switch(**row) for row in load_table("switches")["switch"]), *_for_targets(env, use)):
        if not switch.applies(use) or switch.unless in env or (switch.node and use.sites):
            continue
        for name in switch.names:
            if name in env and not re.fullmatch(switch.allowed, env[name][:_MAX_VALUE], re.S):
                finding = Finding(
                    level=switch.level,
                    message=f"{name}={env[name][:80]!r} {switch.effect}",
                    fix=switch.fix
                    or f"remove {name}; to use it for one command, set it on that command's line",
                    source=source("switches", "release"),
                )
                findings.setdefault(name, finding)
    return findings


def _for_targets(env: Mapping[str, str], use: GpuUse) -> Iterator[_Switch]:
    """Yield a row for each variable that names another GPU than a target."""
    for gpu in use.gpus:
        if gpu.startswith("gfx"):
            yield from _for_amd_target(env, gpu)
        else:
            yield from _for_nvidia_target(env, gpu)


def _for_amd_target(env: Mapping[str, str], gpu: str) -> Iterator[_Switch]:
    if version := re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", env.get(_OVERRIDE, "")):
        pretended = f"gfx{version[1]}{version[2]}{int(version[3]):x}"
        # Radeon GPUs of one generation can run each other's code, which is the variable's purpose.
        if gpu != pretended and (gpu[:-2] != pretended[:-2] or gpu[3] == "9"):
            effect = f"makes ROCm run {pretended} code on the {gpu}"
            yield _Switch(names=[_OVERRIDE], vendor="amd", allowed="", effect=effect)
    architectures = re.findall(r"gfx[\w-]+", env.get("PYTORCH_ROCM_ARCH", ""))
    if architectures and gpu not in architectures and not any("generic" in name for name in architectures):
        yield _extensions_for_other_gpus("PYTORCH_ROCM_ARCH", gpu, gpu)


def _for_nvidia_target(env: Mapping[str, str], gpu: str) -> Iterator[_Switch]:
    target = divmod(int(gpu.removeprefix("sm_").rstrip("af")), 10)
    forced = re.fullmatch(r"(\d\d?)\.(\d)", env.get("NUMBA_FORCE_CUDA_CC", ""))
    if forced and (int(forced[1]), int(forced[2])) > target:
        effect = f"makes Numba compile kernels that {gpu} cannot run"
        yield _Switch(names=["NUMBA_FORCE_CUDA_CC"], frameworks=["numba"], allowed="", effect=effect)
    listed = env.get("TORCH_CUDA_ARCH_LIST", "")
    entries = re.findall(r"\b(\d\d?)\.(\d)[af]?(\+PTX)?", listed)
    runs = (
        (int(major), int(minor)) <= target and (ptx or int(major) == target[0])
        for major, minor, ptx in entries
    )
    has_named_entry = re.search(r"[A-Z][a-z]", listed)  # such as Ampere
    if entries and not has_named_entry and not any(runs):
        yield _extensions_for_other_gpus("TORCH_CUDA_ARCH_LIST", gpu, f"{target[0]}.{target[1]}")


def _extensions_for_other_gpus(name: str, gpu: str, entry: str) -> _Switch:
    return _Switch(
        names=[name],
        frameworks=["pytorch"],
        allowed="",
        level="warning",
        effect=f"makes PyTorch compile extensions that {gpu} cannot run",
        fix=f"add {entry} to it",
    )
