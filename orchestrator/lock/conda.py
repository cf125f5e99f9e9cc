"""Solves a conda environment for an image, independently of what the host has installed."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.host import files, passthrough
from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.lock.lockfile import CondaPackage
from orchestrator.model import scripts

# The GPU is on the cluster, so the solver assumes a driver that supports every CUDA release. `check`
# validates the real driver.
_VIRTUAL = {"__unix": "0", "__linux": "4.18", "__cuda": "99"}


def solve(
    wanted: Mapping[str, Any], keep: Iterable[CondaPackage], machine: str, host: Host, task: Task
) -> tuple[CondaPackage, ...]:
    request = {
        "specs": wanted["specs"],
        "channels": wanted["channels"],
        "platform": "linux-" + ("64" if machine == "x86_64" else machine),
        "virtual": _VIRTUAL | {"__glibc": wanted["glibc"]},
        "keep": {package.name: package.file.rpartition("/")[2] for package in keep},
    }
    if not any("cuda" in spec.lower() or "gpu" in spec.lower() for spec in wanted["specs"]):
        del request["virtual"]["__cuda"]  # otherwise packages pull in gigabytes of unwanted CUDA
    environment = passthrough.client_environment(host) | {
        "RATTLER_CACHE_DIR": str(host.downloads / "rattler")
    }
    with files.scratch(host.home / "tmp") as directory:
        (directory / "request.json").write_text(json.dumps(request))
        done = task.run(
            [*scripts.CONDA_CLIENT, "solve", directory / "request.json"], env=environment, capture=True
        )
    return tuple(
        CondaPackage(**package) for package in json.loads(done.check("solving the conda packages").stdout)
    )
