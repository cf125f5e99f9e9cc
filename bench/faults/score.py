"""Faults, the outcome of trying one on a stack, and the totals.

A list of faults is a TOML file. Each fault is a table [KIND."NAME"]. The kind `intact` is for harmless
changes, which must work and pass with no warning. Any other kind is only a heading in the totals.

    stacks    One trial runs for each: jax, pytorch, cupy or numba; for ROCm, the names of images.
    script    Shell commands that make the change, as root and with no GPU, like an image's `run` steps. For
              ROCm they change a copy of the ROCm directory, and `in_image` changes the image.
    env       Variables, like an image's `env`. Values are literal. For CUDA, PATH and LD_LIBRARY_PATH replace
              the machine's, and the driver's directory is appended to LD_LIBRARY_PATH as an engine does.
    workload  CUDA only. The user's job, as Python text. It must raise an exception if the job fails, computes
              a wrong result or runs on the CPU. The default is the stack's function in workloads.py.
    packages  CUDA only. The distributions that the user would have named under `pip` or `projects`.

A CUDA script can use the shell functions below and in cuda.sh, and these variables: $SITE is site-packages,
$INCLUDE holds Python.h, $TARGET is the GPU's architecture, such as sm_90, $FILES is the list's directory,
and $OLDER holds wheels of CUDA 11 if --older is given. /tmp is emptied after the script. The workload and the
tests see the root read-only, as in a SIF, with an empty /tmp that is also their home.

    [compiled."a kernel for another GPU"]
    stacks = ["pytorch"]
    script = "mkdir $SITE/ripple && cp $FILES/for_sm_100.so $SITE/ripple/k.so"
    workload = "import ctypes, ripple; assert ctypes.CDLL(ripple.__path__[0] + '/k.so').launch() == 0"
"""

from __future__ import annotations

import json
import subprocess
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

GOAL = 0.95
INTACT = "intact"
# Available to a fault's script. A file is replaced and never written into, since it may be a hard link.
SHELL_FUNCTIONS = """
put() { cp -L "$1" "$2.new" && mv "$2.new" "$2"; }
remove() { ls -d "$@" >/dev/null && rm -rf "$@"; }
cut_short() {
    for file; do
        file=$(realpath -e "$file") && size=$(($(stat -c %s "$file") / 2))
        head -c $((size < 4000000 ? size : 4000000)) "$file" >"$file.new"
        chmod --reference="$file" "$file.new" && mv "$file.new" "$file"
    done
}
"""


@dataclass(frozen=True, kw_only=True)
class Fault:
    name: str
    kind: str  # INTACT, or a heading such as "removed"
    stacks: Sequence[str]
    script: str = ""  # changes the GPU libraries
    in_image: str = ""  # changes the image, where that is separate from the libraries
    env: Mapping[str, str] = field(default_factory=dict)
    workload: str = ""
    packages: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Trial:
    fault: Fault
    stack: str
    breakage: str  # why the workload failed; "" if it ran correctly on the GPU
    reported: Mapping[str, str]  # the checks that failed without a GPU, with their details
    warnings: Sequence[str] = ()  # the audit's
    reported_on_gpu: Sequence[str] | None = None  # the GPU checks that failed, where they were run

    @property
    def outcome(self) -> str:
        if self.breakage:
            return "caught" if self.reported else "warned" if self.warnings else "MISSED"
        return "flagged" if self.reported or self.warnings else "harmless"

    def __str__(self) -> str:
        lines = [f"{self.outcome:8} {self.stack:13} {self.fault.kind}: {self.fault.name}"]
        lines += [f"    workload: {self.breakage}"] if self.breakage else []
        lines += [
            f"    {name}: {detail.splitlines()[0]}" for name, detail in list(self.reported.items())[-3:]
        ]
        lines += [f"    warning: {warning}" for warning in self.warnings[:3]]
        if self.reported_on_gpu is not None and (self.breakage or self.reported_on_gpu):
            lines.append(f"    GPU checks that failed: {', '.join(self.reported_on_gpu) or 'NONE'}")
        return "\n".join(line[:240] for line in lines)


def read(path: Path) -> list[Fault]:
    kinds = tomllib.loads(path.read_text())
    return [Fault(kind=kind, name=name, **row) for kind, rows in kinds.items() for name, row in rows.items()]


def breakage(done: subprocess.CompletedProcess[str]) -> str:
    """Returns why a workload failed, or "" if it did not."""
    if done.returncode == 0 and done.stdout.endswith("finished\n"):
        return ""
    step, said = (next(reversed(text.strip().splitlines()), "") for text in (done.stdout, done.stderr))
    return f"exit status {done.returncode} at '{step}': {said}"


def failures(checks: Iterable[Mapping[str, str]]) -> dict[str, str]:
    return {check["name"]: check["detail"] for check in checks if check["status"] == "failed"}


def suite_checks(output: str, mark: str) -> list[dict[str, str]]:
    return [json.loads(line.partition(mark)[2]) for line in output.splitlines() if f"{mark} {{" in line]


def report(trials: Sequence[Trial]) -> bool:
    """Prints the totals. Returns whether enough was caught, and every intact stack worked and passed."""
    intact = [trial for trial in trials if trial.fault.kind == INTACT]
    injected = [trial for trial in trials if trial.fault.kind != INTACT]
    broken = [trial for trial in injected if trial.breakage]
    print(f"\n{'kind':16} faults  trials  broke  caught  by the audit  by the suites")
    for kind in (*dict.fromkeys(trial.fault.kind for trial in injected), "all"):
        tried = [trial for trial in injected if kind in (trial.fault.kind, "all")]
        reports = [trial.reported.keys() for trial in tried if trial.breakage]
        print(
            f"{kind:16} {len({trial.fault.name for trial in tried}):6} {len(tried):7} {len(reports):6}"
            f" {sum(map(bool, reports)):7} {sum('audit' in names for names in reports):13}"
            f" {sum(bool(names - {'audit'}) for names in reports):14}"
        )
    caught = sum(trial.outcome == "caught" for trial in broken)
    clean = sum(trial.outcome == "harmless" for trial in intact)
    print(f"\n{len({trial.fault.name for trial in broken})} different faults broke a workload")
    print(f"caught without a GPU: {caught} of {len(broken)}")
    print(f"only warned about: {sum(trial.outcome == 'warned' for trial in broken)}")
    if on_gpu := [bool(trial.reported_on_gpu) for trial in broken if trial.reported_on_gpu is not None]:
        print(f"caught by the GPU checks: {sum(on_gpu)} of {len(on_gpu)}")
    print(f"reported although the workload ran: {sum(trial.outcome == 'flagged' for trial in injected)}")
    print(f"intact stacks that worked and passed: {clean} of {len(intact)}")
    return caught >= GOAL * len(broken) and clean == len(intact)
