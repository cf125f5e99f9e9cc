"""Implements `orch fix`: finds a change to the matrix file that makes a broken image pass."""

from __future__ import annotations

import difflib
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.commands.build import BuildSettings
from orchestrator.commands.context import host_and_task
from orchestrator.commands.selection import Selector
from orchestrator.commands.trial_builds import TrialBuilds
from orchestrator.errors import OrchError
from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.host.task import Task, each
from orchestrator.lock.releases import release_dates
from orchestrator.model.variant import Variant
from orchestrator.parsing import textfile
from orchestrator.repair.candidates import Sources
from orchestrator.repair.changes import applied
from orchestrator.repair.search import Search
from orchestrator.repair.trial import Progress

TRIALS = 12


@dataclass(frozen=True, kw_only=True)
class Attempt:
    changes: tuple[str, ...]
    error: str | None  # None if the image passed


@dataclass(frozen=True, kw_only=True)
class FixReport:
    variant: Variant
    status: Literal["passes", "fixable", "fixed", "not-fixed"]
    errors: tuple[str, ...] = ()  # of the image as it was
    changes: tuple[str, ...] = ()
    diff: str = ""
    attempts: tuple[Attempt, ...] = ()


def fix(
    selector: Selector,
    *,
    apply: bool = False,
    trials: int = TRIALS,
    host: Host | None = None,
    task: Task | None = None,
) -> list[FixReport]:
    """Search for a fix of each selected variant. With `apply`, write the fixes to the matrix file."""
    host, task = host_and_task(host, task)
    file = selector.selection.matrix.path
    for variant in selector.selection.variants:
        variant.require_recipe("orch fix", f"edit {variant.build_file} itself")
    saved = file.read_bytes()
    encoding = textfile.encoding_of(saved)
    text = saved.decode(encoding)

    def fix_variant(variant: Variant, task: Task) -> FixReport:
        nonlocal text
        builds = TrialBuilds(selector, text, variant, BuildSettings(), host, task)
        broken = builds.attempt(())
        if broken is None or broken.progress is Progress.PASSED:
            return FixReport(variant=variant, status="passes")
        sources = Sources(
            apt=functools.cache(builds.apt_index),
            release_dates=lambda trial, names: (
                release_dates(trial.lock, trial.plan.variant, names, host, task) if trial.lock else {}
            ),
        )
        search = Search(builds.attempt, sources, trials)
        passed = search.run(broken)
        attempts = tuple(
            Attempt(changes=tuple(map(str, trial.changes)), error=next(iter(trial.errors), None))
            for trial in search.trials
        )
        if not passed:
            return FixReport(variant=variant, status="not-fixed", errors=broken.errors, attempts=attempts)
        before, text = text, applied(passed.changes, text, variant.image)
        return FixReport(
            variant=variant,
            status="fixed" if apply else "fixable",
            errors=broken.errors,
            changes=tuple(map(str, passed.changes)),
            diff=host.redact(_diff(before, text, file)),
            attempts=attempts,
        )

    reports = each(task, selector.selection.variants, lambda variant: variant.id, fix_variant)
    if apply and any(report.diff for report in reports):
        if file.read_bytes() != saved:
            raise OrchError(
                f"{file} was edited in the meantime, so it was not changed", fix="run 'orch fix' again"
            )
        with files.replacing(file.resolve()) as replacement:
            replacement.write_bytes(text.encode(encoding))
            replacement.chmod(file.stat().st_mode)
    return reports


def _diff(before: str, after: str, file: Path) -> str:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), file.name, file.name, lineterm="")
    return "\n".join(lines)
