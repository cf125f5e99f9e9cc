"""Compresses a build's layers in the background. One core is left to the steps for as long as any may run."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from orchestrator.host import files
from orchestrator.host.task import Task
from orchestrator.images.sif.write import ahead
from orchestrator.images.sif.write import layer as packing

Early = Future[ahead.Compressed]


class Packer:
    def __init__(self, cpus: int, task: Task) -> None:
        self._cpus = cpus
        self._task = task
        self._cores = threading.Semaphore(max(cpus - 1, 1))
        self._layers, self._early = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._packing: list[Future[None]] = []
        self._stopped = threading.Event()

    def start_early(self, directory: Path) -> Early:
        """Start on the files of `directory/tree`, which a later step will link into its layer."""
        return self._early.submit(
            ahead.compress, directory, threads=self._cpus, cancel=self._stopped, cores=self._cores
        )

    def start(self, layer: Path, lock: Path, below: Sequence[Path], early: Early | None) -> None:
        self._packing.append(self._layers.submit(self._pack, layer, lock, below, early))

    def finish(self) -> None:
        """Use every core, and wait for the layers."""
        self._cores.release()
        for future in self._packing:
            future.result()

    def stop(self) -> None:
        """Finish the layer that is being packed, for the next build, and drop all other work."""
        self._cores.release()
        self._layers.shutdown(cancel_futures=True)
        self._stopped.set()
        self._early.shutdown(cancel_futures=True)

    def _pack(self, layer: Path, lock: Path, below: Sequence[Path], early: Early | None) -> None:
        if early:
            self._task.wait_for(early)
        with files.locked(lock, waiting=self._task.check_cancelled):
            if not packing.is_packed(layer):
                packing.pack(
                    layer,
                    threads=self._cpus,
                    cancel=self._task.cancel,
                    below=below,
                    cores=self._cores,
                    scratch=layer.parent,  # Every build clears this of what a killed one left.
                    begun=early.result() if early and not early.exception() else None,
                )
