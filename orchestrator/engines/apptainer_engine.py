"""Implements Engine for Apptainer. Imports are inside the methods, so that an up-to-date build stays fast."""

from __future__ import annotations

from pathlib import Path

from orchestrator.artifact import Artifact, EngineName
from orchestrator.engines.launch import Runner
from orchestrator.engines.order import Built, Order
from orchestrator.host import Host
from orchestrator.task import Task


class ApptainerEngine:
    def outputs(self, *, sif: bool) -> tuple[EngineName, ...]:
        return ("apptainer",)

    def build(self, order: Order, *, sif: bool) -> tuple[Built, ...]:
        from orchestrator.engines import apptainer_build

        return (apptainer_build.build(order),)

    def is_present(self, artifact: Artifact, host: Host) -> bool:
        return Path(artifact.location).is_file()

    def runner(self, artifact: Artifact, host: Host, task: Task) -> Runner:
        from orchestrator.engines.apptainer import Apptainer
        from orchestrator.engines.apptainer_runner import ApptainerRunner

        return ApptainerRunner(Apptainer.find(host, task), Path(artifact.location), host)
