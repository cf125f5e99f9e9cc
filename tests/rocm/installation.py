"""Assembles a real ROCm installation from Debian's packages, and caches it."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

from orchestrator.host import files
from tests.rocm import layout, workarounds
from tests.rocm.archive import Archive
from tests.rocm.packages import BITCODE, PACKAGES, UNVERSIONED
from tests.rocm.programs import call

# Raise this after a change to the layout, the workarounds or the stubs, so that cached copies are not used.
REVISION = 1


def cached(series, host):
    """Returns the directory of ROCm "6" or "7". It is shared, so change only a copy."""
    names = sorted((suite, sorted(text.split())) for suite, text in PACKAGES[series].items())
    key = hashlib.sha256(repr((REVISION, BITCODE[series], names)).encode()).hexdigest()[:12]
    cache = host.home / "rocm"
    target = cache / f"rocm{series}-{key}"
    with files.locked(cache / f"rocm{series}.lock"):
        if not target.exists():
            with files.replacing(target) as root:
                _assemble(series, root, root.parent, cache / "debs", host)
    return target


def as_release(rocm, release, destination):
    """Returns a copy that states `release` as its version, since orch binds no other than the image's.

    The copy is made of hard links where it can be: replace its files, and never write into them.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    linkable = rocm.stat().st_dev == destination.parent.stat().st_dev
    call("cp", "--archive", "--no-target-directory", *(["--link"] if linkable else []), rocm, destination)
    files.write(destination / ".info/version", f"{release}-debian\n")
    return destination


def _assemble(series, root, scratch, downloads, host):
    suites = PACKAGES[series]
    archive = Archive(scratch / "apt", suites, host)
    packages = [package for suite, names in suites.items() for package in archive.find(names.split(), suite)]
    _require_series(series, packages)
    packages.sort(key=lambda package: -package.size)

    def fetch(package):
        return layout.unpack(archive.download(package, downloads), scratch / package.name)

    # A library takes gigabytes until other GPUs' code is dropped, so few are unpacked at once.
    with ThreadPoolExecutor(min(host.cpus, 3)) as pool:
        for package, usr in zip(packages, pool.map(fetch, packages), strict=True):
            layout.place(package.name, usr, root)
    layout.finish(root, BITCODE[series])
    workarounds.apply(series, root, scratch)
    hip = next(package for package in packages if package.name == f"libamdhip64-{series}")
    release = re.match(r"[\d.]+", hip.version)[0]
    listing = "".join(f"{package.name} {package.version} {package.suite}\n" for package in sorted(packages))
    files.write_all(root / ".info", {"version": f"{release}-debian\n", "packages": listing})


def _require_series(series, packages):
    for package in packages:
        if package.name in UNVERSIONED.split() and not package.version.startswith(f"{series}."):
            raise RuntimeError(
                f"{package.suite} has {package.name} {package.version}, which is not ROCm {series}; "
                "update tests/rocm/packages.py"
            )
