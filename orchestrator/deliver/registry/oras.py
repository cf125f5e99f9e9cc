"""Stores a SIF, its record and its SBOM in a registry.

Apptainer pulls only a manifest whose one layer is the SIF. So the record and the SBOM have a manifest of
their own, tagged after the image's digest. Unlike the referrers API, that works on every registry.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from orchestrator.images.registry.repository import MANIFEST, Blob, Repository, digest_of

SIF = "application/vnd.sylabs.sif.layer.v1.sif"
SIF_TYPES = (SIF, "appliciation/vnd.sylabs.sif.layer.tar")  # Singularity 3.3 wrote the second, typo included
RECORD = "application/vnd.orch.record.v1+json"
SBOM = "application/vnd.cyclonedx+json"

_SIF_CONFIG = "application/vnd.sylabs.sif.config.v1+json"
_ATTACHMENTS_CONFIG = "application/vnd.orch.config.v1+json"
_TITLES = {RECORD: "record.json", SBOM: "sbom.cdx.json"}
_LARGEST_ATTACHMENT = 64 << 20


def put_sif(repository: Repository, path: Path, digest: str, title: str) -> bytes:
    """Upload the SIF, and return its manifest, which is not uploaded yet."""
    blob = Blob(SIF, digest, path.stat().st_size)
    repository.upload(blob, path)
    return _manifest(repository, _SIF_CONFIG, {title: blob})


def put_attachments(repository: Repository, image_digest: str, papers: Mapping[str, bytes]) -> None:
    """Upload the record and the SBOM, which `papers` holds by media type."""
    layers = {_TITLES[kind]: _put(repository, kind, content) for kind, content in papers.items()}
    repository.put_manifest(
        _attachments_tag(image_digest), _manifest(repository, _ATTACHMENTS_CONFIG, layers)
    )


def get_attachments(repository: Repository, image_digest: str) -> dict[str, bytes]:
    manifest = repository.manifest(_attachments_tag(image_digest))
    return {
        blob.media_type: repository.read(blob)
        for blob in (manifest.layers if manifest else ())
        if blob.media_type in _TITLES and blob.size <= _LARGEST_ATTACHMENT
    }


def _attachments_tag(image_digest: str) -> str:
    return image_digest.replace(":", "-") + ".orch"


def _put(repository: Repository, media_type: str, content: bytes) -> Blob:
    blob = Blob(media_type, digest_of(content), len(content))
    repository.upload(blob, content)
    return blob


def _manifest(repository: Repository, config_type: str, layers: Mapping[str, Blob]) -> bytes:
    def described(blob: Blob) -> dict[str, object]:
        return {"mediaType": blob.media_type, "digest": blob.digest, "size": blob.size}

    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": described(_put(repository, config_type, b"{}")),
        "layers": [
            described(blob) | {"annotations": {"org.opencontainers.image.title": title}}
            for title, blob in layers.items()
        ],
    }
    return json.dumps(manifest).encode()
