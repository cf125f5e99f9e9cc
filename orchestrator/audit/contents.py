"""Selects an image's main Python environment, and describes it as a Profile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator import facts
from orchestrator.artifact import Profile
from orchestrator.audit import frameworks
from orchestrator.audit.frameworks import Framework
from orchestrator.audit.pythons import Python
from orchestrator.audit.subject import Subject
from orchestrator.model import Vendor


@dataclass(frozen=True)
class Contents:
    python: Python | None
    frameworks: tuple[Framework, ...]
    elsewhere: tuple[Framework, ...]  # GPU builds in the image's other environments


def of(subject: Subject) -> Contents:
    """Select the first environment that has a framework.

    Numba alone does not count, because Anaconda's base environment includes it.
    """
    held = [(python, tuple(frameworks.installed(python))) for python in subject.pythons]

    def rank(found: tuple[Framework, ...]) -> int:
        return 0 if any(not each.build.get("implied") for each in found) else 1 if found else 2

    python, chosen = min(held, key=lambda pair: rank(pair[1]), default=(None, ()))
    others = (each for other, found in held if other is not python for each in found if each.is_for_gpu)
    return Contents(python, chosen, tuple(others))


def host_rocm(labels: Mapping[str, str]) -> str | None:
    return facts.normal_version("rocm", labels.get("rocm", "")) if labels.get("rocm-from") == "host" else None


def profile(contents: Contents, labels: Mapping[str, str]) -> Profile:
    """Describe the contents as a Profile.

    If there are GPU builds, only they are listed, because the other frameworks were installed as
    dependencies.
    """
    # PyPI's default builds are for CUDA, so a ROCm build must have been chosen deliberately.
    on_gpu = [each for each in contents.frameworks if each.is_for_gpu]
    vendor: Vendor | None = (
        "amd" if any(each.vendor == "amd" for each in on_gpu) else "nvidia" if on_gpu else None
    )
    stated = {name: labels[name] for name in facts.axes() if facts.normal_version(name, labels.get(name, ""))}
    chosen = [each for each in on_gpu if each.vendor == vendor] or contents.frameworks
    found = {each.name: each.version or "unknown" for each in chosen}
    if stated.keys() & set(facts.frameworks()):
        found = {}
    python = {"python": contents.python.version} if contents.python else {}
    return Profile(
        versions={**python, **found, **stated},
        vendor="amd" if "rocm" in stated else "nvidia" if "cuda" in stated else vendor,
        gpus=tuple(filter(None, map(facts.gpu_architecture, labels.get("gpus", "").split(",")))),
        host_rocm=host_rocm(labels),
    )
