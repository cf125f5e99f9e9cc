"""Faults, the outcome of trying one on a stack, and the totals."""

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
    kind: str  # removed, truncated, wrong release, shadowed, wrong variable, or intact
    stacks: Sequence[str]
    script: str = ""  # changes the GPU libraries
    in_image: str = ""  # changes the image, where that is separate from the libraries
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Trial:
    fault: Fault
    stack: str
    breakage: str  # why the workload failed; "" if it ran correctly on the GPU
    reported: Mapping[str, str]  # the checks that failed without a GPU, with their details
    reported_on_gpu: Sequence[str] | None = None  # the GPU checks that failed, where they were run

    @property
    def outcome(self) -> str:
        if self.breakage:
            return "caught" if self.reported else "MISSED"
        return "flagged" if self.reported else "harmless"

    def __str__(self) -> str:
        lines = [f"{self.outcome:8} {self.stack:13} {self.fault.kind}: {self.fault.name}"]
        lines += [f"    workload: {self.breakage}"] if self.breakage else []
        lines += [
            f"    {name}: {detail.splitlines()[0]}" for name, detail in list(self.reported.items())[-3:]
        ]
        if self.reported_on_gpu is not None and (self.breakage or self.reported_on_gpu):
            lines.append(f"    GPU checks that failed: {', '.join(self.reported_on_gpu) or 'NONE'}")
        return "\n".join(line[:240] for line in lines)


def read(path: Path) -> list[Fault]:
    kinds = tomllib.loads(path.read_text())
    return [Fault(kind=kind, name=name, **row) for kind, rows in kinds.items() for name, row in rows.items()]


def breakage(done: subprocess.CompletedProcess[str]) -> str:
    """Returns why a run of workloads.py failed, or "" if it did not."""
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
    if on_gpu := [bool(trial.reported_on_gpu) for trial in broken if trial.reported_on_gpu is not None]:
        print(f"caught by the GPU checks: {sum(on_gpu)} of {len(on_gpu)}")
    print(f"reported although the workload ran: {sum(trial.outcome == 'flagged' for trial in injected)}")
    print(f"intact stacks that worked and passed: {clean} of {len(intact)}")
    return caught >= GOAL * len(broken) and clean == len(intact)
