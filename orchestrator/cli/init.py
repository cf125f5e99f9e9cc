"""Defines the options and output of `orch init`."""

from __future__ import annotations

from orchestrator.cli import options
from orchestrator.commands.selection import Selector
from orchestrator.report import console

EXAMPLES = ("orch init",)


def init(file: options.File = options.MATRIX_FILE, as_json: options.Json = False) -> None:
    """Write a starter matrix.yaml."""
    from orchestrator.commands.init import init

    init(file)
    if as_json:
        variants = Selector(file=file, everything=True).selection.variants
        console.show_json(options.identity(each) | {"file": file} for each in variants)
    else:
        named = "" if file == options.MATRIX_FILE else f" -f {file}"
        console.print_out(f"Wrote {file}. Edit it, then run: orch build{named}")
