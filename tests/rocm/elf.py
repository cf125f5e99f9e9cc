"""Patches shared libraries in place. Every size and offset stays as it was."""

import ctypes
import os
import struct

from elftools.elf.elffile import ELFFile

_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE_MAGIC = b"CCOB"
_BUNDLE_ALIGNMENT = 4096
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
_OLDEST_GLIBC = "GLIBC_2.2.5"


def libraries(directory):
    return sorted(path for path in directory.glob("*.so*") if not path.is_symlink())


def drop_other_gpus(library, gpu):
    """Frees the disk blocks that hold code for other GPUs, which are most of a ROCm library."""
    fallocate = ctypes.CDLL(None).fallocate
    fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long]
    with library.open("r+b") as stream:
        section = ELFFile(stream).get_section_by_name(".hip_fatbin")
        for target, offset, size in _code_objects(stream.fileno(), section) if section else ():
            if size and gpu not in target:
                fallocate(stream.fileno(), _PUNCH_HOLE, offset, size)


def _code_objects(descriptor, section):
    """Yields the target, file offset and size of each entry of the section's uncompressed bundles."""
    start = section["sh_offset"]
    while start < section["sh_offset"] + section["sh_size"]:
        header = os.pread(descriptor, 16384, start)
        if header.startswith(_COMPRESSED_BUNDLE_MAGIC):
            return
        length = 1
        if header.startswith(_BUNDLE_MAGIC):
            (count,) = struct.unpack_from("<Q", header, len(_BUNDLE_MAGIC))
            position = len(_BUNDLE_MAGIC) + 8
            for _ in range(count):
                offset, size, name_length = struct.unpack_from("<3Q", header, position)
                position += 24 + name_length
                yield header[position - name_length : position].decode(), start + offset, size
                length = max(length, offset + size)
        start = (start + length + _BUNDLE_ALIGNMENT - 1) // _BUNDLE_ALIGNMENT * _BUNDLE_ALIGNMENT


def lower_glibc_needs(library, newest):
    """Makes the library ask for the oldest version of each symbol that is newer than glibc `newest`."""
    with library.open("r+b") as stream:
        needs = list(_version_needs(ELFFile(stream)))
        for name, offset, _ in needs:
            release = name.removeprefix("GLIBC_").split(".")
            if release[0].isdigit() and tuple(map(int, release)) > newest:
                oldest = next(entry for other, _, entry in needs if other == _OLDEST_GLIBC)
                os.pwrite(stream.fileno(), struct.pack("<I", oldest["vna_hash"]), offset)
                os.pwrite(stream.fileno(), struct.pack("<I", oldest["vna_name"]), offset + 8)


def _version_needs(elf):
    """Yields the name, file offset and fields of each Elf64_Vernaux."""
    for section in elf.iter_sections("SHT_GNU_verneed"):
        start = section["sh_offset"]
        for library, versions in section.iter_versions():
            offset = start + library["vn_aux"]
            for version in versions:
                yield version.name, offset, version.entry
                offset += version["vna_next"]
            start += library["vn_next"]
