"""Compiles the emulator, and caches it by a hash of its sources."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.host import files
from tests.rocm.programs import call

SOURCES = Path(__file__).with_name("emulator")
_COMPILERS = {
    ".c": "gcc -O2 -fPIC -Wall -Werror -D_GNU_SOURCE -include linux/types.h",
    # The GPU rounds after every instruction, so the compiler may not fuse a multiplication with an addition.
    ".cpp": """g++ -std=gnu++20 -O2 -fPIC -Wall -Werror -march=x86-64-v3 -fvisibility=hidden
        -fvect-cost-model=dynamic -ffp-contract=off -fno-math-errno -fno-trapping-math
        -fno-strict-aliasing -fwrapv""",
}
# The library is preloaded into every program, so it must not need the image's libstdc++.
_LINKER = "g++ -shared -static-libstdc++ -static-libgcc -Wl,-Bsymbolic -pthread"


def cached(host):
    """Returns the path of the emulator's shared library. Only the sources that changed are compiled."""
    cache = host.home / "rocm/emulator"
    headers = [path.read_text() for path in sorted(SOURCES.rglob("*.h"))]
    objects = {
        source: cache / f"{source.stem}-{_hash(_COMPILERS[source.suffix], source.read_text(), headers)}.o"
        for source in sorted(SOURCES.rglob("*"))
        if source.suffix in _COMPILERS
    }
    exports = SOURCES / "exports.map"
    key = _hash(_LINKER, exports.read_text(), [path.name for path in objects.values()])
    library = cache / f"libemulator-{key}.so"
    with files.locked(cache.with_suffix(".lock")):
        if not library.exists():
            with ThreadPoolExecutor(host.cpus) as pool:
                list(pool.map(_compile, objects, objects.values()))
            with files.replacing(library) as partial:
                call(*_LINKER.split(), f"-Wl,--version-script={exports}", *objects.values(), "-o", partial)
    return library


def _hash(*inputs):
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def _compile(source, target):
    if not target.exists():
        with files.replacing(target) as partial:
            # linux/kfd_ioctl.h includes this header, which Debian 12 lacks, and uses nothing from it.
            files.write(partial.parent / "drm/drm.h", "")
            call(*_COMPILERS[source.suffix].split(), "-I", partial.parent, "-c", source, "-o", partial)
