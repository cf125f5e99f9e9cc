"""Finds environment variables that prevent an image from using its GPUs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from orchestrator.facts.tables import load_table, source
from orchestrator.model.findings import Finding
from orchestrator.model.variant import Vendor

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def switched_off(
    env: Mapping[str, str], components: Collection[str], vendor: Vendor, gpus: Collection[str]
) -> Iterator[tuple[str, Finding]]:
    """Yield the name of each variable that disables the GPU, with an error that describes it."""
    for row in load_table("switches")["switch"]:
        name = row["name"]
        applies = row.get("vendor", vendor) == vendor and (
            "framework" not in row or row["framework"] in components
        )
        if applies and name in env and not re.fullmatch(row["allowed"], env[name], re.S):
            yield name, _error(name, env[name], "switches the GPU off")
    if vendor == "amd" and (found := re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", env.get(_OVERRIDE, ""))):
        pretended = f"gfx{found[1]}{found[2]}{int(found[3]):x}"
        # Radeon GPUs of one generation can run each other's code, which is the variable's purpose.
        for gpu in gpus:
            if gpu.startswith("gfx") and gpu != pretended and (gpu[:-2] != pretended[:-2] or gpu[3] == "9"):
                yield _OVERRIDE, _error(_OVERRIDE, found[0], f"makes ROCm run {pretended} code on the {gpu}")


def _error(name: str, value: str, effect: str) -> Finding:
    return Finding(
        level="error",
        message=f"{name}={value[:80]!r} {effect}",
        fix=f"remove {name}; to use it for one command, set it on that command's line",
        source=source("switches", "release"),
    )
