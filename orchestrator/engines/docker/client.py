"""Connects to Docker or Podman, and turns every failure into one of orch's errors."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import docker
import docker.errors
import requests
import urllib3

from orchestrator.errors import CommandError, HostError
from orchestrator.host.machine import Host
from orchestrator.host.task import Task

CACHE_REPOSITORY = "orch-cache"  # its tags are the cached steps and the imported bases
CACHE_VOLUME = "orch-downloads"

# This is a socket timeout. Committing a layer of several gigabytes is one call with no output.
_SILENCE_SECONDS = 3600
_TRANSPORT = (requests.RequestException, urllib3.exceptions.HTTPError, docker.errors.StreamParseError)


@contextlib.contextmanager
def connected(host: Host) -> Iterator[docker.APIClient]:
    address = host.redact(host.environ.get("DOCKER_HOST", "its default socket"))
    try:
        client = docker.from_env(environment=dict(host.environ), timeout=30).api
    except docker.errors.DockerException as error:
        reason = host.redact(_reason(error))
        fix = "start the daemon, point DOCKER_HOST at one, or use --engine apptainer, which needs none"
        raise HostError(f"cannot reach Docker at {address}: {reason}", fix=fix) from None
    client.timeout = _SILENCE_SECONDS
    try:
        yield client
    except docker.errors.APIError as error:
        raise CommandError("Docker refused a request", output=[str(error.explanation or error)]) from None
    except _TRANSPORT:
        fix = "check the daemon's log to see why it stopped, restart it, and repeat the command"
        raise HostError(f"lost the connection to the Docker daemon at {address}", fix=fix) from None
    except docker.errors.DockerException as error:
        raise CommandError("the Docker client failed", output=[str(error)]) from None
    finally:
        client.close()


def _reason(error: docker.errors.DockerException) -> str:
    text = str(error)
    if "Permission" in text:
        return "permission denied"
    if re.search("FileNotFoundError|Connection refused", text):
        return "nothing answers there"
    return text


def image_id(client: docker.APIClient, name: str) -> str | None:
    try:
        return str(client.inspect_image(name)["Id"])
    except docker.errors.NotFound:
        return None


def follow(events: Iterable[dict[str, Any]], task: Task) -> list[dict[str, Any]]:
    """Read a stream to its end, and return its events except progress. Raise on an error event."""
    seen = []
    for event in events:
        task.check_cancelled()
        if failure := (event.get("errorDetail") or {}).get("message") or event.get("error"):
            task.log(failure)
            raise CommandError("Docker reported a failure", output=failure.splitlines())
        ticks = event.get("progressDetail") or {}
        if ticks.get("total"):
            task.progress(ticks.get("current", 0), ticks["total"])
        else:
            seen.append(event)
            if text := " ".join(
                str(event[key]).strip() for key in ("id", "status", "stream") if key in event
            ):
                task.log(text)
    return seen
