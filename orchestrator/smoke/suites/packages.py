"""Import the named distributions and load their commands, each in a process of its own."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Set

from packages_installed import Distribution, installed, installed_by_conda, normalized

PROBE = str(Path(__file__).with_name("packages_probe.py"))
# A longer list is the output of `pip freeze` or of a lock, in which the user did not choose most packages.
LONGEST_HANDWRITTEN = 30
INSTALLERS = {"pip", "setuptools", "wheel"}
NEEDS_NVIDIA_LIBRARY = r"lib(cuda|nvidia-ml|nvcuvid)\.so|NVML Shared Library"
NEEDS_GPU = (
    r"no NVIDIA driver|CUDA driver"
    r"|cudaErrorInsufficientDriver|[Nn]o CUDA.(GPUs|capable device)|No HIP GPUs|0 active drivers"
)
NEEDS_ROCM = r"lib(amdhip|amd_comgr|amd_smi|hip|hsa|MIOpen|rccl|roc(?!ksdb))\S*\.so"


class Error(NamedTuple):
    target: str
    messages: List[str]  # the exception, and then those that caused it
    files: Sequence[str] = ()  # in its tracebacks
    missing: Optional[str] = None  # the module that was not found


class Outcome(NamedTuple):
    errors: List[Error]
    modules: Set[str]  # all that the process had imported in the end
    output: str
    seconds: float


def probe(targets: Sequence[str], timeout: float) -> Outcome:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as output:
        result = Path(directory, "result")
        argv = [sys.executable, "-X", "faulthandler", PROBE, str(result), *targets]
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=directory)
        try:
            status = child.wait(timeout)
            ending = f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
            ending = f"still running after {timeout:g} s"
        output.seek(0)
        text = output.read().decode(errors="replace")[-20_000:]
        if not result.exists():
            files = re.findall(r'File "(.+?)", line', text)[::-1]
            return Outcome([Error(targets[0], [ending], files)], set(), text, time.monotonic() - start)
        report = json.loads(result.read_text())
    errors = [Error(**fields) for fields in report["errors"]]
    return Outcome(errors, set(report["modules"]), text, time.monotonic() - start)


class Tester:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._installed = installed()
        self._required = {
            name for other in self._installed.values() for name in other.requires - {other.name}
        }
        self._imported: Set[str] = set(options.tested)
        self.packages = 0
        self.commands = 0

    def subjects(self) -> List[Distribution]:
        """Return the named distributions, the local projects and, if asked, all that nothing requires."""
        names = set(map(normalized, self._options.names))
        skipped = set(map(normalized, self._options.skip))
        names |= set(installed_by_conda(names))
        skipped |= set(installed_by_conda(skipped))
        mentioned = INSTALLERS.union(
            self._required, *(other.optional - {other.name} for other in self._installed.values())
        )
        return [
            distribution
            for name, distribution in sorted(self._installed.items())
            if name not in skipped
            and (
                name in names
                or str(distribution.source).startswith("/opt/src")
                or (self._options.unnamed and name not in mentioned)
            )
        ]

    def results(self) -> Iterator[Optional[Dict[str, object]]]:
        """Yield a result for each package that fails or is skipped, and None for each that passes."""
        subjects = self.subjects()
        is_freeze = len(self._options.names) > LONGEST_HANDWRITTEN
        # Importing the packages that nothing requires imports most of the others.
        first = [subject for subject in subjects if subject.name not in self._required]
        rest = [subject for subject in subjects if subject.name in self._required]
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            for group in (first, rest):
                commands = {
                    subject.name: [] if is_freeze and group is rest else subject.commands()
                    for subject in group
                }
                targets = [self._targets(subject, commands[subject.name]) for subject in group]
                outcomes = pool.map(
                    lambda listed: probe(listed, self._options.timeout) if listed else None, targets
                )
                for subject, outcome in zip(group, outcomes):
                    self.packages += bool(subject.modules())
                    self.commands += len(commands[subject.name])
                    yield self._result(subject, outcome) if outcome else None

    def _targets(self, subject: Distribution, commands: Sequence[Sequence[str]]) -> List[str]:
        modules = [name for name in subject.modules() if name not in self._imported]
        if any(name in self._options.tested for name in subject.modules()):
            return []
        return [*modules, *dict.fromkeys(target for _, target in commands)]

    def _result(self, subject: Distribution, outcome: Outcome) -> Optional[Dict[str, object]]:
        errors = [error for error in outcome.errors if not self._is_optional(subject, error)]
        if not errors:
            self._imported |= outcome.modules if not outcome.errors else set()
            return None
        result = {"name": f"packages/{subject.name}", "seconds": round(outcome.seconds, 2)}
        failures = [error for error in errors if not self._lacking(error)]
        if not failures:
            reason = f"it needs GPU libraries that this host lacks ({self._lacking(errors[0])})"
            return dict(result, status="skipped", detail=reason)
        print(outcome.output, flush=True, file=sys.stderr)
        return dict(result, status="failed", detail=self._detail(subject, failures[0]))

    def _is_optional(self, subject: Distribution, error: Error) -> bool:
        """Return whether a command lacks only a package that belongs to one of its distribution's extras."""
        if ":" not in error.target or not error.missing:
            return False
        missing = normalized(error.missing.partition(".")[0])
        return any(missing in name or name in missing for name in subject.optional - set(self._installed))

    def _lacking(self, error: Error) -> str:
        """Return what an import needs from a GPU node, if this host lacks it."""
        if self._options.gpu:
            return ""
        patterns = [NEEDS_GPU]
        if self._options.vendor != "amd":
            patterns.append(NEEDS_NVIDIA_LIBRARY)
        if self._options.no_rocm:
            patterns.append(NEEDS_ROCM)
        matches = (re.search(pattern, "\n".join(error.messages)) for pattern in patterns)
        return next((match[0] for match in matches if match), "")

    def _detail(self, subject: Distribution, error: Error) -> str:
        command = next((name for name, target in subject.commands() if target == error.target), None)
        action = f"the command {command} does not start" if command else f"import {error.target} fails"
        message = " ".join(error.messages[0].split())[:400]
        involved = dict.fromkeys([subject, *self._owners(error)])
        return f"{action}: {message}\npackages: {', '.join(map(str, involved))}"

    def _owners(self, error: Error) -> Iterator[Distribution]:
        """Yield the distributions whose files are in the traceback, and then those that the message names."""
        distributions = list(self._installed.values())
        for file in dict.fromkeys(error.files):
            for distribution in distributions:
                site = f"{distribution.info.parent}/"
                if file.startswith(site) and file[len(site) :] in distribution.files:
                    yield distribution
        words = set(re.findall(r"\w+", " ".join(error.messages).lower()))
        for distribution in distributions:
            if words & {
                distribution.name,
                *(name.partition(".")[0].lower() for name in distribution.modules()),
            }:
                yield distribution


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a distribution; one that is not installed is left out")
    add("--unnamed", action="store_true", help="also test each distribution that no other one requires")
    add("--skip", action="append", default=[], metavar="NAME", help="do not test this distribution")
    add("--tested", action="append", default=[], metavar="MODULE", help="a suite tests this module")
    add("--gpu", action="store_true", help="the GPU and its driver are passed through")
    add("--vendor", choices=("nvidia", "amd"), help="whose GPUs the image is for")
    add("--no-rocm", action="store_true", help="the image needs the host's ROCm, and none is bound")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="limit for each package (default: 600)")
    add("--mark", help="print each result as JSON, prefixed with this word")
    return parser.parse_args()


def main() -> int:
    options, start = parse_options(), time.monotonic()

    def report(result: Dict[str, object]) -> None:
        line = "{status:8} {name:28} {detail}".format(**result)
        print(f"{options.mark} {json.dumps(result)}" if options.mark else line, flush=True)

    tester, statuses = Tester(options), []
    for result in tester.results():
        if result:
            statuses.append(result["status"])
            report(result)
        elif options.mark:
            print(options.mark, "working", flush=True)
    if "failed" not in statuses:
        imported = tester.packages - len(statuses)
        detail = f"imported packages: {imported}; loaded commands: {tester.commands}"
        report(
            {
                "name": "packages",
                "status": "passed",
                "detail": detail,
                "seconds": round(time.monotonic() - start, 2),
            }
        )
    if options.mark:
        print(options.mark, "done", flush=True)
    return 1 if "failed" in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
