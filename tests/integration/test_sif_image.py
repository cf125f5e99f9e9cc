"""Tests orch's squashfs writer against three readers and against the kernel's overlays."""

import contextlib
import os
import random
import subprocess
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.host import files
from orchestrator.host.task import Task
from orchestrator.images.sif import container
from orchestrator.images.sif.write import image, layer
from orchestrator.images.sif.write.listing import scan
from tests.support.layers import BLOCK, churn, describe, extracted, make, pack, write
from tests.support.programs import need, need_root


@contextlib.contextmanager
def mounted(directory, *command):
    need_root("mounts a file system")
    directory.mkdir()
    subprocess.run([*command, directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", directory], check=True)


def by_squashfuse(sif, directory):
    offset = container.read(sif).primary.offset
    return mounted(directory, need("squashfuse_ll"), "-o", f"offset={offset},timeout=120", sif)


def by_kernel(sif, directory):
    if "squashfs" not in Path("/proc/filesystems").read_text() and not Path("/sys/module/squashfs").exists():
        pytest.skip("this kernel has no squashfs")
    root = container.read(sif).primary
    options = f"ro,loop,offset={root.offset},sizelimit={root.size}"
    return mounted(directory, "mount", "-t", "squashfs", "-o", options, sif)


def overlay(directory, lowers, upper):
    (upper / "work").mkdir()
    below = ":".join(str(each / "tree") for each in reversed(lowers))
    options = f"userxattr,lowerdir={below},upperdir={upper}/tree,workdir={upper}/work"
    return mounted(directory, "mount", "-t", "overlay", "-o", options, "overlay")


@pytest.fixture(params=[extracted, by_squashfuse, by_kernel])
def reader(request):
    return request.param


@pytest.fixture
def shown(reader, tmp_path):
    """Write the layers to a SIF, and open it with one of the readers."""

    def show(*layers):
        write(pack(*layers), tmp_path / "image.sif")
        return reader(tmp_path / "image.sif", tmp_path / "view")

    return show


def with_mksquashfs(layers, directory, compression="gzip"):
    written = image.write_with_mksquashfs(
        layers,
        directory / "stock.sif",
        compression=compression,
        mksquashfs=Path(need("mksquashfs")),
        definition="Bootstrap: scratch\n",
        labels={},
        scratch=directory / "scratch",
        task=Task(),
    )
    assert written.digest == files.digest(directory / "stock.sif")
    return directory / "stock.sif"


@pytest.mark.parametrize("seed", range(10))
def test_a_random_tree_comes_back(seed, shown, tmp_path):
    source = make(tmp_path / "layer")
    churn(source / "tree", random.Random(seed), edits=120)
    with shown(source) as view:
        assert describe(view) == describe(source / "tree")


def test_an_empty_tree_comes_back(shown, tmp_path):
    source = make(tmp_path / "layer")
    with shown(source) as view:
        assert describe(view) == describe(source / "tree")


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Create inode numbers too far apart for one header, many pages of names, and two of fragments."""
    source = make(tmp_path_factory.mktemp("crowded") / "layer", {"first": b"1", "many/zz": b"2"})
    rng = random.Random(0)
    for number in range(33_000):
        os.mknod(source / "tree/many" / f"{number:x}{'-' * rng.choice((0, 0, 0, 9, 250))}")
    for number in range(520):
        (source / f"tree/many/fragment{number}").write_bytes(b"%07d" % number * 10_000)
    os.link(source / "tree/first", source / "tree/many/zzz")
    yield source, describe(source / "tree")
    files.remove(source)


def test_a_huge_directory_comes_back(crowded, shown):
    source, expected = crowded
    with shown(source) as view:
        # Do this before any listing, so that the lookup uses the directory's index.
        assert [(view / "many" / name).exists() for name in ("0-x", "fragment7", "zz", "zzzz")] == [
            0,
            1,
            1,
            0,
        ]
        assert describe(view) == expected


@pytest.fixture(scope="module")
def giant(tmp_path_factory):
    source = make(tmp_path_factory.mktemp("giant") / "layer")
    marks = {offset: b"at %d" % offset for offset in (5, (1 << 32) - 3, (1 << 32) + 3 * BLOCK)}
    with (source / "tree/giant").open("wb") as stream:
        for offset, mark in marks.items():
            stream.seek(offset)
            stream.write(mark)
    write(pack(source), source / "image.sif")
    return source, marks


def test_a_file_over_4_gb_comes_back(giant, reader, tmp_path):
    source, marks = giant
    assert (source / "image.sif").stat().st_size < 1 << 20
    with reader(source / "image.sif", tmp_path / "view") as view, (view / "giant").open("rb") as stream:
        assert (view / "giant").stat().st_size == (source / "tree/giant").stat().st_size
        for offset, mark in marks.items():
            assert os.pread(stream.fileno(), len(mark) + 1, offset - 1) == b"\0" + mark
        assert os.pread(stream.fileno(), 9, 1 << 31) == bytes(9)


def test_owners_devices_and_unrecorded_attributes_stay_out(shown, tmp_path):
    need_root("gives a file away")
    source = make(tmp_path / "layer", {"file": b"x"})
    os.chown(source / "tree/file", 1234, 1234)
    os.setxattr(source / "tree/file", "user.note", b"private")
    os.mknod(source / "tree/device", 0o020666, os.makedev(1, 3))
    os.mknod(source / "tree/socket", 0o140666)
    with shown(source) as view:
        assert sorted(os.listdir(view)) == ["file", "socket"]
        assert (view / "socket").is_socket()
        assert ((view / "file").stat().st_uid, (view / "file").stat().st_gid) == (0, 0)
    assert b"private" not in (tmp_path / "image.sif").read_bytes()


@pytest.mark.parametrize("seed", range(10))
def test_a_stack_shows_what_the_kernels_overlay_shows(seed, tmp_path):
    rng = random.Random(seed)
    layers = [make(tmp_path / "layer0")]
    churn(layers[0] / "tree", rng)
    for number in range(1, 4):
        upper = make(tmp_path / f"layer{number}")
        with overlay(tmp_path / f"step{number}", layers, upper) as merged:
            churn(merged, rng, edits=40)
            # An overlay still counts the hard links that it hides, so link counts are compared below.
            expected = describe(merged, links=False)
        layers.append(upper)

    for each in layers:
        layer.apply(each, tmp_path / "applied")
    assert describe(tmp_path / "applied", links=False) == expected
    write(pack(*layers), tmp_path / "image.sif")
    with by_kernel(tmp_path / "image.sif", tmp_path / "ours") as view:
        assert describe(view) == describe(tmp_path / "applied")
    with by_kernel(with_mksquashfs(layers, tmp_path), tmp_path / "stock") as view:
        # mksquashfs may separate the names of a hard-linked symlink.
        assert describe(view, links=False) == expected
    assert all(layer.has_listing(path, scan(path)) for path in layers)


@pytest.mark.parametrize(("compression", "code"), [("gzip", 1), ("zstd", 6)])
def test_mksquashfs_compresses_as_asked_and_leaves_nothing(compression, code, tmp_path):
    source = make(tmp_path / "layer")
    churn(source / "tree", random.Random(0))
    os.utime(source / "tree", (0, 0xFFFF0000))
    sif = with_mksquashfs([source], tmp_path, compression)
    superblock = sif.read_bytes()[container.read(sif).primary.offset :]
    assert (int.from_bytes(superblock[8:12], "little"), superblock[20]) == (0xFFFF0000, code)
    with extracted(sif, tmp_path / "view") as view:
        assert describe(view) == describe(source / "tree")
    assert not os.listdir(tmp_path / "scratch")


def test_an_unknown_compression_is_refused(tmp_path):
    with pytest.raises(InputError, match="'zst' is not a supported compression"):
        with_mksquashfs([make(tmp_path / "layer")], tmp_path, "zst")
