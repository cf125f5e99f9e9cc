"""`orch audit` of an unpacked image, against reading it with sha256sum: python bench/audit.py IMAGE.sif

Both are timed as whole commands, in turns, with the files in the page cache. The median of three counts.
It exits with 1 unless the audit takes under a fifth of the time, and finds no error.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path

from orchestrator.host import files
from orchestrator.host.machine import Host
from orchestrator.images.sif import container

RUNS = 3


def seconds(*argv: str | Path) -> float:
    started = time.monotonic()
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def main() -> None:
    sif = Path(sys.argv[1])
    audit = (sys.executable, "-m", "orchestrator", "audit")
    with files.scratch(Host.current().temporary) as scratch:
        root, offset = scratch / "root", container.read(sif).primary.offset
        seconds("unsquashfs", "-no-progress", "-no-xattrs", "-o", str(offset), "-d", root, sif)
        size = sum(
            path.stat().st_size for path in root.rglob("*") if path.is_file() and not path.is_symlink()
        )
        commands = {
            "sha256sum of the tree": ("find", root, "-type", "f", "-exec", "sha256sum", "{}", "+"),
            "orch audit of the tree": (*audit, root),
            "orch audit of the SIF": (*audit, sif),
        }
        runs = [[seconds(*argv) for argv in commands.values()] for _ in range(RUNS)]
    medians = [statistics.median(column) for column in zip(*runs, strict=True)]
    print(f"{sif.name}: {size / 1e9:.1f} GB unpacked")
    for name, median in zip(commands, medians, strict=True):
        print(f"{name:24} {median:6.2f} s  {median / medians[0]:6.1%}")
    sys.exit(medians[1] >= medians[0] / 5)


if __name__ == "__main__":
    main()
