"""Runs steps in sequence in one container, because starting a container can require a full unpack.

If a step hangs or kills the container, only that step fails. The rest continue in a new container.
"""

from __future__ import annotations

import collections
import json
import os
import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.engines.launch import Launch, Runner
from orchestrator.errors import Cancelled, CommandError
from orchestrator.host.process import TAIL_LINES
from orchestrator.host.task import Task
from orchestrator.model.findings import Check

# This variable holds the marker that distinguishes reports from a step's other output.
MARK = "ORCH_SMOKE_MARK"
PYTHON = '"$(command -v python || echo python3)"'  # the image's Python, in a step's script
START = "start"
_START_SECONDS = 1800  # allows for unpacking many gigabytes from a busy file system
_SUITE_GRACE = 30  # lets a suite's own timeout, which gives more detail, expire first
_DRIVER = f'for step do /bin/sh -ec "$step" >&2; echo "${MARK} exit $?" >&2; done'


@dataclass(frozen=True)
class SessionStep:
    """A shell script to run. A `suite` reports its own checks, and the output of a `query` is not logged."""

    name: str
    script: str
    kind: Literal["command", "suite", "query"] = "command"


@dataclass(frozen=True)
class StepResult:
    check: Check
    output: tuple[str, ...] = ()  # what was printed while it ran
    version: str = ""  # the version of the framework that an import check loaded
    interrupted: bool = False  # whether a timeout, a kill or an error of the daemon ended the container


def run_steps(
    runner: Runner, launch: Launch, steps: Sequence[SessionStep], task: Task, limit: float
) -> list[StepResult]:
    """Run the steps and return their results, starting with the result of START.

    `launch` provides everything except the command.
    """
    results: list[StepResult] = []
    left = list(steps)
    while not results or left:
        start, *rest = (
            reader := _container(runner, launch, [SessionStep(START, ":"), *left], task, limit)
        ).results
        left = list(reader.steps)
        if start.check.status == "failed":
            earlier = results[1:]
            skipped = (
                Check(name=step.name, status="skipped", detail="the image did not start") for step in left
            )
            return [start, *earlier, *map(StepResult, skipped)]
        results += rest if results else [start, *rest]
    return results


def _container(runner: Runner, launch: Launch, steps: list[SessionStep], task: Task, limit: float) -> _Reader:
    reader = _Reader(steps, task, limit)
    argv = ("/bin/sh", "-c", _DRIVER, "sh", *(step.script for step in steps))
    launch = replace(launch, argv=argv, env={**launch.env, MARK: reader.mark})
    interrupted = True
    try:
        ended = runner.run(launch, replace(task, cancel=reader.overdue), reader.feed)
        trouble = f"the container ended with exit status {ended.status}"
        interrupted = ended.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    except Cancelled:
        task.check_cancelled()
        trouble = f"still running after {reader.overdue.allowed:g} s"
    except CommandError as error:
        for line in error.output:
            reader.feed(line)
        trouble = error.message
    if reader.steps:
        reader.end_step(trouble)
        reader.results[-1] = replace(reader.results[-1], interrupted=interrupted)
    return reader


class _Watchdog(threading.Event):
    """An event that is set when the task is cancelled or the timeout expires."""

    def __init__(self, cancel: threading.Event) -> None:
        super().__init__()
        self._cancel = cancel
        self.wind(_START_SECONDS)

    def wind(self, seconds: float) -> None:
        self.since, self.allowed = time.monotonic(), seconds

    def is_set(self) -> bool:
        return self._cancel.is_set() or time.monotonic() > self.since + self.allowed


class _Reader:
    """Turns one container's output into results."""

    def __init__(self, steps: Sequence[SessionStep], task: Task, limit: float) -> None:
        self.steps = collections.deque(steps)  # the first one is running
        self.results: list[StepResult] = []
        self.mark = f"orch-{os.urandom(8).hex()}"
        self.overdue = _Watchdog(task.cancel)
        self._task, self._limit = task, limit
        self._output: collections.deque[str] = collections.deque(maxlen=TAIL_LINES)
        self._reported: set[str] = set()  # the running suite's statuses, and "done"

    def feed(self, line: str) -> None:
        text, marked, report = line.partition(f"{self.mark} ")
        if text or not marked:
            self._output.append(self._task.redact(text))
            if not self.steps or self.steps[0].kind != "query":
                self._task.log(text)
        if not marked or not self.steps:
            return
        if report.startswith("exit "):
            self._exited(report.split()[1])
        elif report.startswith("working"):
            self._wind()
        elif report.startswith("done"):
            self._reported.add("done")
        else:
            self._suite_reported(report)

    def end_step(self, trouble: str, *, silently: bool = False) -> None:
        step = self.steps.popleft()
        if not silently:
            last = ((trouble and _exception(self._output)) or _last_line(self._output))[:400]
            seconds = round(time.monotonic() - self.overdue.since, 2)
            detail = ": ".join(filter(None, (trouble, last))) if trouble or step.name != START else ""
            check = Check(
                name=step.name, status="failed" if trouble else "passed", detail=detail, seconds=seconds
            )
            self._add(check, logged=bool(trouble) or step.kind != "query")
        self._reported.clear()
        self._wind()

    def _exited(self, status: str) -> None:
        trouble = "" if status == "0" else f"exit status {status}"
        if self.steps[0].kind != "suite":
            self.end_step(trouble)
        elif "done" not in self._reported or not self._reported & {"passed", "failed", "skipped"}:
            self.end_step(f"the suite ended early, with exit status {status}")
        else:
            self.end_step(trouble, silently=not trouble or "failed" in self._reported)
        if self.steps and self.steps[0].kind != "query":
            self._task.step(f"test {self.steps[0].name.removeprefix('tests/')}")

    def _suite_reported(self, report: str) -> None:
        version = ""
        try:
            fields = dict(json.JSONDecoder().raw_decode(report)[0])
            version = str(fields.pop("version", ""))
            check = Check(**fields)
        except (ValueError, TypeError):
            check = Check(
                name=self.steps[0].name,
                status="failed",
                detail=f"the suite sent an invalid report: {report[:200]}",
            )
        self._reported.add(check.status)
        self._add(replace(check, detail=self._task.redact(check.detail)), version=version)
        self._wind()

    def _add(self, check: Check, *, logged: bool = True, version: str = "") -> None:
        self.results.append(StepResult(check, tuple(self._output), version))
        self._output.clear()
        if logged:
            log_check(check, self._task)

    def _wind(self) -> None:
        if not self.steps:
            self.overdue.wind(_START_SECONDS)  # allows for removing the unpacked image
        else:
            self.overdue.wind(self._limit + (_SUITE_GRACE if self.steps[0].kind == "suite" else 0))


def _last_line(output: Sequence[str]) -> str:
    return next((line.strip() for line in reversed(output) if line.strip()), "")


def _exception(output: Sequence[str]) -> str:
    """Return the exception of the last traceback. Its message may go on for several lines."""
    exception, in_traceback = "", False
    for line in output:
        if line.startswith('  File "'):
            in_traceback = True
        elif in_traceback and line.strip() and not line[0].isspace():
            exception, in_traceback = line.strip(), False
    return exception


def log_check(check: Check, task: Task) -> None:
    task.log(f"{check.status}: {check.name}" + (f": {check.detail}" if check.detail else ""))
