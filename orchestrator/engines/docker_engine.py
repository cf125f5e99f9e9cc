"""Implements Engine for Docker and Podman. Imports are inside the methods, because the SDK loads slowly."""

from __future__ import annotations

from orchestrator.artifact import Artifact, EngineName
from orchestrator.engines.launch import Runner
from orchestrator.engines.order import Built, Order
from orchestrator.host import Host
from orchestrator.task import Task


class DockerEngine:
    def outputs(self, *, sif: bool) -> tuple[EngineName, ...]:
        return ("docker", "apptainer") if sif else ("docker",)

    def build(self, order: Order, *, sif: bool) -> tuple[Built, ...]:
        from orchestrator.engines import docker_build

        image = docker_build.build(order)
        return (image, docker_build.export(image, order)) if sif else (image,)

    def is_present(self, artifact: Artifact, host: Host) -> bool:
        from orchestrator.engines import docker_build

        return docker_build.is_present(artifact, host)

    def runner(self, artifact: Artifact, host: Host, task: Task) -> Runner:
        from orchestrator.engines.docker_runner import DockerRunner

        return DockerRunner(artifact, host)
