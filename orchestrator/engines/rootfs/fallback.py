"""Substitutes a bootstrapped Debian base when the registry cannot be reached."""

from __future__ import annotations

from pathlib import Path

from orchestrator.diagnose import is_unreachable
from orchestrator.engines.request import BuildRequest
from orchestrator.engines.rootfs.bootstrap import bootstrap
from orchestrator.errors import CommandError
from orchestrator.images import bases
from orchestrator.model.artifact import BOOTSTRAPPED


def substitute(base: str, failure: CommandError, order: BuildRequest) -> tuple[Path, str]:
    """Return a root file system of the same Debian release and its description, or raise `failure`."""
    release = bases.debian_release(base)
    if not (release and is_unreachable(failure.output)):
        raise failure
    if not order.may_bootstrap:
        failure.fix = "make the registry reachable, name a file in 'base:', or leave out --no-bootstrap"
        raise failure
    order.task.note(f"the registry of {base} cannot be reached, so Debian {release} is {BOOTSTRAPPED}")
    return bootstrap(release, order.host, order.task), f"{base}, {BOOTSTRAPPED}"
