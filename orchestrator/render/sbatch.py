"""Writes the Slurm script that runs one command in one image. The script needs no orch."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence

from orchestrator.artifact import Profile
from orchestrator.render import sbatch_parts as parts
from orchestrator.render.sbatch_parts import expanding, folded
from orchestrator.sites import Site, fit
from orchestrator.sites.allocation import Allocation

# A job submitted through ssh has seen no login shell.
FIND_MODULE = ("# shellcheck source=/dev/null", "type module >/dev/null 2>&1 || . /etc/profile || true")

_LOGS = ("--output=%x_%j.out", "--error=%x_%j.err")
_ON_EACH_NODE = 'srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1'

# Setting the path from outside would replace the image's own folders, so it is extended from inside.
_EXTEND_PATH = 'export LD_LIBRARY_PATH="$1$LD_LIBRARY_PATH$2" LD_PRELOAD="$3$LD_PRELOAD"; shift 3; exec "$@"'


def job_script(
    allocation: Allocation, profile: Profile, image: str, command: Sequence[str], binds: Sequence[str] = ()
) -> str:
    """`image` is the SIF's path on the cluster. Each of `binds` is SOURCE[:DESTINATION[:ro]]."""
    site, several = allocation.site, allocation.nodes > 1
    finding, runtime = parts.runtime(site)
    lending, flags, inside = _host_libraries(site, profile) if several else ([], [], [])
    tunables, with_tunables = parts.host_tunables(profile)
    launch = [
        runtime,
        "exec",
        # AMD's devices need no flag, and --rocm would lay the host's libraries over the image's.
        *(["--nv"] if fit.vendor(site, profile) == "nvidia" else []),
        parts.BIND_FLAG,
        *(f"--bind {_word(bind)}" for bind in binds),
        *flags,
        '"$image"',
        *inside,
        *with_tunables,
    ]
    return parts.script(
        *opening(site, (*_LOGS, *allocation.sbatch), fit.modules(site, profile, several_nodes=several)),
        _network(site) if several else [],
        _locate("image", image),
        finding,
        parts.binds(profile, (*site.binds, *(site.several_nodes.binds if several else ()))),
        lending,
        tunables,
        _caches(),
        _broadcast(site) if allocation.local_disk else [],
        _srun(allocation, launch, command),
    )


def native_job_script(allocation: Allocation, profile: Profile, release: str, command: Sequence[str]) -> str:
    """With no container: `release` is the folder that a deployment with none has made."""
    site, several = allocation.site, allocation.nodes > 1
    return parts.script(
        *opening(site, (*_LOGS, *allocation.sbatch), fit.modules(site, profile, several_nodes=several)),
        _network(site) if several else [],
        _locate("release", release),
        [
            '[ -e "$release/installed" ] || fail "the environment is not installed: run $release/install"',
            "# shellcheck source=/dev/null",
            '. "$release/activate"',
        ],
        _caches(),
        _srun(allocation, [], command),
    )


def opening(site: Site, options: Iterable[str], modules: Sequence[str]) -> list[list[str]]:
    """The paragraphs with which every job starts: its options, its modules and the site's variables."""
    head = ["#!/bin/bash", *(f"#SBATCH {option}" for option in options)]
    return [
        [*head, f"# Written by orch for the site {site.name}."],
        prologue(site, modules),
        parts.exports(site.env),
    ]


def prologue(site: Site, modules: Sequence[str]) -> list[str]:
    loads = [*(["module reset"] if site.module_reset else []), *(f"module load {name}" for name in modules)]
    return [*(FIND_MODULE if loads else []), "set -eo pipefail", parts.FAIL, *loads]


def _network(site: Site) -> list[str]:
    return [
        "# For several nodes.",
        *(
            f'module load {name} || echo "orch: going on without the module {name}" >&2'
            for name in site.several_nodes.optional_modules
        ),
        *parts.exports(site.several_nodes.env),
        'MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)',
        # JAX's processes meet through gRPC, which would try to reach the first node through the proxy.
        'export MASTER_ADDR no_proxy="${no_proxy:+$no_proxy,}$MASTER_ADDR"',
    ]


