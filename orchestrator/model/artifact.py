"""Defines a built image and its record, which is the only thing that one command passes to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from orchestrator.model.findings import Check
from orchestrator.model.variant import Vendor

EngineName = Literal["apptainer", "docker"]

# Part of the record format: a record's `base` ends with this if the base was bootstrapped.
BOOTSTRAPPED = "bootstrapped from Debian's packages"


@dataclass(frozen=True, kw_only=True)
class ImageSpec:
    """Describes an image's intended contents and targets, as needed to run, test and deliver it."""

    versions: Mapping[str, str] = field(default_factory=dict)  # by component, including implied components
    vendor: Vendor | None = None
    gpus: tuple[str, ...] = ()  # target architectures
    host_rocm: str | None = None  # the ROCm release that must be bound at ROCM_ROOT
    sites: tuple[str, ...] = ()
    tests: Mapping[str, str] = field(default_factory=dict)  # the user's own tests, by name


@dataclass(frozen=True, kw_only=True)
class TestRun:
    """The results of one run of the smoke tests on the image with this digest."""

    __test__ = False  # stops pytest from collecting this class because of its name

    digest: str
    at: str  # UTC, ISO 8601
    checks: tuple[Check, ...]
    host: str = ""
    site: str = ""
    gpu: str = ""  # the GPU on which the GPU checks ran; "" when they did not
    driver: str = ""
    stale: tuple[str, ...] = ()  # the fields of the image's profile that have changed since this run

    @property
    def passed(self) -> bool:
        statuses = {check.status for check in self.checks}
        return "passed" in statuses and "failed" not in statuses

    @property
    def not_imported(self) -> tuple[str, ...]:
        """The frameworks that this run could not import because the host lacks ROCm or a driver."""
        skipped = (check.name.partition("/") for check in self.checks if check.status == "skipped")
        return tuple(suite for suite, _, name in skipped if name == "import")

    def replaces(self, earlier: TestRun) -> bool:
        """Return whether this run supersedes an earlier one.

        It does not if it skipped a check that the earlier run performed, or if it failed before it reached
        a check that failed then.
        """
        statuses = {check.name: check.status for check in self.checks}
        ran = [check for check in earlier.checks if check.status != "skipped"]
        skipped = any(statuses.get(check.name) == "skipped" for check in ran)
        unreached = any(check.status == "failed" and check.name not in statuses for check in ran)
        same_place = (earlier.gpu, earlier.site) == (self.gpu, self.site)
        return same_place and not skipped and (self.passed or not unreached)


@dataclass(frozen=True, kw_only=True)
class Artifact:
    id: str
    image: str
    axes: Mapping[str, str]
    engine: EngineName  # the engine that runs it; "apptainer" for a SIF exported from Docker
    location: str  # the SIF's absolute path, or the Docker tag
    digest: str  # "sha256:..." of the SIF, or the Docker image id
    size: int
    profile: ImageSpec
    built_at: str = ""  # UTC, ISO 8601
    recipe_digest: str = ""
    inputs: Mapping[str, str] = field(default_factory=dict)  # a digest of each part of the recipe
    base: str = ""  # a description of the base that was actually used
    compression: str = "gzip"
    steps: tuple[tuple[str, float], ...] = ()  # title and seconds
    space: tuple[tuple[str, int], ...] = ()  # the largest directories and their uncompressed sizes
    stamp: str = ""  # the SIF's size and timestamps when `digest` was last verified
    proofs: tuple[TestRun, ...] = ()  # oldest first; see TestRun.replaces
    pushed: tuple[str, ...] = ()  # references from which it can be pulled

    def with_spec(self, spec: ImageSpec) -> Artifact:
        """Return the same image with other tests or sites. Its test results are kept, and marked as stale."""
        changed = {
            each.name for each in fields(spec) if getattr(spec, each.name) != getattr(self.profile, each.name)
        }
        runs = tuple(replace(run, stale=tuple(sorted({*run.stale, *changed}))) for run in self.proofs)
        return replace(self, profile=spec, proofs=runs)

    @property
    def bootstrapped(self) -> bool:
        return self.base.endswith(BOOTSTRAPPED)

    @property
    def needs_testing(self) -> bool:
        """Return whether the image has yet to pass with its current tests and sites."""
        return self.verdict in ("untested", "failed") or all(run.stale for run in self.proofs)

    @property
    def verdict(self) -> Literal["untested", "failed", "cpu-tested", "gpu-tested"]:
        """The overall test status of the image.

        A failure on one GPU counts until the tests pass on that GPU, whatever has passed elsewhere. An image
        stays untested until one run has imported all of its frameworks.
        """
        test_runs = [test_run for test_run in self.proofs if test_run.digest == self.digest]
        if not all(test_run.passed for test_run in test_runs):
            return "failed"
        test_runs = [
            test_run for test_run in test_runs if "tests" not in test_run.stale
        ]  # those passed other tests
        if all(test_run.not_imported for test_run in test_runs):
            return "untested"
        return "gpu-tested" if any(test_run.gpu for test_run in test_runs) else "cpu-tested"
