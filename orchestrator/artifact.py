"""A built image and its record: the only thing that one command hands to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.model import Check, Vendor

EngineName = Literal["apptainer", "docker"]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What an image is meant to hold and to run on: all that running, testing and delivering it needs."""

    versions: Mapping[str, str] = field(default_factory=dict)  # by component, implied partners included
    vendor: Vendor | None = None
    gpus: tuple[str, ...] = ()  # target architectures
    host_rocm: str | None = None  # the ROCm release that must be bound at ROCM_ROOT
    sites: tuple[str, ...] = ()
    tests: Mapping[str, str] = field(default_factory=dict)  # the user's own, by name


@dataclass(frozen=True, kw_only=True)
class Proof:
    """One run of the smoke tests, on the image with this digest."""

    digest: str
    at: str  # UTC, ISO 8601
    checks: tuple[Check, ...]
    host: str = ""
    site: str = ""
    gpu: str = ""  # the GPU on which the GPU checks ran; "" when they did not
    driver: str = ""

    @property
    def passed(self) -> bool:
        statuses = {check.status for check in self.checks}
        return "passed" in statuses and "failed" not in statuses

    @property
    def not_imported(self) -> tuple[str, ...]:
        """The frameworks that this run could not import, for lack of the host's ROCm or driver."""
        skipped = (check.name.partition("/") for check in self.checks if check.status == "skipped")
        return tuple(suite for suite, _, name in skipped if name == "import")

    def replaces(self, earlier: Proof) -> bool:
        """Whether this run makes an earlier one obsolete. It does not if it skipped what that one ran."""
        skipped = {check.name for check in self.checks if check.status == "skipped"}
        ran = {check.name for check in earlier.checks if check.status != "skipped"}
        return (earlier.gpu, earlier.site) == (self.gpu, self.site) and not ran & skipped


@dataclass(frozen=True, kw_only=True)
class Artifact:
    id: str
    image: str
    axes: Mapping[str, str]
    engine: EngineName  # the one that runs it: a SIF exported from Docker says "apptainer"
    location: str  # the SIF's absolute path, or the Docker tag
    digest: str  # "sha256:..." of the SIF, or the Docker image id
    size: int
    profile: Profile
    built_at: str = ""  # UTC, ISO 8601
    recipe_digest: str = ""
    inputs: Mapping[str, str] = field(default_factory=dict)  # a digest of each part of the recipe
    base: str = ""  # what it was really built on, in words
    compression: str = "gzip"
    steps: tuple[tuple[str, float], ...] = ()  # title and seconds
    space: tuple[tuple[str, int], ...] = ()  # the largest folders, and their bytes before compression
    stamp: str = ""  # the SIF's size and times when `digest` was last found true
    proofs: tuple[Proof, ...] = ()  # oldest first; see Proof.replaces
    pushed: tuple[str, ...] = ()  # references from which it can be pulled

    @property
    def verdict(self) -> Literal["untested", "failed", "cpu-tested", "gpu-tested"]:
        """A failure on one GPU stands until it passes there, whatever has passed elsewhere.

        An image stays untested until one run has imported all of its frameworks.
        """
        proofs = [proof for proof in self.proofs if proof.digest == self.digest]
        if not all(proof.passed for proof in proofs):
            return "failed"
        if all(proof.not_imported for proof in proofs):
            return "untested"
        return "gpu-tested" if any(proof.gpu for proof in proofs) else "cpu-tested"
