"""Describes what a cached tree cannot hold itself: modes that lock out the owner, and extended attributes.

orch must be able to read every file in its cache, and only root can set a file's capabilities. So these are
kept in a JSON file beside the tree. The sandbox restores them before a step and records them afterwards, so
the file of a stage's last layer describes the whole image.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

NAME = "attributes"


class FileAttributes(TypedDict):
    mode: int  # the permission bits
    xattrs: dict[str, str]  # the values are in hexadecimal


Attributes = Mapping[str, FileAttributes]  # by path, relative to the tree


def load(layer: Path) -> Attributes:
    try:
        return dict(json.loads((layer / NAME).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # The layer's own digest shows the damage.
        return {}


def save(layer: Path, attributes: Attributes) -> None:
    (layer / NAME).write_text(json.dumps(attributes))
