"""Fills the directory that a step sees as /.orch with the scripts, installers and host settings."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import lending, scripts, wheels
from orchestrator.engines.order import Order
from orchestrator.engines.tools import conda_tool
from orchestrator.recipe import WORKBENCH

CACHE = f"{WORKBENCH}/cache"
SOURCE = f"{WORKBENCH}/source"
OUT = f"{WORKBENCH}/out"
ENTRY = ("/bin/sh", f"{WORKBENCH}/step")

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_OF_THE_BASE = "10-docker2singularity 90-environment 91-environment"
_LOCK_CONDA_CACHE = f"""mkdir -p {CACHE}/conda
if command -v flock >/dev/null; then exec 9>{CACHE}/conda/lock; flock 9; fi"""


@dataclass(frozen=True, kw_only=True)
class Job:
    """Describes one step in a form that either engine can run."""

    title: str
    script: str
    exports: tuple[str, ...] = ()  # the variables that the recipe has set so far, as shell lines
    files: Mapping[str, str] = field(default_factory=dict)
    installer: str | None = None
    download: int = 0  # bytes
    wheels: tuple[str, ...] = ()  # the locked Python requirements that it installs
    source: Path | None = None  # what the step sees as SOURCE
    key: str = ""  # a digest of everything here that can change the result


def prepare(folder: Path, job: Job, order: Order) -> dict[str, Path]:
    """Write the small files. Return the large ones to mount or upload, by their path in the build."""
    folder.mkdir(mode=0o755)
    lent = lending.variables(order.host) | {
        "ORCH_CACHE": CACHE,
        "ORCH_JOBS": str(order.cpus),
        "ORCH_MEMORY_MB": str(order.memory >> 20),
        "APT_CONFIG": f"{WORKBENCH}/apt.conf",
        "NETRC": f"{WORKBENCH}/netrc",
    }
    texts = {**job.files, "apt.conf": 'APT::Sandbox::User "root";\n'}
    texts["netrc"] = lending.netrc(order.host, order.credentials)
    if bundle := lending.ca_bundle(order.host):
        shutil.copyfile(bundle, folder / "ca-bundle.pem")
        lent |= dict.fromkeys(_CA_VARIABLES, f"{WORKBENCH}/ca-bundle.pem")
        texts["apt.conf"] += f'Acquire::https::CaInfo "{WORKBENCH}/ca-bundle.pem";\n'
    if mirror := lending.debian_mirror(order.host):
        texts["debian-mirror"] = mirror + "\n"
        lent |= {"ORCH_DEBIAN_MIRROR": mirror} if "ORCH_DEBIAN_MIRROR" in order.host.environ else {}
    texts["host.env"] = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in lent.items())
    texts["step"] = _step(job)
    for name, text in {**scripts.texts(), **texts}.items():
        (folder / name).write_text(text, "utf-8", "surrogateescape")
        (folder / name).chmod(0o755)
    large = {SOURCE: job.source} if job.source else {}
    if job.installer:
        large[f"{WORKBENCH}/{job.installer}"] = _installer(job.installer, order)
    return large


def _step(job: Job) -> str:
    return "\n".join(
        (
            f"for name in {_OF_THE_BASE}; do",
            '    if [ -f "/.singularity.d/env/$name.sh" ]; then command . "/.singularity.d/env/$name.sh"; fi',
            "done",
            f". {WORKBENCH}/host.env",
            *([_LOCK_CONDA_CACHE] if job.installer == "micromamba" else []),
            *job.exports,
            "umask 022",
            "cd /",
            f"exec /bin/sh -ec {shlex.quote(job.script)}\n",
        )
    )


def _installer(name: str, order: Order) -> Path:
    return wheels.uv_program() if name == "uv" else conda_tool(order.host, order.task, name) / "bin" / name
