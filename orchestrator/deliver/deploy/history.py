"""Reads the releases of a deployment, and finds what changed from one to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.deliver.deploy.release import RECORD, SBOM
from orchestrator.deliver.deploy.remote import Remote
from orchestrator.host.task import Task
from orchestrator.images import store
from orchestrator.images.sbom_packages import Packages, packages_in
from orchestrator.model.artifact import Artifact


@dataclass(frozen=True, kw_only=True)
class StoredRelease:
    id: str
    name: str
    deployed_at: str  # UTC, ISO 8601
    current: bool
    previous: str | None  # the release that a rollback from this one returns to
    record: Artifact | None  # as it was when deployed; None for a release without a container

    @property
    def directory(self) -> str:
        return f"images/{self.id}/{self.name}"


@dataclass(frozen=True)
class PackageChange:
    manager: str  # see `Packages`
    name: str
    before: str | None
    after: str | None


def releases(remote: Remote, task: Task) -> dict[str, list[StoredRelease]]:
    """Return each variant's releases, the most recently deployed first."""
    rows: dict[str, list[list[str]]] = {}
    for entry in remote.ask(["releases"], task).split():
        variant_id, *row = entry.split(",")
        rows.setdefault(variant_id, []).append(row)
    return {variant_id: _of_variant(remote, variant_id, own, task) for variant_id, own in rows.items()}


def _of_variant(
    remote: Remote, variant_id: str, rows: Sequence[list[str]], task: Task
) -> list[StoredRelease]:
    names = [name for _, name, _, _ in rows]
    return [
        StoredRelease(
            id=variant_id,
            name=name,
            deployed_at=datetime.fromtimestamp(int(time), UTC).isoformat(),
            current=name == current,
            # Release 0.1.0 of orch did not record what a deployment replaced.
            previous=replaced if replaced in names else older,
            record=_record(remote, f"images/{variant_id}/{name}/{RECORD}", task),
        )
        for (current, name, time, replaced), older in zip(rows, [*names[1:], None], strict=True)
    ]


def _record(remote: Remote, path: str, task: Task) -> Artifact | None:
    return store.parse(remote.read(path, task), Path(path))


def packages(remote: Remote, release: StoredRelease, task: Task) -> Packages | None:
    """Return the packages in the release's SBOM, or None if it has no readable one."""
    return packages_in(remote.read(f"{release.directory}/{SBOM}", task))


def changes(before: Packages, after: Packages) -> tuple[PackageChange, ...]:
    """Return the added, removed and changed packages, with Python's first."""
    keys = sorted(before.keys() | after.keys(), key=lambda key: (key[0] != "pypi", key))
    return tuple(
        PackageChange(*key, before.get(key), after.get(key))
        for key in keys
        if before.get(key) != after.get(key)
    )
