"""Creates and updates locks, changing as few pins as possible."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.errors import CommandError, InputError, OrchError
from orchestrator.host import digests, files, logins
from orchestrator.host.machine import Host
from orchestrator.host.task import Task
from orchestrator.lock import builder_stage, lockfile, pinning, revisions, updates
from orchestrator.lock.base_digests import BaseDigests
from orchestrator.lock.lockfile import CondaPackage, Lock, PythonPackage, StageLock, python_version
from orchestrator.lock.schema import PipRequest
from orchestrator.matrix import shipped
from orchestrator.model.base import BaseContents
from orchestrator.model.recipe import Checkout, LocalPackage, Recipe, Stage, is_local, pip_text
from orchestrator.model.variant import Variant

if TYPE_CHECKING:
    from orchestrator.lock.python import Resolved

Answer = TypeVar("Answer")
Package = TypeVar("Package", CondaPackage, PythonPackage)


class Locker:
    """Locks the variants of one command. Identical requests are resolved once and share the result.

    With `update`, existing pins are ignored, and with `packages`, only those of these packages. With
    `offline_ok`, packages whose server is unreachable are marked as unpinned, as bases and commits always are
    in that case. A pin that the stored lock has is never replaced by such a mark. With `ask_backends`, the
    projects whose dependencies only a build reveals are asked again, even if the lock seems current.
    """

    def __init__(
        self,
        root: Path,
        host: Host,
        *,
        update: bool = False,
        offline_ok: bool = False,
        packages: Iterable[str] = (),
        ask_backends: bool = False,
    ) -> None:
        self._root = root
        self._host = host
        self._update = update
        self._offline_ok = offline_ok
        self._ask_backends = ask_backends
        self.packages = updates.with_companions(packages)
        self._answers: dict[str, Any] = {}
        self._turn = threading.Lock()
        self.bases = BaseDigests(host, lambda: itertools.chain(*self._siblings.values()))

    def is_current(self, lock: Lock, recipe: Recipe, variant: Variant | None = None) -> bool:
        """Return whether a build can use the lock unchanged.

        A base or a commit may be unpinned, but packages may not. `variant` gives the user's own hashes.
        """
        if lock.machine != _machine(recipe) or not pinning.fits(lock, recipe):
            return False
        if any(map(self._must_ask_backends, recipe.stages)):
            return False
        if variant and variant.hashes:
            from orchestrator.lock import local

            if any(local.with_other_hashes(stage.python or (), variant) for stage in lock.stages.values()):
                return False
        return all(
            stage.conda is not None
            and stage.python is not None
            and self._has_same_files((*stage.python, *stage.build_packages))
            and (not is_local(stage.base) or stage.base_digest == self._file_digest(stage.base))
            for stage in lock.stages.values()
        )

    def _must_ask_backends(self, stage: Stage) -> bool:
        projects = (step for step in stage.steps if isinstance(step, LocalPackage))
        return self._ask_backends and any(
            each.metadata and (self._root / each.path).is_dir() for each in projects
        )

    def _has_same_files(self, packages: Iterable[PythonPackage]) -> bool:
        """Return whether the project's own wheels have their locked hashes.

        Given an old hash, uv would install the old wheel from its cache.
        """
        return all(
            path.is_file() and digests.of_base(path, self._host) in package.sha256
            for package in packages
            for path in map(self._root.joinpath, package.files)
            if path.parent.exists()  # Only the build host may have the directory.
        )

    def _file_digest(self, base: str) -> str:
        return "sha256:" + digests.of_base(self._root / base, self._host)

    @property
    def updates(self) -> bool:
        return self._update

    def resolve(self, variant: Variant, recipe: Recipe, task: Task) -> Lock:
        """Pin the recipe, starting from the variant's stored lock."""
        machine = _machine(recipe)
        stored = self.stored(variant, machine)
        old = stored.stages if stored else {}
        with self._turn, self._host.using_downloads():
            stages = {
                stage.name: self._stage(stage, old.get(stage.name), machine, variant, task)
                for stage in recipe.stages
            }
        return Lock(machine=machine, stages=stages, base=recorded_base(variant))

    def stored(self, variant: Variant, machine: str) -> Lock | None:
        """Return the variant's lock for this CPU, which may have been set aside for another's."""
        stored = lockfile.read(lockfile.lock_path(self._root, variant.id))
        if stored and stored.machine == machine:
            return stored
        return lockfile.read(lockfile.spare_path(self._root, variant.id, machine))

    def base_digest(self, variant: Variant, task: Task) -> str | None:
        """Return the digest that a lock gives the variant's own base."""
        stored = lockfile.read(lockfile.lock_path(self._root, variant.id))
        old = stored.stages.get("image") if stored else None
        return self._base(variant.base or "", None if self._update else old, old, task)

    def not_updated(self, lock: Lock) -> list[str]:
        """Return the bases and commits that have kept their old pins, because an update got no answer."""
        kept = []
        for stage in lock.stages.values() if self._update else ():
            if stage.base_digest and self.bases.has_failed(stage.base):
                kept.append(f"base {stage.base}")
            kept += (
                f"commit of {name}"
                for name, commit in stage.commits.items()
                if commit and not self._answers[name]
            )
        return list(dict.fromkeys(kept))

    def store(self, variant: Variant, lock: Lock) -> bool:
        """Write the variant's lock, and return whether it changed. One for another CPU is kept beside it.

        If a server's outage has left packages unpinned, a lock that pins some stays as it is.
        """
        path = lockfile.lock_path(self._root, variant.id)
        stored = lockfile.read(path)
        if lock == stored or pinning.loses_pins(self.stored(variant, lock.machine), lock):
            return False
        if stored and stored.machine != lock.machine:
            spare = lockfile.spare_path(self._root, variant.id, stored.machine)
            lockfile.read(spare)  # A damaged one is not replaced.
            path.replace(spare)
        spare = lockfile.spare_path(self._root, variant.id, lock.machine)
        if not path.exists() and spare.exists():
            spare.replace(path)
        lockfile.write(path, lock)
        return True

    def _stage(
        self, stage: Stage, old: StageLock | None, machine: str, variant: Variant, task: Task
    ) -> StageLock:
        model = None if self._update else old or self._closest_lock(stage, machine)
        model = model and pinning.for_same_date(model, stage)
        conda, partial = self._conda(stage, model, machine, variant, task)
        if stage.python and python_version(conda or ()):
            fix = "install Python packages with 'pip', or use 'from: {python: conda}'"
            raise OrchError("the conda packages need a Python, which would hide the base's", fix=fix)
        contents = variant.base_contents
        checkouts = (step for step in stage.steps if isinstance(step, Checkout))
        commits = {pinning.revision(step): self._commit(step, old, task) for step in checkouts}
        resolved = None if conda is None else self._python(stage, conda, model, old, machine, variant, task)
        locked = StageLock(
            base=stage.base,
            base_digest=(contents and contents.name == stage.base and contents.digest)
            or self._base(stage.base, model, old, task),
            conda_wanted=pinning.conda_wanted(stage),
            conda=conda,
            conda_partial=partial,
            python_wanted=pinning.python_wanted(stage),
            python=resolved.packages if resolved else None,
            commits=commits,
            build_environments=resolved.sources if resolved else {},
        )
        if not locked.python_wanted or locked.python is None:
            return locked
        from orchestrator.lock import sources

        builds, environments = sources.project_builds(stage, variant, self._host)
        locked = replace(
            locked, projects=builds, build_environments={**locked.build_environments, **environments}
        )
        if error := builder_stage.problem(stage, locked.builds):
            raise error
        if old and old is model and not old.build_environments and _same_packages(old, locked):
            locked = replace(
                locked, build_environments={}
            )  # An earlier release made it, and it stays as it is.
        else:
            locked = self._with_build_requirements(stage, locked, model, machine, variant, task)
        return self._with_compilers(stage, locked, model, machine, task)

    def _with_build_requirements(
        self,
        stage: Stage,
        locked: StageLock,
        model: StageLock | None,
        machine: str,
        variant: Variant,
        task: Task,
    ) -> StageLock:
        from orchestrator.lock import build_requirements, resolution
        from orchestrator.lock.python import uv_for

        python = stage.python.version if stage.python else python_version(locked.conda or ())
        earlier = model.build_environments if model else {}

        def ask(
            name: str, request: build_requirements.Request, keep: Sequence[PythonPackage]
        ) -> tuple[PythonPackage, ...]:
            with files.scratch(self._host.home / "tmp") as directory:
                uv = uv_for(
                    variant, pip_text(stage), python, stage.glibc, machine, self._host, task, directory
                )
                return build_requirements.Resolver(stage, variant, uv, directory).resolve(name, request, keep)

        environments = {}
        for name, request in build_requirements.requests(stage, locked).items():
            pinned = earlier[name].packages if name in earlier else ()
            keep = self._kept(pinned)
            is_same = model and _same_packages(model, locked) and request.is_met_by(earlier.get(name))
            if is_same and keep == pinned and self._has_same_files(keep):
                environments[name] = earlier[name]
                continue
            question = digests.of(
                machine, python, stage.glibc, locked.python_wanted, repr(request), repr(keep)
            )
            packages = self._once(question, functools.partial(ask, name, request, keep))
            if packages is None:
                return replace(locked, python=None, projects={}, build_environments={})
            known = keep if _has_same_platform(model, stage, python) else ()
            packages = tuple(resolution.with_known_hashes(package, known) for package in packages)
            environments[name] = replace(request.environment, packages=packages)
        return replace(locked, build_environments=environments)

    def _with_compilers(
        self, stage: Stage, locked: StageLock, model: StageLock | None, machine: str, task: Task
    ) -> StageLock:
        from orchestrator.lock.conda import solve

        if not (wanted := builder_stage.compilers_wanted(stage, locked.builds, machine)):
            return locked
        keep = self._kept(model.compilers if model else None)
        compilers: tuple[CondaPackage, ...] | None = keep
        if not (model and (model.compilers_wanted, model.compilers) == (wanted, keep)):
            question = digests.of(machine, wanted, [each.pin for each in keep])
            compilers = self._once(question, lambda: solve(wanted, keep, machine, self._host, task))
        if compilers is None:
            return replace(locked, python=None, projects={}, build_environments={})
        return replace(locked, compilers_wanted=wanted, compilers=compilers)

    def _closest_lock(self, stage: Stage, machine: str) -> StageLock | None:
        """Return the pins of the most similar variant, so that a new variant shares its cached steps."""
        wanted, conda = pinning.python_wanted(stage), digests.of(machine, pinning.conda_wanted(stage))
        # A shipped image's pins were tested, but they suit only an image with the same frameworks.
        tested = (each for each in self._shipped.get(conda, ()) if _same_stack(each.python_wanted, wanted))
        candidates = self._siblings.get(conda) or tested
        return max(
            (
                other
                for other in candidates
                if pinning.cutoff_of(other.python_wanted) == pinning.cutoff_of(wanted)
            ),
            key=lambda other: sum(wanted.get(name) == step for name, step in other.python_wanted.items()),
            default=None,
        )

    @functools.cached_property
    def _siblings(self) -> dict[str, list[StageLock]]:
        return self._locks_in(self._root)

    @functools.cached_property
    def _shipped(self) -> dict[str, list[StageLock]]:
        return self._locks_in(shipped.ROOT)

    def _locks_in(self, root: Path) -> dict[str, list[StageLock]]:
        found: dict[str, list[StageLock]] = {}
        for path in () if self._update else sorted(root.glob("containers/*/lock.json")):
            with contextlib.suppress(InputError):
                lock = lockfile.read(path)
                if not lock:
                    continue
                for stage in lock.stages.values():
                    found.setdefault(digests.of(lock.machine, stage.conda_wanted), []).append(stage)
        return found

    def _base(self, base: str, model: StageLock | None, old: StageLock | None, task: Task) -> str | None:
        """Return the base's digest. The `old` one stays if the file or the registry is out of reach."""
        pinned = old.base_digest if old and old.base == base else None
        if is_local(base):
            return self._file_digest(base) if (self._root / base).exists() else pinned
        if model and model.base == base and model.base_digest:
            return model.base_digest
        return self.bases.find(base, task) or pinned

    def _commit(self, step: Checkout, old: StageLock | None, task: Task) -> str | None:
        pinned = old.commits.get(pinning.revision(step)) if old else None
        if pinned and not self._update:
            return pinned
        ask = functools.partial(revisions.commit, step, self._host, task.limited(120))
        return self._once(pinning.revision(step), ask, offline_ok=True) or pinned

    def _conda(
        self, stage: Stage, model: StageLock | None, machine: str, variant: Variant, task: Task
    ) -> tuple[tuple[CondaPackage, ...] | None, tuple[str, ...]]:
        """Return the packages, and the names of those that have only some of their dependencies."""
        from orchestrator.lock.conda import pip_pins, solve, without_reference_blas

        wanted, partial = pinning.conda_wanted(stage), pinning.partial_packages(stage)
        if not wanted:
            return (), ()
        keep = self._kept(model.conda if model else None)
        if model and not pinning.has_dependencies(model, stage):
            keep = without_reference_blas(keep)
        elif keep and model and (model.conda_wanted, model.conda) == (wanted, keep):
            return keep, model.conda_partial
        pins, names = [package.pin for package in keep], tuple(package.name for package in partial)
        question = digests.of(machine, wanted, pins, variant.exported, pip_pins(variant), names)
        found = self._once(question, lambda: solve(wanted, keep, machine, self._host, task, variant, partial))
        return found, names

    def _python(
        self,
        stage: Stage,
        conda: tuple[CondaPackage, ...],
        model: StageLock | None,
        old: StageLock | None,
        machine: str,
        variant: Variant,
        task: Task,
    ) -> Resolved | None:
        from orchestrator.lock import local, sources
        from orchestrator.lock.python import Resolved, require_old_releases, resolve, uv_for

        wanted = pinning.python_wanted(stage)
        keep = self._kept(model.python if model else None)
        outdated = local.with_other_hashes(keep, variant).values()
        keep = tuple(each for each in keep if each not in outdated)
        is_same = model and (model.python_wanted, model.conda, model.python) == (wanted, conda, keep)
        if not wanted:
            return Resolved((), {})
        if model and keep and is_same and self._has_same_files(keep) and not self._must_ask_backends(stage):
            names = {package.name for package in keep}
            return Resolved(
                keep, {name: value for name, value in model.build_environments.items() if name in names}
            )
        python = stage.python.version if stage.python else python_version(conda)

        # The variant's own pins must still exist, unless its Python or its indexes have changed.
        is_pinned = bool(
            old
            and (stage.python or python_version(old.conda or ()) == python)
            and _indexes(old.python_wanted) == _indexes(wanted)
        )

        def ask() -> Resolved:
            with files.scratch(self._host.home / "tmp") as directory:
                uv = uv_for(
                    variant, pip_text(stage), python, stage.glibc, machine, self._host, task, directory
                )
                resolved = resolve(
                    wanted,
                    conda,
                    keep,
                    uv,
                    directory,
                    reuse_hashes=_has_same_platform(model, stage, python),
                    variant=variant,
                    base=stage.python,
                )
                if is_pinned:
                    require_old_releases(keep, resolved, wanted, uv, directory)
                return resolved

        # A project's dependencies may follow from the image's variables.
        is_dynamic = any(project.metadata for project in variant.projects)
        settings = sources.backend_of(variant).variables if is_dynamic else {}
        question = digests.of(
            machine, wanted, [each.pin for each in conda], [each.pin for each in keep], settings, is_pinned
        )
        if found := self._once(question, ask):
            local.check(
                found.packages, variant, logins.variables(pip_text(stage), variant.secrets, self._host)
            )
        return found

    def _kept(self, pinned: Iterable[Package] | None) -> tuple[Package, ...]:
        return tuple(each for each in pinned or () if updates.normal_name(each.name) not in self.packages)

    def _once(self, question: str, ask: Callable[[], Answer], *, offline_ok: bool = False) -> Answer | None:
        from orchestrator.diagnose import is_unreachable

        if self._update and self._host.is_offline:
            self._answers[question] = None  # The cached listings would pass for the newest.
        if question not in self._answers:
            try:
                self._answers[question] = ask()
            except CommandError as error:
                if not ((offline_ok or self._offline_ok) and is_unreachable(error.output)):
                    raise
                self._answers[question] = None
        answer: Answer | None = self._answers[question]
        return answer


