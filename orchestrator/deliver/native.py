"""A release with no container: the image's locked packages, and a script that installs them there."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator import files, scripts
from orchestrator.artifact import Profile
from orchestrator.components import cuda
from orchestrator.deliver.release import (
    SMOKE_JOB,
    Contents,
    Release,
    module_files,
    smoke_allocation,
    smoke_files,
    wrapped_programs,
)
from orchestrator.deliver.transfer import Large
from orchestrator.errors import InputError, OrchError
from orchestrator.model import Variant
from orchestrator.recipe import PREFIX, ROCM_ROOT, Apt, Conda, Env, Pip, Recipe, Script
from orchestrator.render import commands, sbatch
from orchestrator.render.sbatch_parts import script
from orchestrator.sites import Site

# The lock names no server, so the site's own mirror is used. conda 24.7, which Apolo has, rejects a SHA-256
# in an explicit list, so the packages are fetched and checked here.
_CREATE = """\
if command -v conda >/dev/null; then
    tool=conda server=$(conda config --show channel_alias)
elif command -v micromamba >/dev/null; then
    tool=micromamba server=$(micromamba config list --all | grep ^channel_alias:)
else
    fail "this needs conda or micromamba on PATH"
fi
server=${server#channel_alias: }
rm -rf env cuda work
mkdir work
trap 'rm -rf work' EXIT
echo @EXPLICIT >work/explicit.txt
while IFS='#' read -r url hash; do
    case $url in *://*) ;; *) url=${server%/}/$url ;; esac
    file=$PWD/work/local/$(basename "${url%/*}")/${url##*/}
    echo "fetching ${url##*/}"
    curl --fail --silent --show-error --location --retry 3 --create-dirs --output "$file" "$url"
    [ -z "$hash" ] || sha256sum --check --quiet <<<"$hash  $file" || fail "${url##*/} is not the locked file"
    echo "file://$file" >>work/explicit.txt
done <conda.txt
CONDA_PKGS_DIRS=$PWD/work/cache "$tool" create --yes --quiet --prefix "$PWD/env" --file work/explicit.txt
export PYTHONNOUSERSITE=1
env/bin/python -m pip --version >/dev/null 2>&1 || env/bin/python -m ensurepip"""
# The scripts that work with no container, once their paths are moved.
_MOVABLE = ("cuda-link", "jax-unfuse-convolutions")
_PIP = "env/bin/python -m pip install --no-cache-dir --disable-pip-version-check --no-warn-script-location"


def left_out(variant: Variant, recipe: Recipe) -> list[str]:
    """What the image has and this release cannot, in words."""
    steps = recipe.stages[-1].steps
    packages = [name for step in steps if isinstance(step, Apt) for name in step.packages]
    others = [step.name for step in steps if isinstance(step, Script)]
    return [
        *([f"the system packages {', '.join(packages)}"] if packages else []),
        *(f"the step {name}" for name in others if name not in (*_MOVABLE, "wheel-install")),
        *(f"'{key}'" for key in ("base", "copy", "run") if getattr(variant, key)),
    ]


def native_release(
    variant: Variant,
    recipe: Recipe,
    profile: Profile,
    site: Site,
    *,
    wheels: Path,
    suites: Path,
    programs: Sequence[str],
) -> Release:
    """`recipe` is locked; `wheels` is the folder in which a source build leaves its wheel."""
    steps = recipe.stages[-1].steps
    if "python" not in profile.versions or variant.origins.get("cuda") == "nvidia":
        fix = "give it a 'python' axis, and take CUDA from conda or pip"
        raise InputError(f"{variant.id} depends on its base image, so it needs a container", fix=fix)
    if any(step.pins is None for step in steps if isinstance(step, Conda | Pip)):
        raise OrchError(f"{variant.id} has no lock, or a stale one", fix=f"orch lock {variant.id}")
    built = {path.name: Large(path, files.digest(path)) for path in sorted(wheels.glob("*.whl"))}
    if not built and any(stage.export for stage in recipe.stages):
        raise OrchError(f"the wheel of {variant.id} is not built", fix=f"orch build {variant.id}")
    programs = wrapped_programs(profile, programs)
    allocation = smoke_allocation(site, profile)

    def contents(folder: str) -> Contents:
        if shlex.quote(folder) != folder:
            fix = "choose a folder whose name has no space or other special character"
            raise InputError(f"conda cannot make a sound environment in {folder!r}", fix=fix)
        made: dict[str, str | bytes | Large] = dict(built)
        install = [_CREATE]
        for step in steps:
            match step:
                case Conda(pins=pins):
                    made["conda.txt"] = script(pins or ())
                case Pip(pins=pins) if pins:
                    options = (option for each in steps if isinstance(each, Pip) for option in each.options)
                    made[f"{step.name}.txt"] = script((*options, *pins))
                    install.append(f"{_PIP} --no-deps -r {step.name}.txt")
                case Script(name=name) if name in _MOVABLE:
                    text = re.sub(r"(?m)^\. \S+/prelude$", "set -eu", scripts.texts()[step.name])
                    made[step.name] = _moved(text, folder)
                    install.append(f"./{step.name}")
                case Script(name="wheel-install", arguments=(_, *bounds)):
                    # pip would keep a published package of the same version.
                    install.append(f"{_PIP} --no-deps --force-reinstall {shlex.join(built)}")
                    install.append(f"{_PIP} {shlex.join([*built, *bounds])}")
        activate = (_activation(step, folder) for step in steps if isinstance(step, Env))
        return {
            **made,
            "install": _installer(site, folder, install),
            "activate": script(["# shellcheck shell=sh disable=SC2016", *activate]),
            **{f"bin/{name}": _wrapper(folder, name) for name in programs},
            **module_files(variant.image, site, profile, folder, f"With no container: {', '.join(programs)}"),
            **smoke_files(profile, suites, f"{folder}/smoke"),
            SMOKE_JOB: sbatch.native_job_script(allocation, profile, folder, [f"{folder}/smoke/run"]),
        }

    return Release(id=variant.id, image=variant.image, contents=contents)


def _moved(text: str, folder: str) -> str:
    places = {PREFIX: f"{folder}/env", cuda.ROOT: f"{folder}/cuda"}
    return re.sub("|".join(places), lambda found: places[found[0]], text)


def _activation(variable: Env, folder: str) -> str:
    line = commands.export(replace(variable, value=_moved(variable.value, folder)))
    if variable.value.startswith(ROCM_ROOT) and shlex.quote(variable.value) == variable.value:
        return line.replace(ROCM_ROOT, f'"${{ROCM_PATH:-{ROCM_ROOT}}}"')
    return line


def _installer(site: Site, folder: str, lines: Sequence[str]) -> str:
    """Running jobs use an installed environment, so it is never made again."""
    return script(
        ["#!/bin/bash", "# Installs the locked environment. Run it once, where the package servers answer."],
        sbatch.prologue(replace(site, module_reset=False), site.conda_modules),
        [f"cd {folder}", '[ ! -e installed ] || { echo "already installed"; exit; }'],
        lines,
        ["touch installed", 'echo "installed in $PWD/env"'],
    )


def _wrapper(folder: str, program: str) -> str:
    return script(
        [
            "#!/bin/sh",
            f'[ -e {folder}/installed ] || {{ echo "orch: first run {folder}/install" >&2; exit 1; }}',
            "# shellcheck source=/dev/null",
            f". {folder}/activate",
            f'exec {folder}/env/bin/{program} "$@"',
        ]
    )
