"""Defines what a container engine must do, and lists the engines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from orchestrator.artifact import Artifact, EngineName
from orchestrator.engines.apptainer_engine import ApptainerEngine
from orchestrator.engines.docker_engine import DockerEngine
from orchestrator.engines.launch import Runner
from orchestrator.engines.order import Built, Order
from orchestrator.host import Host
from orchestrator.task import Task


class Engine(Protocol):
    """Builds images, and runs commands in them."""

    def outputs(self, *, sif: bool) -> tuple[EngineName, ...]:
        """Return, for each image that `build` produces, the engine that runs it. A SIF comes last."""

    def build(self, order: Order, *, sif: bool) -> tuple[Built, ...]:
        """Build the images that `outputs` lists. With `sif`, one of them is a SIF."""

    def is_present(self, artifact: Artifact, host: Host) -> bool:
        """Return whether the engine still has the image of a record that was just loaded."""

    def runner(self, artifact: Artifact, host: Host, task: Task) -> Runner:
        """Return a Runner for the image."""


ENGINES: Mapping[EngineName, Engine] = {"apptainer": ApptainerEngine(), "docker": DockerEngine()}
