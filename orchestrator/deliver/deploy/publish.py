"""Deploys a release: sends and verifies all its files, and then makes it current with one rename."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from orchestrator.deliver.deploy.release import MODULE_LUA, MODULE_TCL, Release
from orchestrator.deliver.deploy.remote import Remote
from orchestrator.deliver.deploy.transfer import LargeFile, send
from orchestrator.host.task import Task


@dataclass(frozen=True, kw_only=True)
class Deployed:
    """The result of a deployment. Its paths are on the target machine."""

    module: str
    modulefiles: str  # for `module use`
    current: str  # a link that follows later deployments
    release: str  # never changes
    sent: int  # bytes of large files


def deploy(remote: Remote, release: Release, task: Task, *, tcl: bool, keep: int | None) -> Deployed:
    home = f"{remote.folder.rstrip('/')}/images/{release.id}"
    # A release is named after its contents, so deploying the same files again changes nothing.
    fingerprint = hashlib.sha256()
    for path, content in _encoded(release, home).items():
        fingerprint.update(
            repr((path, content.digest if isinstance(content, LargeFile) else content)).encode()
        )
    name = fingerprint.hexdigest()[:12]

    sent = send(remote, release.id, name, _encoded(release, f"{home}/{name}"), task)
    modulefile = (release.version, MODULE_TCL) if tcl else (f"{release.version}.lua", MODULE_LUA)
    remote.ask(["switch", release.image, *modulefile], task)
    if keep:
        remote.ask(["prune", keep], task)
    return Deployed(
        module=f"{release.image}/{release.version}",
        modulefiles=f"{remote.folder.rstrip('/')}/modulefiles",
        current=f"{home}/current",
        release=f"{home}/{name}",
        sent=sent,
    )


def _encoded(release: Release, directory: str) -> dict[str, bytes | LargeFile]:
    return {
        path: content.encode() if isinstance(content, str) else content
        for path, content in release.contents(directory).items()
    }
