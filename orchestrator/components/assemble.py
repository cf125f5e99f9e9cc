"""Puts the components' parts and the user's steps in order.

What variants share comes first and what users change most comes last, so that cached steps are reused.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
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
        yield Env("PATH", f"{PREFIX}/bin", "prepend")
        # Apptainer mounts the user's home, whose ~/.local would shadow the image's packages.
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
    if required or (packages and system and system.codename):
        yield Apt(packages)
    elif packages and system is None:
        yield Run(f"if command -v apt-get >/dev/null; then {WORKBENCH}/apt-install {' '.join(packages)}; fi")


def _user_steps(user: Variant, parts: Sequence[Part]) -> Iterator[Step]:
    yield from user.env
    if user.apt:
        yield Apt(user.apt)
    if user.pip:
        yield Pip("extra", user.pip, user.constraints, user.pip_options)
    yield from _once(part.last for part in parts)
    yield from user.copy
    yield from map(Run, user.run)


def _once(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))
