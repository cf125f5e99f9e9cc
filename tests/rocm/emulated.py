"""Runs a command in an image, with real ROCm libraries and an emulated gfx90a."""

import os
import subprocess

from orchestrator.host import files, process
from tests.rocm import compilation, topology, workarounds

_LIBRARY = "/opt/emulator.so"
_SCRATCH = "/opt/emulator"
# Full autotuning is too slow to emulate. JAX 0.4.35, which goes with ROCm 6, cannot convolve without any.
NO_AUTOTUNING = "--xla_gpu_autotune_level=0"
LEAST_AUTOTUNING = "--xla_gpu_autotune_level=1 --xla_gpu_autotune_max_solutions=1"
# A core dump would hold all of the device's memory.
_WITHOUT_CORE_DUMPS = ("/bin/sh", "-c", 'ulimit -c 0 && exec /usr/bin/env "$@"', "sh")


def run(apptainer, rocm, image, argv, *, host, env=None, binds=(), timeout=1800):
    """Returns a CompletedProcess with text output, or raises subprocess.TimeoutExpired.

    `env` overrides the image's variables and the defaults here. `binds` are as Apptainer's --bind takes them.
    """
    miopen_6 = workarounds.binds(rocm)
    variables = {
        "LD_PRELOAD": _LIBRARY,
        "EMULATOR_SYSFS": f"{_SCRATCH}/sysfs",
        "XLA_FLAGS": LEAST_AUTOTUNING if miopen_6 else NO_AUTOTUNING,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "MIOPEN_FIND_MODE": "FAST",
        # Compiled kernels go to a new directory, so that no run depends on an earlier one.
        "MIOPEN_USER_DB_PATH": _SCRATCH,
        "MIOPEN_CUSTOM_CACHE_DIR": _SCRATCH,
        "XDG_CACHE_HOME": _SCRATCH,
        **(env or {}),
    }
    library = compilation.cached(host)
    with files.scratch(host.temporary) as scratch:
        topology.write(scratch / "sysfs", os.cpu_count())
        mounts = [f"{rocm}:/opt/rocm:ro", f"{library}:{_LIBRARY}:ro", f"{scratch}:{_SCRATCH}"]
        command = [
            *(apptainer.program, "--silent", "exec", *apptainer.exec_flags, "--cleanenv"),
            *(f"--bind={mount}" for mount in (*mounts, *miopen_6, *binds)),
            *(image, *_WITHOUT_CORE_DUMPS, *(f"{name}={value}" for name, value in variables.items()), *argv),
        ]
        done = process.run(list(map(str, command)), env=apptainer.env, capture=True, timeout=timeout)
    errors = "".join(f"{line}\n" for line in done.output)
    if done.timed_out:
        raise subprocess.TimeoutExpired(argv, timeout, stderr=errors)
    return subprocess.CompletedProcess(argv, done.status, done.stdout, errors)