def _machine(recipe: Recipe) -> str:
    return recipe.cpu or os.uname().machine


def recorded_base(variant: Variant) -> BaseContents | None:
    """Return what the lock says about the base. A file that is plain Debian is quickly read again."""
    contents = variant.base_contents
    if contents and not variant.projects:
        contents = replace(contents, sources=[])
    is_needed = contents and (
        not contents.is_plain
        or contents.sources
        or "python" in variant.origins
        or not is_local(contents.name)
    )
    return contents if is_needed else None


def _same_packages(one: StageLock, other: StageLock) -> bool:
    return (one.python_wanted, one.conda, one.python) == (other.python_wanted, other.conda, other.python)


def _has_same_platform(model: StageLock | None, stage: Stage, python: str) -> bool:
    """Another Python, glibc or order of indexes gives other files of the same package versions."""
    return bool(
        model
        and python_version(model.conda or ()) == python
        and model.conda_wanted.get("glibc") == stage.glibc
        and _searched(model.python_wanted) == _searched(pinning.python_wanted(stage))
    )


def _indexes(wanted: Mapping[str, PipRequest]) -> set[str]:
    return {
        text for step in wanted.values() for text in (*step["options"], *step.get("indexes", {}).values())
    }


def _searched(wanted: Mapping[str, PipRequest]) -> list[str]:
    """Return the options that say which index is asked first."""
    return [option for step in wanted.values() for option in step["options"] if option.startswith("--index")]


def _same_stack(one: Mapping[str, PipRequest], other: Mapping[str, PipRequest]) -> bool:
    """Return whether two requests for Python packages have components, and the same ones."""
    return "stack" in one and one["stack"] == other.get("stack")
