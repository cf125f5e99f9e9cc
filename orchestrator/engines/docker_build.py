"""Builds an image with Docker or Podman, and exports it to a SIF."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from pathlib import Path

import docker

from orchestrator.artifact import Artifact
from orchestrator.engines import furnishing
from orchestrator.engines.apptainer_build import mending, seal
from orchestrator.engines.docker_client import connected, image_id
from orchestrator.engines.docker_export import export_files, variables_of
from orchestrator.engines.docker_floor import DockerFloor, container, remove_leftovers
from orchestrator.engines.layers import LayerCache
from orchestrator.engines.order import Built, Order
from orchestrator.engines.steps import Assembly
from orchestrator.host import Host, require_space
from orchestrator.recipe import DEFAULT_PATH, Env
from orchestrator.render import commands


def is_present(artifact: Artifact, host: Host) -> bool:
    with connected(host) as client:
        return image_id(client, artifact.location) == artifact.digest


def build(order: Order) -> Built:
    with connected(order.host) as client, order.host.using_downloads():
        remove_leftovers(client)
        network = order.network or _default_network(client, order)
        assembly = Assembly(order, lambda stage: DockerFloor(stage, order, client, network))
        floor = assembly.run()
        variables = (step for step in order.recipe.stages[-1].steps if isinstance(step, Env))
        env = commands.resolved(variables, {"PATH": DEFAULT_PATH} | variables_of(floor.config.get("Env")))
        repository = f"orch/{order.image}"
        digest = floor.finish(repository, order.id, env, dict(order.recipe.labels))
        size = client.inspect_image(digest)["Size"]
    location, timings = f"{repository}:{order.id}", tuple(assembly.timings)
    return Built(location=location, digest=digest, size=size, base=floor.base, steps=timings)


def _default_network(client: docker.APIClient, order: Order) -> str | None:
    if any(network["Driver"] == "bridge" for network in client.networks()):
        return None
    order.task.note("this Docker daemon has no bridge network, so the build uses the host's")
    return "host"


def export(image: Built, order: Order) -> Built:
    """Export the image to a SIF, with the packer that the Apptainer engine uses."""
    start = time.monotonic()
    with connected(order.host) as client:
        config = client.inspect_image(image.digest)["Config"]

        def flatten(work: Path) -> None:
            order.task.step("export")
            require_space(work, 2 * image.size)
            with container(client, image.digest, command=["true"]) as name:
                export_files(client, name, work / "tree", image.location, order.task)
            furnishing.furnish(work / "tree")

        def pack(stack: contextlib.ExitStack) -> Built:
            cache = LayerCache(order.host, order.task, stack)
            layer = cache.obtain("docker", image.digest, f"export of {image.location}", flatten)
            exports = [
                commands.export(Env(*pair))
                for pair in variables_of(config["Env"]).items()
                if pair[0].isidentifier()
            ]
            return seal([layer], exports, config.get("Labels") or {}, cache, order)

        sif = mending(order, pack)
    return replace(sif, base=image.base, steps=(*image.steps, ("export", round(time.monotonic() - start, 2))))
