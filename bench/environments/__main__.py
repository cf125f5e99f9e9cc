"""Scores `orch build` and `orch fix` on environments from public reports.

    python -m bench.environments bench/environments/development.yaml --base debian13.sif [NAME...]

Each environment is built with no `tests`. A broken one is caught if the build fails. It is repaired if
`orch fix` finds a change after which its workload, which orch never sees, runs. A healthy one must pass
with no warning.
"""

from __future__ import annotations

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml


def orch(project: Path, *words: str) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-m", "orchestrator", *words]
    return subprocess.run(argv, cwd=project, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def build(project: Path) -> tuple[list[str], list[str]]:
    """Return the build's errors and its warnings."""
    ended = orch(project, "build", "--json")
    if ended.returncode not in (0, 1):
        sys.exit(ended.stdout + ended.stderr)
    (result,) = json.loads(ended.stdout)["results"]
    errors = [check["detail"] for check in result["checks"] if check["status"] == "failed"]
    warnings = [finding["message"] for finding in result["findings"] if finding["level"] == "warning"]
    return errors or ([result["error"]] if ended.returncode else []), warnings


def score_broken(project: Path, workload: str, *, repair: bool) -> tuple[str, str]:
    errors, warnings = build(project)
    if not errors:
        return ("warned", warnings[0]) if warnings else ("missed", "")
    if not repair:
        return "caught", errors[0]
    (fix,) = json.loads(orch(project, "fix", "--apply", "--json").stdout)["results"]
    works = (
        fix["status"] == "fixed"
        and not build(project)[0]
        and orch(project, "run", "--", "sh", "-ec", workload).returncode == 0
    )
    return "repaired" if works else "caught", "; ".join(fix["changes"]) or errors[0]


def score_healthy(project: Path) -> tuple[str, str]:
    errors, warnings = build(project)
    if errors:
        return "failed", errors[0]
    return ("warned", warnings[0]) if warnings else ("passed", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*", help="environments, or `broken` or `healthy`; the default is all")
    parser.add_argument("--base", type=Path, required=True, help="a minimal Debian 13, as a SIF or a tar")
    parser.add_argument("--no-fix", action="store_true", help="do not run `orch fix`")
    options = parser.parse_intermixed_args()
    for kind, cases in yaml.safe_load(options.file.read_text()).items():
        totals = collections.Counter()
        for name, case in cases.items():
            if options.names and not {kind, name} & set(options.names):
                continue
            with tempfile.TemporaryDirectory() as directory:
                project, image = Path(directory), {"base": str(options.base.resolve()), **case["image"]}
                (project / "matrix.yaml").write_text(yaml.safe_dump({"images": {"app": image}}))
                if kind == "broken":
                    result, detail = score_broken(project, case["workload"], repair=not options.no_fix)
                else:
                    result, detail = score_healthy(project)
            totals[result] += 1
            print(f"{kind:8} {name:24} {result:9} {' '.join(detail.split())[:160]}", flush=True)
        print(f"{kind}: {dict(totals)} of {totals.total()}")


if __name__ == "__main__":
    main()
