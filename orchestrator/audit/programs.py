"""Checks whether a program in an image can start."""

from __future__ import annotations

from orchestrator.audit import elf
from orchestrator.audit.loader import Loader
from orchestrator.audit.pythons import Python


def obstacle(python: Python, path: str, machine: str) -> str:
    """Return why this Python cannot start the program, as words that follow its path, or "" if it can."""
    tree, file = python.tree, python.tree.file(path)
    if not (file and file.size and file.mode & 0o111):
        return "is empty, or cannot be run"
    if (head := file.read(0, 256)).startswith(b"#!"):
        interpreter = next(iter(head[2:].decode(errors="replace").split()), "")
    else:
        try:
            interpreter = elf.read(file).interpreter
        except elf.Damaged as error:
            return str(error)
    if interpreter and not tree.file(interpreter):
        return f"cannot start: its interpreter {interpreter} is missing"
    loader = Loader(tree, python.variables.values, machine)
    loader.start(path)
    for fault in loader.faults:
        problem = {"missing": "is missing", "too-old": f"lacks {fault.detail}"}.get(fault.kind, fault.detail)
        return f"cannot start: {fault.name} {problem}"
    return ""
