"""Runs a Recipe's stages and steps, on either engine."""

from __future__ import annotations

import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from orchestrator import fingerprint, scripts
from orchestrator.engines.order import Order
from orchestrator.engines.workbench import OUT, SOURCE, Job
from orchestrator.errors import OrchError
from orchestrator.process import Completed
from orchestrator.recipe import WORKBENCH, Copy, Env, Stage
from orchestrator.render import commands


class Floor(Protocol):
    """Builds one stage, starting from its base."""

    base: str  # a description of the base that was really used

    def apply(self, job: Job, upcoming: Sequence[Job]) -> bool:
        """Add the step's changes, and run it unless they are cached. Return whether it ran."""

    def collect(self, job: Job, into: Path) -> None:
        """Run a step, save what it writes to OUT, and discard its other changes."""


Ground = TypeVar("Ground", bound=Floor)


def _key(job: Job, order: Order) -> str:
    copied = fingerprint.of_path(job.source, order.host) if job.source else ""
    used = scripts.used_by("\n".join((job.script, *job.files.values())))
    return fingerprint.of(job.script, job.exports, job.files, copied, used)


def check(done: Completed, job: Job, order: Order) -> None:
    """Raise unless the step's result may be cached."""
    fix = "check the log to see where it hung; 'timeout' in the matrix, or --timeout, allows more time"
    done.check(f"step '{job.title}'", fix=fix if done.timed_out else "")
    if job.source and job.key != _key(job, order):
        raise OrchError(f"{job.source} changed while it was being copied", fix="build again")


class Assembly(Generic[Ground]):
    def __init__(self, order: Order, begin: Callable[[Stage], Ground]) -> None:
        self.timings: list[tuple[str, float]] = []
        self._order = order
        self._begin = begin
        self._floors: dict[str, Ground] = {}

    def run(self) -> Ground:
        """Build every stage, and return the last one."""
        order = self._order
        for stage in order.recipe.stages:
            start = time.monotonic()
            floor = self._floors[stage.name] = self._begin(stage)
            self.timed(f"base {stage.base}", start)
            jobs = self._jobs(stage)
            for index, job in enumerate(jobs):
                start = time.monotonic()
                ran = floor.apply(job, jobs[index + 1 :])
                if not ran:
                    order.task.log(f"cached: {job.title}")
                self.timed(job.title + ("" if ran else " (cached)"), start)
            if stage.export:
                exported = self._fetch(stage.name, stage.export)
                shutil.copytree(exported, order.exports, symlinks=True, dirs_exist_ok=True)
        floor.collect(Job(title="inventory", script=f"{WORKBENCH}/inventory {OUT}"), order.inventory)
        return floor

    def timed(self, title: str, start: float) -> None:
        self.timings.append((title, round(time.monotonic() - start, 2)))

    def _jobs(self, stage: Stage) -> list[Job]:
        jobs, exports = [], []
        for action in commands.actions(self._order.recipe, stage):
            if isinstance(action, Env):
                exports.append(commands.export(action))
                continue
            if isinstance(action, Copy):
                job = self._copying(action)
            else:
                job = Job(
                    title=action.title,
                    script=action.script,
                    exports=tuple(exports),
                    files=action.files,
                    installer=action.installer,
                    download=action.download,
                    wheels=action.wheels,
                )
            jobs.append(replace(job, key=_key(job, self._order)))
        return jobs

    def _copying(self, step: Copy) -> Job:
        source = (
            self._fetch(step.stage, step.source) if step.stage else (self._order.root / step.source).resolve()
        )
        return Job(title=f"copy {step.source}", script=commands.copying(step, SOURCE), source=source)

    def _fetch(self, stage: str, path: str) -> Path:
        folder = self._order.work / f"from-{fingerprint.of(stage, path)[:12]}"
        if not folder.exists():
            script = shlex.join([f"{WORKBENCH}/copy", f"--from={path}", f"--to={OUT}/item"])
            self._floors[stage].collect(Job(title=f"fetch {path}", script=script), folder)
        return folder / "item"
