"""Scores `orch explain` on labelled logs: python bench/explain_accuracy.py FILE.jsonl...

Each line of a file is a JSON object with these keys. Others, such as `source`, are ignored.
  id     a unique name
  log    the log's text
  kind   the expected kind, a list of acceptable kinds, or null if the log must get no diagnosis
  names  the texts that the cause or the fix must contain, in any case
  shows  optional: a text that the line in the answer must contain, also when there is no diagnosis
  retry  optional: whether a retry can help. Disagreements are listed, but do not change the score.

An answer is right if it has an expected kind and every name, or is absent where none is expected. It is
vague if it lacks a name or shows another line, silent if it is absent, and wrong if it has another kind.
"""

from __future__ import annotations

import collections
import json
import sys
from pathlib import Path

from orchestrator.diagnose import Diagnosis, Unexplained, examine


def grade(case: dict, answer: Diagnosis | Unexplained | None) -> str:
    kinds = [case["kind"]] if isinstance(case["kind"], str) else case["kind"] or []
    if isinstance(answer, Diagnosis):
        if answer.kind not in kinds:
            return "wrong"
        advice = f"{answer.cause} {answer.fix}".lower()
        if not all(name.lower() in advice for name in case["names"]):
            return "vague"
    elif kinds:
        return "silent"
    line = answer.line if answer else ""
    return "right" if case.get("shows", "") in line else "vague"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for path in sys.argv[1:]:
        cases = [json.loads(line) for line in Path(path).read_bytes().splitlines() if line.strip()]
        counts = collections.Counter()
        for case in cases:
            answer = examine(case["log"].split("\n"))
            counts[result := grade(case, answer)] += 1
            if result != "right":
                print(f"{result:6} {case['id']}: expected {case['kind']} {case['names']}")
                print(f"       {answer}")
            elif isinstance(answer, Diagnosis) and answer.retry != case.get("retry", answer.retry):
                print(f"retry  {case['id']}: expected {case['retry']}")
        shares = (
            f"{counts[result]} {result} ({counts[result] / len(cases):.1%})"
            for result in ("right", "vague", "silent", "wrong")
        )
        print(f"{path}: {len(cases)} logs, {', '.join(shares)}")


if __name__ == "__main__":
    main()
