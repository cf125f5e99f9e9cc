"""Puts the components' parts and the user's steps in order.

Shared steps come first and the steps that users change most come last, so that cached steps are reused.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from orchestrator.components.stack import Part
from orchestrator.facts.bases import System, system_of
from orchestrator.model import Variant
from orchestrator.recipe import PREFIX, WORKBENCH, Apt, Conda, Env, Pip, Run, Stage, Step

T = TypeVar("T")


def stage(name: str, base: str, parts: Sequence[Part], user: Variant | None = None) -> Stage:
    system = system_of(base)
    steps = (*_stack_steps(parts, user, system), *(_user_steps(user, parts) if user else ()))
    if system:
        return Stage(name=name, base=base, steps=steps, glibc=system.glibc)
    return Stage(name=name, base=base, steps=steps)


def _stack_steps(parts: Sequence[Part], user: Variant | None, system: System | None) -> Iterator[Step]:
    specs = _once([*(part.conda for part in parts), user.conda if user else ()])
    if specs:
        comment = (
            f"Use the environment in {PREFIX}. Ignore ~/.local, because Apptainer mounts the user's home."
        )
        yield Env("PATH", f"{PREFIX}/bin", "prepend", comment=comment)
        yield Env("PYTHONNOUSERSITE", "1")
    yield from _once(part.system for part in parts)
    yield from _apt_steps(parts, system)
    if specs:
        yield Conda(specs, _once([user.channels if user else (), ("conda-forge",)]))
    if requirements := _once(part.pip for part in parts):
        bounds, options = _once(part.bounds for part in parts), _once(part.pip_options for part in parts)
        yield Pip("stack", requirements, bounds, options)
    yield from _once(part.finish for part in parts)


def _apt_steps(parts: Sequence[Part], system: System | None) -> Iterator[Step]:
    required = {package for part in parts for package in part.apt}
    packages = tuple(sorted(required.union(*(part.optional_apt for part in parts))))
    reasons = " and ".join(_once([part.apt_reason] for part in parts if part.apt_reason))
    comment = f"Install {reasons or 'system packages'}."
    if required or (packages and system and system.codename):
        yield Apt(packages, comment=comment)
    elif packages and system is None:
        yield Run(
            f"if command -v apt-get >/dev/null; then {WORKBENCH}/apt-install {' '.join(packages)}; fi",
            comment=comment,
        )


def _user_steps(user: Variant, parts: Sequence[Part]) -> Iterator[Step]:
    yield from (
        replace(first, comment="Set the variables under `env` in the matrix.") for first in user.env[:1]
    )
    yield from user.env[1:]
    if user.apt:
        yield Apt(user.apt, comment="Install the packages under `apt` in the matrix.")
    if user.pip:
        yield Pip("extra", user.pip, user.constraints, user.pip_options)
    yield from _once(part.last for part in parts)
    yield from user.copy
    for index, script in enumerate(user.run):
        yield Run(script, comment="" if index else "Run the commands under `run` in the matrix.")


def _once(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))
