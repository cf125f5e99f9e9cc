"""Supplies the Host and the Task of a command that was called without them."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.host.machine import Host
from orchestrator.host.task import Task


def host_and_task(host: Host | None, task: Task | None) -> tuple[Host, Task]:
    """Return the two, by default this machine and a silent task. The task always redacts secrets."""
    host = host or Host.current()
    return host, replace(task or Task(), redact=host.redact)
