"""Manages the conda packages in the download cache: unpacks them early, and removes the unpacked copies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from orchestrator.engines.request import BuildRequest
from orchestrator.host import files
from orchestrator.host.machine import Host

_ARCHIVES = (".conda", ".tar.bz2")


class UnpackedPackages:
    """Keeps a stage's unpacked packages from the time that they are fetched until they are installed."""

    def __init__(self, request: BuildRequest, stack: contextlib.ExitStack) -> None:
        self._request = request
        self._lock = request.host.downloads / ".conda.lock"
        self._held = stack.enter_context(contextlib.ExitStack())
        self._pool = stack.enter_context(ThreadPoolExecutor(1))
        self._fetching: dict[str, Future[None]] = {}

    def start(self, step: str, fetch: Callable[[], None]) -> None:
        """Run `fetch` in the background, once for each step's key. If it fails, the step does the work."""
        if step not in self._fetching:
            self._hold()
            self._fetching[step] = self._pool.submit(fetch)

    @contextlib.contextmanager
    def installing(self, step: str) -> Iterator[None]:
        with self._held:
            self._hold()
            if fetching := self._fetching.pop(step, None):
                self._request.task.wait_for(fetching)
            yield
        if not self._request.keep_unpacked:
            self._pool.submit(remove_unpacked, self._request.host, self._lock)

    def _hold(self) -> None:
        waiting = self._request.task.check_cancelled
        self._held.enter_context(files.locked(self._lock, shared=True, waiting=waiting))


def archives(host: Host) -> Iterator[Path]:
    for directory, children, names in os.walk(host.downloads / "conda/pkgs"):
        children[:] = [name for name in children if not os.path.exists(f"{directory}/{name}/info/index.json")]
        yield from (Path(directory, name) for name in names if name.endswith(_ARCHIVES))


def remove_unpacked(host: Host, lock: Path) -> None:
    """Remove each package's directory if its archive is there, unless a build holds `lock`.

    micromamba unpacks it again when needed.
    """
    names = (str(path).removesuffix(".conda").removesuffix(".tar.bz2") for path in archives(host))
    if unpacked := [Path(name) for name in names if os.path.isdir(name)]:
        with files.scratch(host.downloads) as trash, files.locked_if_free(lock) as free:
            for number, path in enumerate(unpacked if free else ()):
                with contextlib.suppress(FileNotFoundError):
                    path.rename(trash / str(number))
