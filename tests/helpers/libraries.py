"""Reads what a built library holds and needs."""

import re
import struct

from gqa_compiler.artifact.manifest import Manifest

FAT_BINARY = struct.pack("<IHH", 0xBA55ED50, 1, 16)
PTX, MACHINE_CODE = 1, 2


def embedded_code(folder):
    """The kind and the architecture of each entry of each fat binary."""
    library, found = (folder / Manifest.read(folder).library).read_bytes(), []
    for binary in library.split(FAT_BINARY)[1:]:
        (size,), at = struct.unpack_from("<Q", binary), 8
        while at < 8 + size:
            kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", binary, at)
            found.append((kind, architecture))
            at += header + payload
    assert b"__global__" not in library
    return found


def newest_glibc(library):
    versions = re.findall(rb"GLIBC_(\d+)\.(\d+)[.\d]*\0", library.read_bytes())
    assert b"GLIBC_ABI" not in library.read_bytes()
    return max((int(major), int(minor)) for major, minor in versions)
