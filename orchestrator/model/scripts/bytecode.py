"""Compiles the modules that have no bytecode yet, because an image is read-only when it runs.

    bytecode.py [--keep-bytecode]

It runs with the image's own Python, which may be as old as 3.6. Packages' own tests are left out: they are a
third of NumPy and SciPy, and no job imports them. A file that does not compile is left to fail when imported.
"""

import compileall
import contextlib
import importlib.util
import os
import struct
import sys
import sysconfig
import warnings


def sources() -> "list[str]":
    found = []
    for directory, subdirectories, names in os.walk(sysconfig.get_path("stdlib")):
        subdirectories[:] = [name for name in subdirectories if name not in ("tests", "__pycache__")]
        found += [os.path.join(directory, name) for name in names if name.endswith(".py")]
    return sorted(found)


def adopt(source: str) -> None:
    """Restore the source's modification time, which micromamba loses, so that conda's bytecode is valid."""
    with contextlib.suppress(OSError, struct.error):
        with open(importlib.util.cache_from_source(source), "rb") as stream:
            magic, flags, time, size = struct.unpack("<4sIII", stream.read(16))
        if (magic, flags, size) == (importlib.util.MAGIC_NUMBER, 0, os.path.getsize(source)):
            os.utime(source, (time, time))


def main() -> None:
    warnings.simplefilter("ignore")
    paths, jobs = sources(), int(os.environ["ORCH_JOBS"])
    # compileall's own workers need /dev/shm, which not every builder has.
    for job in range(jobs):
        if not os.fork():
            for path in paths[job::jobs]:
                if "--keep-bytecode" in sys.argv:
                    adopt(path)
                compileall.compile_file(path, quiet=2)
            os._exit(0)
    sys.exit(any([os.wait()[1] for _ in range(jobs)]))  # noqa: C419 (every child is waited for)


if __name__ == "__main__":
    main()
