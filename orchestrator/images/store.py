"""Stores Artifacts in `images/` so that an image and its record stay consistent if orch is killed."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, OrchError, Where
from orchestrator.host import files, large_files
from orchestrator.model.artifact import Artifact, EngineName, ImageSpec, TestRun
from orchestrator.model.findings import Check

FORMAT = 1


def images_directory(root: Path) -> Path:
    return root / "images"


def sif_path(root: Path, variant_id: str) -> Path:
    return images_directory(root) / f"{variant_id}.sif"


def sbom_path(root: Path, variant_id: str, engine: EngineName) -> Path:
    return record_path(root, variant_id, engine).with_suffix(".cdx.json")


def wheels_directory(root: Path, variant_id: str) -> Path:
    return images_directory(root) / f"{variant_id}.wheels"


def log_path(root: Path, variant_id: str, activity: str) -> Path:
    return images_directory(root) / "logs" / f"{variant_id}.{activity}.log"


def record_path(root: Path, variant_id: str, engine: EngineName) -> Path:
    return images_directory(root) / (variant_id + (".docker.json" if engine == "docker" else ".json"))


def to_json(artifact: Artifact) -> str:
    """Serialize a record. A SIF is recorded by file name only, so the directory can be moved or copied."""
    location = artifact.location if artifact.engine == "docker" else Path(artifact.location).name
    data: dict[str, Any] = {"format": FORMAT, **asdict(artifact), "location": location}
    # Leave out what reading the record fills in again.
    for run, fields in zip(artifact.proofs, data["proofs"], strict=True):
        if replace(run, tests=None, targets=None).asked_by(artifact.profile) == run:
            del fields["tests"], fields["targets"]
    if not artifact.declared:
        del data["declared"]
    if artifact.source_date_epoch is None:
        del data["source_date_epoch"]
    for key in ("cpu_only", "unstated"):
        if not data["profile"][key]:
            del data["profile"][key]
    return json.dumps(data, indent=1) + "\n"


def read(path: Path) -> Artifact | None:
    """Read a record. Return None if it is missing or damaged, because a build will then replace it."""
    try:
        return parse(path.read_bytes(), path)
    except FileNotFoundError:
        return None


def parse(record: bytes, path: Path) -> Artifact | None:
    """Parse the record that is stored at `path`. Return None if it is damaged."""
    try:
        data = json.loads(record)
        if data["format"] > FORMAT:
            message = f"this record has format {data['format']}, from a newer orch"
            raise InputError(message, fix="upgrade orch", where=Where(str(path)))
        return _artifact(data, path.absolute().parent)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _artifact(data: dict[str, Any], directory: Path) -> Artifact:
    del data["format"]
    profile = data["profile"] | {
        key: tuple(data["profile"].get(key, ())) for key in ("gpus", "sites", "cpu_only", "unstated")
    }
    test_runs = map(_test_run, data["proofs"])
    data |= {"profile": ImageSpec(**profile), "proofs": tuple(test_runs), "pushed": tuple(data["pushed"])}
    data |= {key: tuple(map(tuple, data[key])) for key in ("steps", "space")}
    if data["engine"] == "apptainer":
        data["location"] = str(directory / Path(data["location"]).name)
    return Artifact(**data)


def _test_run(data: dict[str, Any]) -> TestRun:
    data["checks"] = tuple(Check(**check) for check in data["checks"])
    if "targets" in data:
        data["targets"] = tuple(data["targets"])
    return TestRun(**data)


def load(root: Path, variant_id: str, engine: EngineName = "apptainer") -> Artifact | None:
    """Return the variant's Artifact if its SIF is still the one that was recorded.

    A SIF whose size and timestamps are unchanged is not read. The Docker daemon is not queried.
    """
    path = record_path(root, variant_id, engine)
    if engine == "docker":
        return read(path)
    found = [artifact for artifact in (read(path), read(_pending(path))) if artifact]
    try:
        stamp = files.stamp(sif_path(root, variant_id))
        if unchanged := [artifact for artifact in found if artifact.stamp == stamp]:
            return unchanged[0]
        digest = files.digest(sif_path(root, variant_id)) if found else None
    except FileNotFoundError:
        return None
    return next((replace(artifact, stamp=stamp) for artifact in found if artifact.digest == digest), None)


def load_any(root: Path, variant_id: str) -> Artifact | None:
    """Return the variant's SIF, or else its Docker image."""
    return load(root, variant_id) or load(root, variant_id, "docker")


def docker_twin(root: Path, sif: Artifact) -> Artifact | None:
    """Return the Docker image that was built from the same inputs as a SIF."""
    image = load(root, sif.id, "docker") if sif.engine == "apptainer" else None
    return image if image and image.inputs == sif.inputs else None


