"""Examines this machine and compares it with a site's profile, without changing anything."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from orchestrator.commands.doctor import host_checks, site_comparison
from orchestrator.errors import OrchError
from orchestrator.host.machine import Host
from orchestrator.model.findings import Finding
from orchestrator.sites import Site

Examination = Callable[[Host], Iterable[Finding]]


def examine(host: Host, site: Site | None) -> dict[str, tuple[Finding, ...]]:
    """Return the findings by topic. An error means that no build or run can succeed."""
    topics: dict[str, Examination] = dict(host_checks.TOPICS)
    if site:
        topics["site"] = partial(site_comparison.compare, site)

    def findings_of(examination: Examination) -> tuple[Finding, ...]:
        try:
            return tuple(examination(host))
        except OrchError as error:
            return (Finding(level="error", message=host.redact(error.message), fix=error.fix),)
        except OSError as error:
            message = f"{error.filename}: {error.strerror}"
            return (Finding(level="error", message=message, fix="set ORCH_HOME to a directory that you own"),)

    with ThreadPoolExecutor(len(topics)) as pool:
        return dict(zip(topics, pool.map(findings_of, topics.values()), strict=True))
