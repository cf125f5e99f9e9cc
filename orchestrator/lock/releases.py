"""Finds when the locked versions of packages were uploaded."""

from __future__ import annotations

import contextlib
import datetime
import json
from collections.abc import Iterable, Sequence

from orchestrator.errors import CommandError
from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.lock import conda, python, resolution, sources
from orchestrator.lock.lockfile import Lock, PythonPackage, python_version
from orchestrator.lock.updates import normal_name
from orchestrator.model import indexes
from orchestrator.model.variant import Variant


def release_dates(
    lock: Lock, variant: Variant, names: Iterable[str], host: Host, task: Task
) -> dict[str, datetime.date]:
    """Return the day, in UTC, on which the locked version of each named pip or conda package was uploaded.

    The keys are the names as given. A package is left out if its index does not say, or cannot be reached.
    """
    given = {name: normal_name(name) for name in names}
    if not lock.stages:
        return {}
    *_, stage = lock.stages.values()
    from_conda = [package for package in stage.conda or () if normal_name(package.name) in given.values()]
    from_pip = [
        package for package in stage.python or () if package.name in given.values() and not package.url
    ]
    dates: dict[str, datetime.date] = {}
    with host.using_downloads():
        with contextlib.suppress(CommandError):
            dates |= {
                normal_name(name): day for name, day in conda.upload_days(from_conda, host, task).items()
            }
        with contextlib.suppress(CommandError):
            dates |= _from_indexes(from_pip, lock, variant, host, task)
    return {name: dates[normal] for name, normal in given.items() if normal in dates}


def _from_indexes(
    packages: Sequence[PythonPackage], lock: Lock, variant: Variant, host: Host, task: Task
) -> dict[str, datetime.date]:
    if not packages:
        return {}
    *_, stage = lock.stages.values()
    options = indexes.uv_options(word for step in stage.python_wanted.values() for word in step["options"])
    version = python_version(stage.conda or ())
    glibc = stage.conda_wanted.get("glibc", "2.28")
    if not version and lock.base and lock.base.python:
        version = lock.base.python.version
        glibc = lock.base.glibc or glibc
    with files.scratch(host.home / "tmp") as directory:
        uv = python.uv_for(
            variant, json.dumps(stage.python_wanted), version, glibc, lock.machine, host, task, directory
        )
        entries = resolution.files_of(packages, options, sources.with_hook(uv), directory)
    dates = {}
    for name, entry in entries.items():
        choices = entry.get("wheels") or [entry.get("sdist", {})]
        if times := [file["upload-time"] for file in choices if "upload-time" in file]:
            dates[name] = min(times).astimezone(datetime.UTC).date()
    return dates
