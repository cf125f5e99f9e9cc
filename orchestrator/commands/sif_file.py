"""Describes a SIF that the user gave by its path."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.images import store
from orchestrator.images.sif import container
from orchestrator.model.artifact import Artifact


def image_name(path: Path) -> str:
    """Return the name under which a file or directory is reported."""
    return path.resolve().name.removesuffix(".sif")


def recorded_image(path: Path) -> Artifact | None:
    """Return the record beside the SIF, or beside the file that it links to. The digest is not verified."""
    if not path.is_file():
        raise InputError(f"{path} is not a file", fix="give the path of a SIF, or the name of an image")
    for sif in (path.absolute(), path.resolve()):
        record = store.read(sif.with_suffix(".json"))
        if record and record.engine == "apptainer":
            return replace(record, location=str(sif))
    return None


def verified_image(path: Path) -> Artifact:
    """Return the SIF's record. It is an error if there is none, or if it describes another file."""
    record = recorded_image(path)
    container.read(path)
    if not record or (record.stamp != files.stamp(path) and record.digest != files.digest(path)):
        message = f"{path} has no record beside it, or is not the file that its record describes"
        fix = "get it with 'orch pull', or make it the 'base' of an image and build that"
        raise InputError(message, fix=fix)
    return record


def inspected_image(path: Path, host: Host) -> Artifact:
    """Describe a SIF that has no record, from the files in it."""
    from orchestrator import audit

    return Artifact(
        id=image_name(path),
        image=image_name(path),
        axes={},
        engine="apptainer",
        location=str(path.resolve()),
        profile=audit.detect(path.resolve(), host),
        digest=files.digest(path),
        size=path.stat().st_size,
    )
