"""Every public name of the release still imports from its old path, and accepts its old arguments."""

import importlib
import inspect
import subprocess
import sys
from functools import reduce
from importlib.metadata import entry_points
from inspect import Parameter

import pytest

from orchestrator import _moved
from tests.support.projects import REPOSITORY

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def read_released():
    """Return the lines of the frozen list, by module."""
    _, *sections = (REPOSITORY / "tests/data/released-api.txt").read_text().strip().split("\n\n")
    return {lines[0].strip("[]"): lines[1:] for lines in map(str.splitlines, sections)}


RELEASED = read_released()


def parse_signature(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None"))


def incompatibility(old, new):
    """Return why a call that fits the signature `old` may not fit `new`, or None."""
    named = [each for each in old.parameters.values() if each.kind not in VARIADIC]
    positional = [each.name for each in named if each.kind in POSITIONAL]
    now_positional = [each.name for each in new.parameters.values() if each.kind in POSITIONAL]
    if now_positional[: len(positional)] != positional:
        return "the positional parameters differ"
    kinds = {each.kind for each in new.parameters.values()}
    if any(each.kind in VARIADIC and each.kind not in kinds for each in old.parameters.values()):
        return "it no longer takes any number of arguments"
    for given in (named, [each for each in named if each.default is Parameter.empty]):
        by_position = [each for each in given if each.kind is Parameter.POSITIONAL_ONLY]
        try:
            new.bind(*by_position, **{each.name: each for each in given if each not in by_position})
        except TypeError as error:
            return str(error)
    return None


def problems_in(module, lines):
    for line in lines:
        name, has_parameters, parameters = line.removesuffix(")").partition("(")
        try:
            found = reduce(getattr, name.split("."), module)
        except AttributeError as error:
            yield f"{name}: {error}"
            continue
        if has_parameters and (why := incompatibility(parse_signature(parameters), inspect.signature(found))):
            yield f"{line}: {why}"


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_import_and_accept_their_old_arguments(module):
    assert list(problems_in(importlib.import_module(module), RELEASED[module])) == []


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("a, b=...", "a, b=..., c=..., *, d=...", True),
        ("a, *, b", "a, b=...", True),
        ("a, b", "b, a", False),
        ("a", "renamed", False),
        ("a", "a, b", False),
        ("a, b=...", "a, b", False),
        ("a, b", "a, *, b", False),
        ("a, *, b=...", "a", False),
        ("a, *rest", "a", False),
    ],
)
def test_the_comparison_detects_incompatible_signatures(old, new, is_compatible):
    assert (incompatibility(parse_signature(old), parse_signature(new)) is None) == is_compatible


def test_the_tables_hold_only_released_names():
    names = {f"{module}:{line.partition('(')[0]}" for module, lines in RELEASED.items() for line in lines}
    assert [old for old in _moved.MODULES if f"orchestrator.{old}" not in RELEASED] == []
    assert [old for old in _moved.NAMES if f"orchestrator.{old}" not in names] == []


def test_a_moved_module_is_also_imported_from_its_old_package():
    """This fails if the package has an attribute of that name. It needs a process with no stand-ins yet."""
    code = """
import orchestrator._moved
for old in orchestrator._moved.MODULES:
    package, _, name = f"orchestrator.{old}".rpartition(".")
    exec(f"from {package} import {name} as found")
    assert found.__name__ == f"orchestrator.{old}", found
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_star_import_gives_the_old_names():
    names = {}
    exec("from orchestrator.artifact import *; from orchestrator.model import *", names)
    assert {"Artifact", "Proof", "Variant", "Finding"} <= names.keys()


def test_importing_the_package_loads_none_of_the_targets():
    code = "import sys, orchestrator; print(*sorted(name for name in sys.modules if 'orchestrator' in name))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert loaded.stdout.split() == ["orchestrator", "orchestrator._moved"]


def test_the_entry_points_are_unchanged(orch):
    assert entry_points(group="console_scripts")["orch"].value == "orchestrator.cli.main:main"
    assert orch("--version").stdout.startswith("orch ")