def _locate(variable: str, path: str) -> list[str]:
    word = '"$HOME"/' + _word(path[2:]) if path.startswith("~/") else _word(path)
    return [
        "# Links are followed once, so that a deployment during the job changes nothing for it.",
        f"{variable}={word}",
        f'[ -e "${variable}" ] || fail "${variable} is not there, or this node cannot see it"',
        f'{variable}=$(readlink -e -- "${variable}")',
    ]


def _host_libraries(site: Site, profile: Profile) -> tuple[list[str], list[str], list[str]]:
    """For the site's MPI and network: lines to run first, the runtime's flags, and what runs the command."""
    network = site.several_nodes
    lines, flags, inside = [], [], []
    if network.libraries:
        lines += ["libraries=", *parts.collect("libraries", network.libraries)]
        flags.append('${libraries:+--containlibs "$libraries"}')
    preload = network.mpi_preload if "mpich" in profile.versions and profile.vendor == "amd" else ()
    if network.library_path_first or network.library_path_last or preload:
        lines += [
            "first=" + _search_path(network.library_path_first, "{}:"),
            "last=" + _search_path(network.library_path_last, ":{}"),
            "preload=" + _search_path(preload, "{}:"),
            "# shellcheck disable=SC2016 # expanded inside the image",
            f"extend={shlex.quote(_EXTEND_PATH)}",
        ]
        inside = ['/bin/sh -c "$extend" sh "$first" "$last" "$preload"']
    return lines, flags, inside


def _search_path(entries: Sequence[str], form: str) -> str:
    """An entry that turns out empty is left out, because the loader takes it for the current folder."""
    words = []
    for entry in entries:
        if whole := re.fullmatch(r"\$\{?([A-Za-z_]\w*)\}?", entry, re.ASCII):
            words.append(f"${{{whole[1]}:+{form.format('$' + whole[1])}}}")
        else:
            words.append(expanding(form.format(entry)))
    return "".join(words)


def _caches() -> list[str]:
    return [
        "# Compiled kernels are cached on each node, for this job alone.",
        parts.CACHE,
        f"{_ON_EACH_NODE} {parts.MAKE_CACHE}",
        f"""trap '{_ON_EACH_NODE} rm -rf "$cache" || true' EXIT""",
        *parts.CACHE_VARIABLES,
    ]


def _broadcast(site: Site) -> list[str]:
    return [
        "# A failed sbcast can leave part of the file behind.",
        f"copy={expanding(site.local_disk + '/orch-$SLURM_JOB_ID.sif')}",
        'sbcast --preserve --force "$image" "$copy" || fail "sbcast could not copy the image to $copy"',
        'image="$copy"',
    ]


def _srun(allocation: Allocation, launch: Sequence[str], command: Sequence[str]) -> list[str]:
    if ":" in command:
        # srun would take that word for the start of a second program.
        command = ("/bin/sh", "-c", "exec " + shlex.join(command))
    lines = (["srun", *allocation.srun, "--kill-on-bad-exit=1"], launch, map(_word, command))
    return [" \\\n    ".join(filter(None, map(folded, lines)))]


def _word(text: str) -> str:
    """Quotes for bash. Control characters are spelled out: sbatch rejects a script with a carriage return."""
    if text.isprintable() and not re.search(r"[$`\\~\u2018-\u201f]", text):
        return shlex.quote(text)
    # This form also tells shellcheck that a '$' or a curly quote is meant literally.
    spelled = {ord("\n"): r"\n", ord("'"): r"\'", ord("\\"): "\\\\"}
    data = os.fsencode(text)
    return "$'" + "".join(spelled.get(b, chr(b) if 32 <= b < 127 else f"\\x{b:02x}") for b in data) + "'"
