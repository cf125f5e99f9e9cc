"""Tells the files that a def's %pre and %setup write from those that are edited while it builds.

Only the time of a change can tell them apart, and Apptainer's log says when those sections start and end.
"""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from orchestrator.buildfile import context
from orchestrator.errors import OrchError
from orchestrator.host import sources
from orchestrator.host.task import Task
from orchestrator.model.build_file import BuildFile

Inputs = TypeVar("Inputs")

_SCRIPT_STARTS = re.compile(r"INFO:.* Running (pre|setup) scriptlet")
_SCRIPT_HAS_ENDED = re.compile(
    r"INFO:.* (Copying .+ to |Running (post scriptlet|testscript)|Adding |Creating (SIF|sandbox))"
)
_LOG_DELAY_NS = 10**9  # a script may have run for this long before its start is read from the log


class _Status(NamedTuple):
    changed_ns: int
    inode: int
    size: int


class InputWatch:
    """Watches the files that a def reads, from its creation until `inputs_to_record` is called."""

    def __init__(self, file: BuildFile, root: Path) -> None:
        self._file = file
        self._root = root
        self._known = self._statuses()
        self._in_script = False
        self._has_run_script = False
        self._edited: set[Path] = set()
        self._doubtful: set[Path] = set()  # a script may have written these, or read them before an edit

    def following(self, task: Task) -> Task:
        """Return a task for `apptainer build`, whose output this watch reads."""

        def write(text: str) -> None:
            for line in text.split("\n"):
                if not self._in_script and _SCRIPT_STARTS.search(line):
                    self._script_started()
                elif self._in_script and _SCRIPT_HAS_ENDED.search(line):
                    self._script_ended()
            task.write(text)

        return replace(task, write=write)

    def inputs_to_record(self, before: Inputs, after: Inputs, task: Task) -> Inputs:
        """Choose between the digests from before and after the build, or raise if a file was edited."""
        if before == after:
            return after
        if edited := self._edited | self._changed(self._statuses()):
            raise OrchError(f"{min(edited)} changed during the build", fix=sources.CHANGED_FIX)
        if self._doubtful:
            task.note(
                f"{min(self._doubtful)} changed while %setup ran, which may have read it, "
                "so the image counts as stale; build it again"
            )
            return before
        return after

    def _script_started(self) -> None:
        if self._has_run_script:  # An earlier stage has copied its files.
            statuses = self._statuses()
            started_ns = time.time_ns() - _LOG_DELAY_NS
            changed = self._changed(statuses) & statuses.keys()
            self._edited |= {path for path in changed if statuses[path].changed_ns < started_ns}
        self._in_script = True

    def _script_ended(self) -> None:
        statuses = self._statuses()
        # %files has yet to copy its files, so it takes their new contents, whoever wrote them.
        outputs = {*context.copied_files(self._file, self._root), *context.written_files(self._file)}
        self._doubtful |= (self._changed(statuses) & self._known.keys()) - outputs
        self._known = statuses
        self._in_script = False
        self._has_run_script = True

    def _changed(self, statuses: dict[Path, _Status]) -> set[Path]:
        return {path for path, _ in statuses.items() ^ self._known.items()}

    def _statuses(self) -> dict[Path, _Status]:
        statuses = {}
        for path in context.watched_files(self._file, self._root):
            with contextlib.suppress(OSError):
                status = path.stat()
                if not path.is_dir():
                    statuses[path] = _Status(status.st_ctime_ns, status.st_ino, status.st_size)
        return statuses
