"""Provides helpers for the checks that load GPU libraries and compile GPU kernels without a GPU."""

import ctypes
import os
import re
import struct
import subprocess
from typing import List, Sequence

from harness import Config, Failure, Skip, compute_capabilities, require

# These are the machine numbers in the ELF header of a GPU binary.
MACHINES = {"amd": 224, "nvidia": 190}


def require_rocm(config: Config) -> None:
    if config.lacks_rocm:
        raise Skip("it needs the host's ROCm: load that module, and test again")


def vendor_of(config: Config) -> str:
    """Return the image's GPU vendor, or skip the check if that vendor's libraries are unavailable here."""
    if config.vendor is None:
        raise Skip("the image is not meant for a GPU")
    require_rocm(config)
    return config.vendor


def targets_of(config: Config) -> List[str]:
    """Return the architectures to compile for, such as gfx90a or sm_80."""
    if config.vendor == "amd":
        return [target for target in config.targets if target.startswith("gfx")] or ["gfx90a"]
    return [f"sm_{number}" for number in compute_capabilities(config)]


def open_library(name: str) -> ctypes.CDLL:
    """Open a library and resolve all of its symbols."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOW)
    except OSError as error:
        raise Failure(f"{os.path.basename(name)} cannot be loaded: {error}") from None


def run_tool(argv: Sequence[str]) -> str:
    """Run a compiler or a linker, and return its output."""
    try:
        ended = subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise Failure(f"{argv[0]} cannot be started: {error.strerror}") from None
    output = ended.stdout.decode(errors="replace")
    if ended.returncode:
        print(output)
        reason = next((line for line in output.splitlines() if "error" in line), output.strip())
        raise Failure(f"{argv[0]} failed with exit status {ended.returncode}: {reason[:300]}")
    return output


def require_gpu_binary(data: bytes, vendor: str, target: str) -> None:
    """Fail unless the data contains an ELF file for this vendor's GPUs."""
    header = rb"(?s)\x7fELF.{14}" + re.escape(struct.pack("<H", MACHINES[vendor]))
    require(re.search(header, data), f"the compiler produced no machine code for {target}")


def check_cudnn_parts() -> None:
    """Make the loaded cuDNN 9 open its parts, and compare their releases.

    The parts of cuDNN 8 cannot all be opened without the driver.
    """
    try:
        cudnn = ctypes.CDLL("libcudnn.so.9", os.RTLD_NOLOAD)
    except OSError:
        return
    for part in ("Graph", "Ops", "Cnn", "Adv"):
        status = getattr(cudnn, f"cudnn{part}VersionCheck")()
        require(
            status == 0,
            f"libcudnn_{part.lower()}.so.9 is missing, or is from another release than the rest of cuDNN "
            f"(status {status})",
        )
