"""Expands an image's axes into combinations of values (cells), and gives each an id."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from orchestrator import facts
from orchestrator.matrix.image import Combination, Image

MAX_ID = 120  # a Docker tag has at most 128 characters


def size(image: Image) -> int:
    """Return an upper bound on the number of cells, without expanding them."""
    return math.prod(map(len, image.axes.values())) + len(image.include)


def combinations(image: Image) -> list[Combination]:
    """Return every combination, minus `exclude`, plus `include`, as GitHub Actions does.

    An entry of `include` extends each combination whose values it does not change. If there is none, it
    becomes a new cell.
    """
    excluded = defaultdict(set)
    for rule in image.exclude:
        excluded[tuple(rule)].add(tuple(rule.values()))
    combinations = itertools.product(*image.axes.values()) if image.axes or not image.include else ()
    kept = [
        combination
        for combination in (dict(zip(image.axes, values, strict=True)) for values in combinations)
        if not any(tuple(combination[axis] for axis in axes) in values for axes, values in excluded.items())
    ]
    added = []
    for rule in image.include:
        fixed = {axis: value for axis, value in rule.items() if axis in image.axes}
        matching = [combination for combination in kept if fits(combination, fixed)]
        for combination in matching:
            combination.update(rule)
        if not matching:
            added.append(rule)
    return _distinct([*kept, *added])


def pinned_combinations(image: Image, pins: Mapping[str, str]) -> list[Combination]:
    """Return the cells with these values. If the file lists none, these values replace the listed ones."""
    listed = combinations(image)
    if matching := [combination for combination in listed if fits(combination, pins)]:
        return matching
    axes = {axis: (pins[axis],) if axis in pins else values for axis, values in image.axes.items()}
    fixed = {axis: value for axis, value in pins.items() if axis in axes}
    candidates = (
        combination for combination in combinations(replace(image, axes=axes)) if fits(combination, fixed)
    )
    return _distinct(
        {**combination, **pins} for combination in candidates if pins.keys() <= combination.keys()
    )


def fits(cell: Combination, wanted: Combination) -> bool:
    return wanted.items() <= cell.items()


def _distinct(found: Iterable[Combination]) -> list[Combination]:
    return list({frozenset(combination.items()): combination for combination in found}.values())


def axes_in(identifier: str, image: Image) -> dict[str, str]:
    """Return the axis values that appear in a variant's id."""
    found = {}
    for axis in image.axis_names:
        pattern = rf"-{axis}(\d[^-]*)" if axis in facts.axes() else rf"-{re.escape(axis)}_([^-]+)"
        if value := re.search(pattern, identifier.removeprefix(image.name)):
            found[axis] = value[1]
    return found


def variant_id(image: str, cell: Combination) -> str:
    """Return an id that depends neither on other cells nor on the order in which the axes are written.

    A digest of the cell is appended if the readable part could be the same for two cells.
    """
    components = sorted(axis for axis in cell if axis in facts.axes())
    own = sorted(axis for axis in cell if axis not in facts.axes())
    words = [f"{axis}{cell[axis]}" for axis in components] + [f"{axis}_{cell[axis]}" for axis in own]
    exact = "-".join((image, *words))
    readable = re.sub(
        r"[^a-z0-9]+", lambda run: run[0] if run[0] in "._" and len(run[0]) == 1 else "-", exact.lower()
    )
    readable = readable[:MAX_ID].rstrip("._-")
    if readable == exact and not any("_" in cell[axis] and "-" in cell[axis] for axis in own):
        return readable
    digest = hashlib.sha256(repr(sorted(cell.items())).encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{readable[: MAX_ID - 9].rstrip('._-')}-{digest}"
