"""Gives the compiled packages of a release with no container the shared libraries that the cluster lacks.

`install` runs this with the release's own Python, beside a copy of the image's compiled.py.
"""

import os
import site
import sys

import compiled  # type: ignore[import-not-found]

if __name__ == "__main__":
    # A framework loads its own libraries when it is imported, from where the loader would not find them.
    present = {name for top in site.getsitepackages() for _, _, names in os.walk(top) for name in names}
    problems = [
        f"orch: the compiled package {directory.name} needs {need}, which this machine lacks.\n"
        for directory in sorted(compiled.WHEELS.iterdir())
        for need in compiled.missing_libraries(directory, present)
    ]
    if problems:
        sys.exit(
            "".join(problems) + "Add the library under 'conda' in matrix.yaml, and build and deploy again."
        )
