"""Summarizes an image: the metadata for `apptainer inspect`, and its largest directories."""

from __future__ import annotations

import collections
import json
import os
import re
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.images.sif.write.listing import MergedEntry

_SCRIPTS = {
    "runscript": "runscript",
    "startscript": "startscript",
    "test": "test",
    "runscript.help": "helpfile",
}
_ENVIRONMENT = re.compile(r"env/(10-docker[^/]*|9[^/]*-environment)\.sh")
_METADATA = b".singularity.d/"
# This matches a Python package, or else the first three directories of a path.
_OWNER = re.compile(rb"(.*?/(?:site|dist)-packages/[^/]+)|(?:[^/]*/?){0,2}[^/]*", re.S)
_LARGEST = 12


def data_objects(
    nodes: Sequence[MergedEntry], layers: Sequence[Path], definition: str, labels: Mapping[str, str]
) -> list[tuple[str, str, bytes]]:
    """Return the SIF's objects other than its file system, in the form that `container.preamble` takes.

    Without inspect-metadata.json, `apptainer inspect` starts a container to read /.singularity.d. With it,
    inspect reads nothing else (cmd/internal/cli/inspect.go), so the scripts are repeated there.
    """
    environment: dict[str, str] = {}
    attributes = {"deffile": definition.rstrip("\n"), "labels": dict(labels), "environment": environment}
    for layer, entry, _ in nodes:
        if entry.path.startswith(_METADATA) and stat.S_ISREG(entry.mode):
            name = os.fsdecode(entry.path.removeprefix(_METADATA))
            if name in _SCRIPTS or _ENVIRONMENT.fullmatch(name):
                path = os.fsdecode(entry.path)
                text = (layers[layer] / "tree" / path).read_bytes().decode(errors="replace").rstrip("\n")
                if name in _SCRIPTS:
                    attributes[_SCRIPTS[name]] = text
                else:
                    environment[f"/{path}"] = text
    metadata = json.dumps({"data": {"attributes": attributes}, "type": "container"}, sort_keys=True)
    return [
        ("definition", "", definition.encode(errors="replace")),
        ("json", "inspect-metadata.json", metadata.encode()),
    ]


def space(nodes: Sequence[MergedEntry]) -> tuple[tuple[str, int], ...]:
    """Return the largest directories and their uncompressed sizes.

    No file is counted twice, so /opt excludes /opt/x.
    """
    totals: collections.Counter[bytes] = collections.Counter()
    counted = set()
    for directory in nodes:
        if directory.children and (owner := _OWNER.match(directory.entry.path)):
            for layer, entry, _ in directory.children.values():
                if entry.size and (layer, entry.inode) not in counted:
                    counted.add((layer, entry.inode))
                    totals[owner[0]] += entry.size
    return tuple(("/" + path.decode(errors="replace"), size) for path, size in totals.most_common(_LARGEST))