def verify(artifact: Artifact) -> None:
    """Verify the digest of the whole SIF, to catch damage that does not change its timestamps."""
    if artifact.engine == "apptainer" and files.digest(Path(artifact.location)) != artifact.digest:
        message = f"{artifact.location} is corrupt: its digest has changed since it was built"
        raise OrchError(message, fix=f"orch build --force {artifact.id}")


def publish(root: Path, artifact: Artifact, staged: Path | None = None) -> Artifact:
    """Make `artifact` the current image, with the test results of any earlier build of the same bytes.

    For a SIF, `staged` is the finished file, on the same file system.
    """
    path = record_path(root, artifact.id, artifact.engine)
    with files.locked(_lock(path)):
        previous = load(root, artifact.id, artifact.engine)
        if outgoing := previous or read(path):
            if outgoing.proofs:
                files.write(_history(path, outgoing.digest), to_json(outgoing))
            if outgoing.digest == artifact.digest:
                artifact = replace(artifact, pushed=artifact.pushed or outgoing.pushed)
        artifact = _with_history(artifact, path)
        if staged:
            # The two renames are not atomic. Until the second, `load` finds the new record under its pending
            # name.
            if previous:
                files.write(path, to_json(previous))
            files.write(_pending(path), to_json(artifact))
            with large_files.freed_in_background(Path(artifact.location)):
                staged.replace(artifact.location)
            artifact = replace(artifact, stamp=files.stamp(Path(artifact.location)))
        files.write(path, to_json(artifact))
        _pending(path).unlink(missing_ok=True)
    return artifact


def update(root: Path, artifact: Artifact, change: Callable[[Artifact], Artifact]) -> Artifact:
    """Apply `change` to the image's record, even if another image has replaced this one in the meantime."""
    path = record_path(root, artifact.id, artifact.engine)
    with files.locked(_lock(path)):
        # A record stays in its place while its SIF is missing or damaged.
        current = load(root, artifact.id, artifact.engine) or read(path)
        if current is None or current.digest != artifact.digest:
            past = _history(path, artifact.digest)
            changed = change(replace(artifact, proofs=(read(past) or artifact).proofs))
            files.write(past, to_json(changed))
            return changed
        changed = change(current)
        files.write(path, to_json(changed))
        _pending(path).unlink(missing_ok=True)
        return changed


def require_writable(root: Path, artifact: Artifact) -> None:
    """Raise now if `update` could not lock the record later, so that no work is done in vain."""
    with files.locked_if_free(_lock(record_path(root, artifact.id, artifact.engine))):
        pass


def respecify(root: Path, artifact: Artifact, spec: ImageSpec) -> Artifact:
    """Store other tests or sites for the same image, and keep its test results."""
    return artifact if artifact.profile == spec else update(root, artifact, lambda old: old.with_spec(spec))


def settle(root: Path, artifact: Artifact) -> None:
    """Finish a `publish` that was interrupted."""
    if _pending(record_path(root, artifact.id, artifact.engine)).exists():
        update(root, artifact, lambda same: same)


def with_test_run(artifact: Artifact, proof: TestRun) -> Artifact:
    proof = proof.asked_by(artifact.profile)
    kept = (old for old in artifact.proofs if not proof.replaces(old))
    return replace(artifact, proofs=(*kept, proof))


def remember(home: Path, artifact: Artifact, run: TestRun) -> None:
    """Store a run of a SIF that is in no project. Its own directory may be read-only, or not the user's."""
    path = _outside(home, artifact.digest)
    with files.locked(_lock(path)):
        stored = read(path)
        earlier = replace(artifact, proofs=stored.proofs if stored else ())
        files.write(path, to_json(with_test_run(earlier, run)))


def remembered(home: Path, digest: str) -> Artifact | None:
    """Return the record that `remember` stored for this digest. Its location is not valid."""
    return read(_outside(home, digest))


def _outside(home: Path, digest: str) -> Path:
    return home / "tested" / f"{digest.rpartition(':')[2]}.json"


def _with_history(artifact: Artifact, record: Path) -> Artifact:
    past = read(_history(record, artifact.digest))
    # A failed `digest` check describes a damaged copy, which the new file replaces.
    runs = [run for run in past.proofs if all(each.name != "digest" for each in run.checks)] if past else []
    return reduce(with_test_run, artifact.proofs, replace(artifact, proofs=tuple(runs))) if runs else artifact


def _history(record: Path, digest: str) -> Path:
    """Return where the record of a replaced image is kept, in case the same bytes are built again."""
    return record.parent / ".history" / record.stem / f"{digest.rpartition(':')[2]}.json"


def _pending(record: Path) -> Path:
    return record.with_name(f".{record.name}.pending")


def _lock(record: Path) -> Path:
    return record.parent / ".locks" / record.name
