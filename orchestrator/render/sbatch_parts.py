"""The POSIX shell that job scripts and wrappers share, so that both start an image in the same way."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping

from orchestrator.artifact import Profile
from orchestrator.facts.tables import table
from orchestrator.facts.versions import cut, span
from orchestrator.recipe import ROCM_ROOT
from orchestrator.sites import Site

FAIL = """fail() { printf 'orch: %s\\n' "$1" >&2; exit 1; }"""

# In a shared home, tasks on different nodes corrupt each other's caches, MIOpen's most of all.
CACHE = 'cache="/tmp/orch-$(id -u)-$SLURM_JOB_ID"'
CACHE_VARIABLES = tuple(
    f'export {name}="${{{name}:-$cache{folder}}}"'
    for name, folder in (
        ("MIOPEN_USER_DB_PATH", ""),  # it must exist; Numba and CuPy make their own
        ("MIOPEN_CUSTOM_CACHE_DIR", ""),
        ("NUMBA_CACHE_DIR", "/numba"),
        ("CUPY_CACHE_DIR", "/cupy"),
    )
)
MAKE_CACHE = 'install -d -m 700 "$cache"'

_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", re.ASCII)


def expanding(text: str) -> str:
    """One shell word for a site's value: $NAME and ${NAME} are expanded, and all else is literal."""
    if not _VARIABLE.search(text):
        return shlex.quote(text)
    pieces = _VARIABLE.split(text)
    pieces[::2] = [re.sub(r'([\\"`$])', r"\\\1", literal) for literal in pieces[::2]]
    return '"' + "".join(pieces) + '"'


def exports(env: Mapping[str, str]) -> list[str]:
    return [f"export {name}={expanding(value)}" for name, value in env.items()]


def runtime(site: Site) -> tuple[list[str], str]:
    """The lines that find the container command, and the word that then runs it."""
    if site.runtime:
        # By name, since a site may put a wrapper in front of it.
        return [], site.runtime
    return [
        "runtime=$(command -v apptainer || command -v singularity) ||",
        '    fail "neither apptainer nor singularity is on PATH"',
    ], '"$runtime"'


def collect(variable: str, paths: Iterable[str]) -> list[str]:
    """Adds the paths that exist to a list with commas. Naming one that does not would stop the container."""
    if not (words := [expanding(path) for path in paths]):
        return []
    if len(words) == 1:
        return [f'if [ -e {words[0]} ]; then {variable}="${{{variable}:+${variable},}}"{words[0]}; fi']
    return [
        f"for path in {folded(words)}; do",
        f'    if [ -e "$path" ]; then {variable}="${{{variable}:+${variable},}}$path"; fi',
        "done",
    ]


def binds(profile: Profile, paths: Iterable[str]) -> list[str]:
    """Sets `binds`: the site's ROCm if the image needs it, and those of `paths` that exist."""
    if not profile.host_rocm:
        return ["binds=", *collect("binds", paths)]
    minor = cut(profile.host_rocm, 2)
    return [
        f'rocm="${{ROCM_PATH:-{ROCM_ROOT}}}"',
        f'[ -d "$rocm/lib" ] || fail "this image needs ROCm {minor}: load its module, or set ROCM_PATH"',
        'found=$(cat "$rocm/.info/version" 2>/dev/null) || found=',
        f'case $found in "" | {minor}.*) ;; *) echo "orch: ROCm $found is not {minor}" >&2 ;; esac',
        f'binds="$rocm:{ROCM_ROOT}"',
        *collect("binds", paths),
    ]


def host_tunables(profile: Profile) -> tuple[list[str], list[str]]:
    """Return the lines and the command prefix that add the caller's GLIBC_TUNABLES to the image's.

    Apptainer drops a variable of the host that the image also sets, as images for an early ROCm do.
    """
    rocm = profile.versions.get("rocm")
    if rocm is None or rocm not in span(table("rocm")["executable_stack"]):
        return [], []
    join = 'export GLIBC_TUNABLES="$GLIBC_TUNABLES${1:+:$1}"; shift; exec "$@"'
    lines = ["# shellcheck disable=SC2016 # expanded inside the image", f"tunables={shlex.quote(join)}"]
    return lines, ['/bin/sh -c "$tunables" sh "$GLIBC_TUNABLES"']


BIND_FLAG = '${binds:+--bind "$binds"}'


def folded(words: Iterable[str], width: int = 90) -> str:
    """The words of one command, on as many lines as they need."""
    lines = [""]
    for word in words:
        if lines[-1] and len(lines[-1]) + len(word) > width:
            lines.append("")
        lines[-1] += f" {word}" if lines[-1] else word
    return " \\\n    ".join(lines)


def script(*paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, map("\n".join, paragraphs))) + "\n"
