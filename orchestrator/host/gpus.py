"""Detects the host's GPUs and their driver."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.host import files, process
from orchestrator.host.machine import Host
from orchestrator.model.variant import Vendor

VENDOR_NAMES: Mapping[Vendor, str] = {"amd": "AMD", "nvidia": "NVIDIA"}
# A host's ROCm module sets these to directories that the image does not have.
ROCM_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "LLVM_PATH", "HIP_DEVICE_LIB_PATH")

_SCHEDULER_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
_NO_DEVICES = 6  # nvidia-smi's exit status in a job that was given no GPU
_SYSTEM = Path("/")


@dataclass(frozen=True, kw_only=True)
class Gpus:
    """Describes the GPUs of one vendor that this process may use."""

    vendor: Vendor
    name: str  # the first one's
    driver: str = ""
    uuids: tuple[str, ...] = ()  # NVIDIA's
    devices: tuple[Path, ...] = ()  # AMD's device files, which are all that its GPUs need
    visible: Mapping[str, str] = field(default_factory=dict)  # the scheduler's choice among them


def find(vendor: Vendor | None, host: Host, system: Path = _SYSTEM) -> Gpus | None:
    """Return the vendor's GPUs, if any. `system` is the directory that holds dev/ and sys/."""
    visible = {name: host.environ[name] for name in _SCHEDULER_VARIABLES if name in host.environ}
    if vendor == "nvidia":
        return _nvidia(host, system, visible)
    return _amd(system, visible) if vendor else None


def _nvidia(host: Host, system: Path, visible: Mapping[str, str]) -> Gpus | None:
    if program := host.which("nvidia-smi"):
        query = (program, "--query-gpu=uuid,driver_version,name", "--format=csv,noheader")
        answer = process.run(query, env=host.environ, capture=True, timeout=60)
        if rows := re.findall(r"^(GPU-\S+), (\S+), (.+)$", answer.stdout, re.M):
            uuids = tuple(row[0] for row in rows)
            return Gpus(vendor="nvidia", name=rows[0][2], driver=rows[0][1], uuids=uuids, visible=visible)
        if answer.status == _NO_DEVICES:
            return None
    # A GPU whose nvidia-smi is missing or broken is still a GPU: its checks must not be skipped.
    if any(system.glob("dev/nvidia[0-9]*")):
        driver = files.text_or_nothing(system / "sys/module/nvidia/version")
        return Gpus(vendor="nvidia", name="NVIDIA GPU", driver=driver, visible=visible)
    return None


def _amd(system: Path, visible: Mapping[str, str]) -> Gpus | None:
    if not (system / "dev/kfd").exists():
        return None
    # A job's cgroup makes the other GPUs' properties unreadable. The CPUs are nodes too, with no SIMDs.
    for path in sorted(system.glob("sys/class/kfd/kfd/topology/nodes/*/properties")):
        node = {
            key: int(value) for key, value in re.findall(r"^(\w+) (\d+)$", files.text_or_nothing(path), re.M)
        }
        if node.get("simd_count"):
            product = files.text_or_nothing(
                system / f"sys/class/drm/renderD{node.get('drm_render_minor')}/device/product_name"
            )
            target = node.get("gfx_target_version")
            gfx = f" (gfx{target // 10000}{target // 100 % 100:x}{target % 100:x})" if target else ""
            return Gpus(
                vendor="amd",
                name=(product or "AMD GPU") + gfx,
                driver=files.text_or_nothing(system / "sys/module/amdgpu/version"),
                devices=(system / "dev/kfd", system / "dev/dri"),
                visible=visible,
            )
    return None
