"""Builds one stage for the Apptainer engine, as a stack of cached layers on which the next step runs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator import bases, files, fingerprint
from orchestrator.engines import copies, furnishing, steps, workbench
from orchestrator.engines.fallback import substitute
from orchestrator.engines.importing import import_base
from orchestrator.engines.layers import Layer, LayerCache
from orchestrator.engines.order import Order
from orchestrator.engines.prefetch import prefetching
from orchestrator.engines.rootless import Rootless
from orchestrator.engines.workbench import Job
from orchestrator.errors import CommandError
from orchestrator.host import require_space
from orchestrator.recipe import WORKBENCH, Stage, is_local
from orchestrator.sif import layer as packing

_MAX_OVERLAID = 100  # layers whose names fit in the options of one mount
# A package is kept unpacked, installed and packed. Measured on JAX, that is 8 times its download; on CUDA, 5.
_GROWTH = 5
_HEADROOM = 200_000_000


class LayerFloor:
    def __init__(
        self,
        stage: Stage,
        order: Order,
        cache: LayerCache,
        jail: Callable[[], Rootless],
        stack: contextlib.ExitStack,
    ) -> None:
        self._order = order
        self._cache = cache
        self._jail = jail
        self._stack = stack
        self._prefetch = stack.enter_context(prefetching(stage, order))
        self._copied = 0  # how many of the layers the full copy holds
        self.base, first = self._import(stage)
        self.layers = [first]

    def _import(self, stage: Stage) -> tuple[str, Layer]:
        order = self._order

        def imported(base: str) -> Layer:
            def make(work: Path) -> None:
                order.task.step(f"base {stage.base}")
                require_space(work, _HEADROOM + ((order.root / base).stat().st_size if is_local(base) else 0))
                import_base(base, work / "tree", order)
                furnishing.furnish(work / "tree")

            key = fingerprint.of_base(order.root / base, order.host) if is_local(base) else base
            return self._cache.obtain(order.generation, key, f"base {stage.base}", make)

        wanted = bases.with_digest(stage.base, stage.digest)
        try:
            return wanted, imported(wanted)
        except CommandError as failure:
            archive, words = substitute(stage.base, failure, order)
            return words, imported(str(archive))

    def apply(self, job: Job, upcoming: Sequence[Job]) -> bool:
        def make(work: Path) -> None:
            self._order.task.step(job.title)
            require_space(work, _HEADROOM + _GROWTH * sum(each.download for each in (job, *upcoming)))
            if job.wheels:
                self._prefetch.wait(job.wheels)
            for later in upcoming:
                if later.wheels:
                    self._prefetch.start(later.wheels)
            if job.installer == "micromamba":
                self._prefetch.inflate()
            self._run(job, work)

        self.layers.append(self._cache.obtain(self.layers[-1].id, job.key, job.title, make))
        return self.layers[-1].is_new

    def collect(self, job: Job, into: Path) -> None:
        into.mkdir()
        with files.scratch(self._cache.folder) as work:
            self._run(job, work, out=into)

    def _run(self, job: Job, work: Path, out: Path | None = None) -> None:
        order, jail = self._order, self._jail()
        bench = work / "bench"
        work.chmod(0o700)  # It holds the host's settings, including secrets.
        mounted = [(source, path, False) for path, source in workbench.prepare(bench, job, order).items()]
        mounted += [
            (order.host.downloads, workbench.CACHE, True),
            *([(out, workbench.OUT, True)] if out else []),
        ]
        for source, path, _ in mounted:
            place = bench / Path(path).name
            place.mkdir() if source.is_dir() else place.touch()
        binds = [(bench, WORKBENCH, False), *mounted]
        for own in map(Path, ("/etc/hosts", "/etc/resolv.conf")):
            furnishing.file(work / own.name, own.read_text(errors="replace") if own.exists() else "")
            binds.append((work / own.name, str(own), True))
        enter = functools.partial(jail.enter, task=order.task, argv=workbench.ENTRY, binds=binds)

        if jail.overlay and len(self.layers) <= _MAX_OVERLAID:
            furnishing.folder(work / "tree")
            lowers = [self._scaffold / "tree", *(layer.tree for layer in reversed(self.layers))]
            steps.check(enter(work, lowers), job, order)
            return
        for layer in self.layers[self._copied :]:
            packing.apply(layer.path, self._copy / "tree")
        packing.apply(self._scaffold, self._copy / "tree")
        self._copied = len(self.layers)
        before = None if out else copies.snapshot(self._copy / "tree")
        steps.check(enter(self._copy, None), job, order)
        if before is not None:
            copies.save_changes(self._copy / "tree", before, work)
            self._copied += 1

    @functools.cached_property
    def _copy(self) -> Path:
        return self._stack.enter_context(files.scratch(self._cache.folder))

    @functools.cached_property
    def _scaffold(self) -> Path:
        """Make a layer of mount points that is not in the image. It also hides symlinks at those paths."""
        layer = self._stack.enter_context(files.scratch(self._cache.folder))
        for name in ("", "proc", "sys", "dev", "etc", WORKBENCH[1:]):
            furnishing.folder(layer / "tree" / name)
        for name in ("hosts", "resolv.conf"):
            furnishing.file(layer / "tree/etc" / name, "")
        return layer
