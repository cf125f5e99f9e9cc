"""Builds the matrix file's JSON Schema, for editors. The loader checks values more strictly."""

from __future__ import annotations

from typing import Any

from orchestrator import sites
from orchestrator.matrix.image import NAME
from orchestrator.matrix.keys import image_schema
from orchestrator.matrix.load import VERSION
from orchestrator.parsing.schema import object_schema


def json_schema() -> dict[str, Any]:
    images = {"type": "object", "propertyNames": {"pattern": f"^{NAME}$"}, "minProperties": 1}
    top = {
        "version": {"enum": [VERSION, str(VERSION)], "description": "The version of this format."},
        "images": {**images, "additionalProperties": {**image_schema(), "type": ["object", "null"]}},
        "sites": {"type": "object", "additionalProperties": sites.json_schema()},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "orch matrix",
        **object_schema(top),
        "patternProperties": {r"^(x-|\.)": {"description": "Ignored by orch, so it can hold YAML anchors."}},
        "required": ["images"],
    }
