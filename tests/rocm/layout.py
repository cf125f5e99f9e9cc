"""Unpacks Debian's packages, and arranges their files as AMD's /opt/rocm has them."""

import re
import shutil

from tests.rocm import elf
from tests.rocm.programs import call

GPU = "gfx90a"
_LIBRARIES = "lib/x86_64-linux-gnu"
_LEFT_OUT = ("./usr/share", "*.a", "cmake", "*gfx8*", "*gfx1*", "*gfx90[0-9c]*", "*gfx9[45]*")


def unpack(deb, directory):
    """Extracts a package without the code for other GPUs, and returns its usr/."""
    directory.mkdir()
    script = 'dpkg-deb --fsys-tarfile "$0" | tar -x --no-same-owner "$@"'
    excluded = [f"--exclude={pattern}" for pattern in _LEFT_OUT]
    call("bash", "-o", "pipefail", "-c", script, deb, *excluded, cwd=directory)
    for library in elf.libraries(directory / "usr" / _LIBRARIES):
        elf.drop_other_gpus(library, GPU)
    return directory / "usr"


def place(name, usr, root):
    """Moves the package `name` into `root`. What has no place in AMD's layout goes in debian/."""
    if name.startswith("rocm-device-libs-"):
        _merge(next(usr.rglob("ocml.bc")).parent, root / f"amdgcn/bitcode-{name.rpartition('-')[2]}")
        return
    if name == "rocminfo":
        _merge(usr / "bin", root / "bin")
    _merge(usr / _LIBRARIES, root / "lib")
    for llvm in usr.glob("lib/llvm-*"):
        for library in elf.libraries(llvm / "lib"):
            _merge(library, root / "lib" / library.name)
        _merge(llvm, root / "debian" / llvm.name)


def _merge(source, target):
    if source.is_dir() and not source.is_symlink():
        for child in list(source.iterdir()):
            _merge(child, target / child.name)
    elif source.exists() or source.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def finish(root, bitcode):
    """Adds the paths that frameworks expect, once every package is in place."""
    for path in list(root.rglob("*")):
        if not path.exists():  # a link into Debian's layout
            path.unlink()
    _link_unversioned_names(root / "lib")
    _move_kernels(root / "lib")
    (root / f"amdgcn/bitcode-{bitcode}").rename(root / "amdgcn/bitcode")
    (root / "llvm/bin").mkdir(parents=True)
    shutil.copy(next(root.glob("debian/llvm-*/bin/lld")), root / "llvm/bin/ld.lld")


def _link_unversioned_names(lib):
    """Where a library has two sonames, the link goes to the later one."""
    for path in sorted(lib.iterdir(), reverse=True):
        match = re.fullmatch(r"(lib(?:amd|hip|hsa|MIOpen|rccl|roc).*\.so)\.\d+", path.name)
        if match and not (lib / match[1]).exists():
            (lib / match[1]).symlink_to(path.name)


def _move_kernels(lib):
    """Moves kernels from Debian's lib/rocblas/VERSION/library to lib/rocblas/library, and leaves a link."""
    for kernels in list(lib.glob("*/[0-9]*/library")):
        kernels.rename(kernels.parent.parent / "library")
        kernels.symlink_to("../library")
