"""Locks Python packages alone, for a base's Python, so that a test needs no conda channel."""

from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.lock import Locker
from orchestrator.matrix import load
from orchestrator.model.base import BasePackage, BasePython
from orchestrator.model.recipe import Pip, Recipe, Stage
from tests.support.projects import write_matrix


def locked(directory, environ, *, stack=(), base=None, notes=None, **keys):
    """Return the versions by name. `stack` has a component's requirements, and `base` the base's versions."""
    write_matrix(directory, x=keys)
    (variant,) = load(directory / "matrix.yaml").variants
    held = {
        name: BasePackage(version=version, requires=[], fixed=True) for name, version in (base or {}).items()
    }
    python = BasePython(program="/usr/bin/python3", version="3.11.2", packages=held)
    steps = (
        *([Pip("stack", stack)] if stack else []),
        Pip("extra", variant.pip, options=variant.pip_options, indexes=variant.package_indexes),
    )
    stage = Stage(name="image", base="./absent", steps=steps, python=python, cutoff=variant.cutoff)
    said = [] if notes is None else notes
    task = Task(report=lambda event: said.append(event.text) if event.kind == "note" else None)
    locker = Locker(directory, Host(environ))
    lock = locker.resolve(variant, Recipe(stages=(stage,)), task)
    locker.store(variant, lock)
    return {package.name: package.version for package in lock.stages["image"].python}
