"""Turns the names, globs and paths that a user gives into variants, plans and built images."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from orchestrator import matrix
from orchestrator.commands import MATRIX_FILE
from orchestrator.errors import InputError, Where
from orchestrator.images import store
from orchestrator.matrix import Matrix
from orchestrator.model.artifact import Artifact, EngineName
from orchestrator.model.variant import Variant
from orchestrator.sites import Site, load_sites

if TYPE_CHECKING:
    from orchestrator.plan import Plan


@dataclass(frozen=True)
class Selection:
    """The variants that a Selector matched, in the order of the matrix file."""

    matrix: Matrix
    variants: tuple[Variant, ...]
    site: Site | None
    passed_over: tuple[str, ...] = ()  # images that also match --set, but are not built by default

    def plan(self, variant: Variant) -> Plan:
        """Resolve one variant. A command does this once, and passes the Plan on."""
        from orchestrator.plan import Plan  # `list` needs no components

        return Plan.of(variant, self.matrix.sites)

    def plans(self) -> Iterator[Plan]:
        """Resolve each variant in turn."""
        return map(self.plan, self.variants)


@dataclass(frozen=True)
class Selector:
    """The arguments with which every command chooses its variants. It reads the matrix file once."""

    names: Sequence[str] = ()  # image names, variant ids or globs; none selects the default images
    file: Path = MATRIX_FILE
    settings: Sequence[str] = ()  # each one AXIS=VALUE, as for --set
    everything: bool = False
    site: str | None = None

    @cached_property
    def _matrix(self) -> Matrix:
        return matrix.load(self.file)

    @cached_property
    def selection(self) -> Selection:
        """Return the matching variants. It is an error if there are none."""
        loaded, pins, site = self._matrix, matrix.parse_pins(self.settings), self.target_site
        variants = matrix.select(loaded, self.names, pins=pins, everything=self.everything, site=site)
        explicit = self.names or self.everything
        passed_over = matrix.optional_images(loaded, pins) if pins and not explicit else ()
        return Selection(loaded, variants, site, passed_over)

    @property
    def sites(self) -> Mapping[str, Site]:
        """Return the known sites. Outside a project, these are the built-in ones."""
        return load_sites() if self.file == MATRIX_FILE and not self.file.exists() else self._matrix.sites

    @property
    def target_site(self) -> Site | None:
        return matrix.site_named(self.site, self.sites) if self.site else None

    def split(self) -> tuple[list[Path], Selector | None]:
        """Return the names that are paths, and a selector for the rest, or None if all are paths."""
        paths = [name for name in dict.fromkeys(self.names) if self._is_path(name)]
        if not paths:
            return [], self
        names = [name for name in self.names if name not in paths]
        return [*map(Path, paths)], replace(self, names=names) if names else None

    def _is_path(self, word: str) -> bool:
        """Tell a path from a name. A source directory often has its image's name, so the image wins."""
        if "/" in word or word.endswith(".sif") or not self.file.exists():
            if not Path(word).exists():
                fix = f"give a path that exists, or the name of an image in {self.file}"
                fix += "" if self.file.exists() else ", which is missing: write one with 'orch init'"
                raise InputError("there is no such file or directory", fix=fix, where=Where(word))
            return True
        if not Path(word).exists():
            return False
        try:
            return not matrix.select(self._matrix, [word], pins=matrix.parse_pins(self.settings))
        except InputError:
            return True

    def build_command(self, engine: EngineName | None = None) -> str:
        """Return the `orch build` command for the same variants, for an error message to suggest."""
        words = ["orch", "build", *self.names, *(["--all"] if self.everything else [])]
        valued = [("-f", self.file != MATRIX_FILE and self.file), ("--site", self.site), ("--engine", engine)]
        for flag, value in (*(("--set", setting) for setting in self.settings), *valued):
            words += [flag, str(value)] if value else []
        return shlex.join(words)


def built(variant: Variant, engine: EngineName | None = None) -> Artifact | None:
    """Return the variant's image from this engine. By default, prefer the SIF to the Docker image."""
    engines = [engine] if engine else get_args(EngineName)
    return next(filter(None, (store.load(variant.root, variant.id, each) for each in engines)), None)


def only(selection: Selection) -> Variant:
    """Return the only selected variant, or else the only selected variant that is built."""
    variants = selection.variants
    candidates = variants if len(variants) == 1 else [variant for variant in variants if built(variant)]
    if len(candidates) == 1:
        return candidates[0]
    ids = "".join(f"\n{variant.id}" for variant in (candidates or variants)[:12])
    message = f"this command needs one variant, but {len(candidates or variants)} are selected:{ids}"
    raise InputError(message, fix="name one by its id, or narrow the selection with --set AXIS=VALUE")
