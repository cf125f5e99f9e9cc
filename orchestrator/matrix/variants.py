"""From an image and one of its cells to a Variant."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from orchestrator import facts, units
from orchestrator.document import Node
from orchestrator.errors import did_you_mean
from orchestrator.matrix import values
from orchestrator.matrix.expand import variant_id
from orchestrator.matrix.image import Cell, Image
from orchestrator.matrix.packages import read_packages
from orchestrator.model import Variant
from orchestrator.sites import Site

Value = TypeVar("Value")

# With one more `$` in front, it is the text itself.
_PLACEHOLDER = re.compile(r"(\$?)(\$\{\{\s*(?:matrix\.)?([^{}\s]*)\s*\}\})")
_STRUCTURE = ("matrix", "include", "exclude", "extends", "default")


class Blueprint:
    """Makes the Variants of one image. Cells that agree in the axes its keys mention share the work."""

    def __init__(self, image: Image, folder: Path, sites: Mapping[str, Site]) -> None:
        self.image = image
        self._folder = folder
        self._sites = sites
        self._lineage = [
            Node({key: node for key, node in keys.items() if key not in _STRUCTURE}, image.where[""])
            for keys in image.lineage
        ]
        self._mentioned = sorted({axis for keys in self._lineage for axis in self._placeholders(keys)})
        self._made: dict[tuple[str, ...], Variant] = {}

    def variant(self, cell: Cell) -> Variant:
        key = tuple(cell.get(axis, "") for axis in self._mentioned)
        if key not in self._made:
            self._made[key] = self._read([_filled(keys, cell).table("") for keys in self._lineage])
        return replace(self._made[key], id=variant_id(self.image.name, cell), axes=dict(cell))

    def _placeholders(self, node: Node) -> Iterator[str]:
        if isinstance(node.value, dict):
            for key, child in node.value.items():
                yield from self._placeholders(Node(key, child.where))
                yield from self._placeholders(child)
        elif isinstance(node.value, tuple):
            for child in node.value:
                yield from self._placeholders(child)
        else:
            for escaped, text, word in _PLACEHOLDER.findall(node.value):
                if escaped:
                    continue
                if (axis := facts.component_name(word) or word) not in self.image.axis_names:
                    fix = f"{did_you_mean(word, self.image.axis_names)} (for the text itself, write ${text})"
                    raise node.error(f"image '{self.image.name}' has no axis '{word}'", fix)
                yield axis

    def _read(self, lineage: Sequence[Mapping[str, Node]]) -> Variant:
        """From parent to child, lists of steps and packages grow, tables merge, and the rest is replaced."""

        def last(key: str, read: Callable[[Node], Value], default: Value) -> Value:
            return next((read(keys[key]) for keys in reversed(lineage) if key in keys), default)

        def joined(key: str, read: Callable[[Node], Sequence[Value]]) -> tuple[Value, ...]:
            return tuple(value for keys in lineage if key in keys for value in read(keys[key]))

        folder = self._folder
        no_sites: tuple[Site, ...] = ()
        sites = last("sites", lambda node: values.sites(node, self._sites), no_sites)
        site_gpus = tuple(dict.fromkeys(gpu for site in sites for gpu in site.gpus))
        packages = read_packages(lineage, folder)
        return Variant(
            id=self.image.name,
            image=self.image.name,
            axes={},
            root=folder.absolute(),
            default=self.image.default,
            origins=dict(joined("from", values.origins)),
            source=dict(joined("source", lambda node: values.source(node, folder))),
            sites=tuple(site.name for site in sites),
            gpus=last("gpus", values.gpus, site_gpus),
            base=last("base", lambda node: values.base(node, folder), None),
            apt=tuple(dict.fromkeys((*joined("apt", values.apt), *packages.apt))),
            conda=tuple(packages.conda),
            channels=tuple(packages.channels),
            pip=tuple(packages.pip),
            constraints=tuple(packages.constraints),
            pip_options=tuple(packages.options),
            credentials=packages.credentials,
            copy=(*packages.copy, *joined("copy", lambda node: values.copies(node, folder))),
            run=(*packages.run, *joined("run", values.commands)),
            env=joined("env", values.variables),
            labels=dict(joined("labels", values.labels)),
            tests=dict(joined("tests", values.tests)),
            compression=last("compression", values.compression, "gzip"),
            timeout=last(
                "timeout", lambda node: units.parse_duration(node.text("'timeout'"), node.where), None
            ),
            where=self.image.where,
        )


def _filled(node: Node, cell: Cell) -> Node:
    """An axis that `include` gave only to other cells stands for nothing, as in GitHub Actions."""

    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(
            lambda found: found[2] if found[1] else cell.get(facts.component_name(found[3]) or found[3], ""),
            text,
        )

    if isinstance(node.value, dict):
        return replace(node, value={fill(key): _filled(child, cell) for key, child in node.value.items()})
    if isinstance(node.value, tuple):
        return replace(node, value=tuple(_filled(child, cell) for child in node.value))
    return Node(fill(node.value), node.where) if "${{" in node.value else node
