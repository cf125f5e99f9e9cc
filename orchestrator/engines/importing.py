"""Turns any kind of base into a plain directory."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from orchestrator import bases, files
from orchestrator.engines.apptainer import Apptainer
from orchestrator.engines.order import Order
from orchestrator.errors import InputError
from orchestrator.host import require_space
from orchestrator.recipe import is_local
from orchestrator.sif import reader
from orchestrator.sif.reader_squashfs import Inode
from orchestrator.unpack import unpack

_CHUNK = 1 << 22
_A_SLIM_BASE = 200_000_000  # The real size of a registry's image is known only after the download.


def import_base(base: str, tree: Path, order: Order) -> None:
    """Unpack a base into `tree`, which must not exist. `base` is a path or a registry reference."""
    kind, path = bases.kind_of(base, order.root), order.root / base
    if kind == "rootfs":
        with path.open("rb") as stream:
            unpack(stream, tree, base, order.task.check_cancelled)
    elif kind == "folder":
        argv: list[str | Path] = ["cp", "-RH", "--preserve=mode,timestamps,links", path, tree]
        order.task.run(argv).check(f"copying {base}")
    elif kind == "sif":
        with reader.sif(path) as image:
            if image.unread:
                fix = "unpack it with 'apptainer build --sandbox', and name the directory"
                raise InputError(f"{base} has an {image.unread[0]} overlay, which orch cannot read", fix=fix)
            _extract(image.root, tree, order)
    else:
        _convert(base, kind, tree, order)


def _extract(entry: reader.Entry, target: Path, order: Order) -> None:
    """Extract an entry. Each name is new in a new directory, so no symlink can redirect a write."""
    order.task.check_cancelled()
    if stat.S_ISLNK(entry.mode):
        target.symlink_to(entry.target())
    elif stat.S_ISDIR(entry.mode):
        target.mkdir()
        for name in entry.names():
            if "/" not in name and name not in ("", ".", "..") and (child := entry.child(name)):
                _extract(child, target / name, order)
        target.chmod(stat.S_IMODE(entry.mode) | stat.S_IRUSR | stat.S_IXUSR)
    elif stat.S_ISREG(entry.mode) and isinstance(entry, Inode):
        with target.open("xb") as out:
            out.writelines(entry.read(offset, _CHUNK) for offset in range(0, entry.size, _CHUNK))
        target.chmod(stat.S_IMODE(entry.mode) | stat.S_IRUSR)
        os.utime(target, (entry.mtime, entry.mtime))  # bytecode is valid only for its source's time


def _convert(base: str, kind: bases.Kind, tree: Path, order: Order) -> None:
    apptainer = Apptainer.find(order.host, order.task)
    with files.scratch(order.host.temporary) as temporary:
        require_space(temporary, 2 * (order.root / base).stat().st_size if is_local(base) else _A_SLIM_BASE)
        # Apptainer's own cache has no locks, and the result is cached as a layer anyway.
        options = ["--sandbox", "--fix-perms", "--disable-cache"]
        if is_local(base):
            (temporary / "base").symlink_to(
                order.root / base
            )  # a colon in the real path would be read as a tag
            source = f"{kind}:base"
        else:
            source = f"{kind}://{base.removeprefix('oras://')}"
            options += ["--no-https"] if bases.is_loopback(base) else []
        # A site's modules set binds for which the base has no mount point.
        environment = {name: value for name, value in apptainer.env.items() if "_BIND" not in name}
        environment |= dict.fromkeys(("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"), str(temporary))
        argv: list[str | Path] = [apptainer.program, "build", *options, tree, source]
        order.task.run(argv, env=environment, cwd=temporary).check(f"fetching the base {base}")
