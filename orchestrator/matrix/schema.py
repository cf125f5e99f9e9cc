"""A JSON Schema of the matrix file, for editors. The loader is the judge, and is stricter about values."""

from __future__ import annotations

from typing import Any

from orchestrator import facts, sites
from orchestrator.matrix.image import KEYS, NAME
from orchestrator.matrix.load import VERSION

# An editor reads 3.10 as a number and `on` as a truth value. To orch, all of them are text.
_VALUE = {"type": ["string", "number", "boolean"]}
_VALUES = {"anyOf": [_VALUE, {"type": "array", "items": _VALUE}]}
_TABLE = {"type": "object", "additionalProperties": {"anyOf": [_VALUE, {"type": "null"}]}}
_RULES = {"anyOf": [_TABLE, {"type": "array", "items": _TABLE}]}


def _closed(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _image_keys() -> dict[str, tuple[dict[str, Any], str]]:
    axes = {
        name: {**_VALUES, "description": f"Installs {axis.title}."} for name, axis in facts.axes().items()
    }
    matrix = {"type": "object", "properties": {**axes, "include": _RULES, "exclude": _RULES}}
    origins = {name: {"enum": list(axis.origins)} for name, axis in facts.axes().items() if axis.origins}
    return {
        "matrix": ({**matrix, "additionalProperties": _VALUES}, "Axes. Each combination is a variant."),
        "extends": ({"type": "string"}, "Another image, whose keys this one starts from."),
        "include": (_RULES, "Combinations to add or to extend, as in GitHub Actions."),
        "exclude": (_RULES, "Combinations to leave out."),
        "default": ({"type": "boolean"}, "With false, it is built only when named, or with --all."),
        "from": (_closed(origins), "Where a component comes from."),
        "source": (
            _closed({"repository": _VALUE, "ref": _VALUE, "base": {"type": "string"}}),
            "What a source build checks out, and the base of the stage that compiles it.",
        ),
        "sites": (_VALUES, "The clusters that it must run on."),
        "gpus": (_VALUES, "Target GPUs, such as V100, sm_70 or gfx90a."),
        "base": ({"type": "string"}, "A registry reference, a SIF, an image archive or a root file system."),
        "apt": (_VALUES, "Debian packages."),
        "conda": (_VALUES, "conda-forge packages."),
        "pip": (_VALUES, "Python requirements."),
        "requirements": (_VALUES, "The path of a requirements.txt."),
        "environment": ({"type": "string"}, "The path of a conda environment.yml."),
        "copy": (_TABLE, "Sources, relative to this file, and their destinations."),
        "run": (_VALUES, "Shell commands, each in a shell of its own."),
        "env": (_TABLE, "Variables, for the build and for run time."),
        "labels": (_TABLE, "The image's labels."),
        "tests": (_TABLE, "Commands, by name, that must succeed inside the image."),
        "compression": ({"enum": ["gzip", "zstd"]}, "Of the SIF. Apptainer 1.3 cannot read zstd."),
        "timeout": (_VALUE, "The limit for one attempt at the build, such as 90m or 1:30:00."),
    }


def json_schema() -> dict[str, Any]:
    described = _image_keys()
    image = _closed({key: {**described[key][0], "description": described[key][1]} for key in KEYS})
    images = {"type": "object", "propertyNames": {"pattern": f"^{NAME}$"}, "minProperties": 1}
    top = {
        "version": {"enum": [VERSION, str(VERSION)], "description": "The version of this format."},
        "images": {**images, "additionalProperties": {**image, "type": ["object", "null"]}},
        "sites": {"type": "object", "additionalProperties": sites.json_schema()},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "orch matrix",
        **_closed(top),
        "patternProperties": {r"^(x-|\.)": {"description": "Your own, as a home for anchors."}},
        "required": ["images"],
    }
