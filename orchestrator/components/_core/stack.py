"""Defines a component, its input (Stack) and its output (Contribution)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from orchestrator import facts
from orchestrator.facts.tables import Row, row
from orchestrator.model.findings import Finding
from orchestrator.model.recipe import ROCM_ROOT, Stage, Step
from orchestrator.model.variant import Variant, Vendor
from orchestrator.sites import Site


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Holds a variant's components, with defaults for the versions and origins that it omits."""

    variant: Variant
    versions: Mapping[str, str]
    origins: Mapping[str, str]
    sites: tuple[Site, ...] = ()

    def __contains__(self, component: str) -> bool:
        return component in self.versions

    def row(self, component: str) -> Row:
        return row(component, self.versions[component])

    def title(self, component: str) -> str:
        return f"{facts.axes()[component].title} {self.versions[component]}"

    def key(self, component: str, key: str) -> str:
        """Return the key to read in a component's row. Some keys have a separate form for ROCm."""
        special = f"{key}_with_rocm"
        return special if "rocm" in self and self.row(component).flag(special) else key

    def gather(self, key: str) -> tuple[str, ...]:
        """Join the lists under a key in all the components' rows."""
        return tuple(dict.fromkeys(item for name in self.versions for item in self.row(name).texts(key)))

    def setting(self, name: str, default: str) -> str:
        """Return a variable from the variant's `env`. A few of them also configure the build."""
        return next((env.value for env in reversed(self.variant.env) if env.name == name), default)

    def gpus(self, vendor: Vendor | None = None) -> tuple[str, ...]:
        """Return the GPUs that the image must run on: its own targets and those of its sites."""
        gpus = dict.fromkeys((*self.variant.gpus, *(gpu for site in self.sites for gpu in site.gpus)))
        return tuple(gpu for gpu in gpus if vendor in (None, facts.gpu_vendor(gpu)))

    def import_test(self, module: str, *, links_rocm: bool = False) -> tuple[str, ...]:
        """Return a %test command that imports a module. The host's ROCm is not there during a build."""
        command = f'python -c "import {module}"'
        if links_rocm and self.origins.get("rocm") == "host":
            return (f'if [ -d {ROCM_ROOT}/lib ]; then {command}; else echo "{module}: skipped, no ROCm"; fi',)
        return (command,)

    @property
    def vendor(self) -> Vendor | None:
        return "amd" if "rocm" in self else "nvidia" if "cuda" in self else None


@dataclass(frozen=True, kw_only=True)
class Contribution:
    """Holds what one component contributes to an image."""

    base: str | None = None  # set if the default base does not suit it
    system: tuple[Step, ...] = ()  # before all packages
    apt: tuple[str, ...] = ()
    optional_apt: tuple[str, ...] = ()  # left out on a base that has no apt
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()  # on pip packages, whoever asks for them
    pip_options: tuple[str, ...] = ()
    finish: tuple[Step, ...] = ()  # after the environment is made
    last: tuple[Step, ...] = ()  # after the user's packages too
    builder: Stage | None = None
    notes: tuple[str, ...] = ()  # for the build's summary
    apt_reason: str = ""  # completes "Install ..." in the comment on the apt packages
    needs: tuple[str, ...] = ()  # sentences that say what the image needs from the host
    test: tuple[str, ...] = ()  # shell commands for %test, which must pass without a GPU


@dataclass(frozen=True)
class Implied:
    """Holds versions and origins for other components. They apply where the variant gives none."""

    versions: Mapping[str, str] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Component:
    install: Callable[[Stack], Contribution]
    check: Callable[[Stack], Iterable[Finding]] = lambda stack: ()
    imply: Callable[[Stack], Implied] = lambda stack: Implied()
