"""Builds for Apptainer: runs the steps that are not cached, and joins the layers into a SIF."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator import files, fingerprint
from orchestrator.engines import furnishing, layers, rootless
from orchestrator.engines.apptainer import Apptainer
from orchestrator.engines.layer_floor import LayerFloor
from orchestrator.engines.layers import Layer, LayerCache
from orchestrator.engines.order import Built, Order
from orchestrator.engines.steps import Assembly
from orchestrator.host import file_system, is_networked, require_space
from orchestrator.recipe import Env
from orchestrator.render import commands
from orchestrator.render.definition import definition, runtime_sections
from orchestrator.sif import image
from orchestrator.sif.layer import CorruptLayer


def build(order: Order) -> Built:
    return mending(order, lambda stack: _build(order, stack))


def mending(order: Order, work: Callable[[contextlib.ExitStack], Built]) -> Built:
    """Run `work`, and repeat it after discarding a corrupt layer, which is only detected when it is read."""
    discarded = set()
    while True:
        try:
            with contextlib.ExitStack() as stack:
                return work(stack)
        except CorruptLayer as error:
            if error.layer in discarded:
                raise
            order.task.note("a cached step is damaged, and is run again")
            discarded.add(error.layer)
            layers.discard(error.layer)


def _build(order: Order, stack: contextlib.ExitStack) -> Built:
    for stale in order.work.glob("[!.]*"):  # left by a pass that found a corrupt layer
        files.remove(stale)
    order.host.downloads.mkdir(parents=True, exist_ok=True)
    cache = LayerCache(order.host, order.task, stack)
    jail = functools.cache(lambda: _jail(order))
    assembly = Assembly(order, lambda stage: LayerFloor(stage, order, cache, jail, stack))
    floor = assembly.run()
    start = time.monotonic()
    exports = [commands.export(step) for step in order.recipe.stages[-1].steps if isinstance(step, Env)]
    built = seal(floor.layers, exports, order.recipe.labels, cache, order)
    assembly.timed("pack", start)
    return replace(built, base=floor.base, steps=tuple(assembly.timings))


def _jail(order: Order) -> rootless.Rootless:
    jail = rootless.detect(order.host)
    order.task.log(f"rootless mode: {jail.mode}, {'with' if jail.overlay else 'without'} overlays")
    for variable, path in (("ORCH_HOME", order.host.home), ("APPTAINER_TMPDIR", order.host.temporary)):
        if is_networked(kind := file_system(path)):
            order.task.note(
                f"{path} is on a network file system ({kind}), which has no overlays and makes builds slow: "
                f"point {variable} at a local disk"
            )
            break
    return jail


def seal(
    stack: Sequence[Layer], exports: Sequence[str], labels: Mapping[str, str], cache: LayerCache, order: Order
) -> Built:
    """Add the image's variables and labels on top of the layers, and write the SIF."""
    order.task.step("pack")
    base = stack[0].tree
    labels = {**furnishing.base_labels(base), **labels}
    text = definition(order.id, order.recipe, order.root)

    def describe(work: Path) -> None:
        furnishing.describe(
            work / "tree", base, exports, labels, text, runtime_sections(order.recipe, order.root)
        )

    top = cache.obtain(stack[0].id, fingerprint.of(exports, labels, text), f"labels of {order.id}", describe)
    paths = [layer.path for layer in (*stack, top)]
    cache.finish_packing()
    require_space(order.work, sum((path / "packed").stat().st_size for path in paths))
    compression = order.recipe.compression
    if compression == "gzip" and order.host.environ.get("ORCH_PACKER") != "mksquashfs":
        written = image.write(paths, order.sif, definition=text, labels=labels, cancel=order.task.cancel)
    else:
        mksquashfs = Apptainer.find(order.host, order.task).helper("mksquashfs")
        with files.scratch(cache.folder) as scratch:
            written = image.write_with_mksquashfs(
                paths,
                order.sif,
                compression=compression,
                mksquashfs=mksquashfs,
                definition=text,
                labels=labels,
                scratch=scratch,
                task=order.task,
            )
    return Built(
        location=str(order.sif),
        digest=written.digest,
        size=written.size,
        base="",
        space=written.space,
        sif=order.sif,
    )
