"""Opens an artifact's shared library. targets/glue/python.c is the other side."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import defaultdict
from pathlib import Path

import tvm_ffi

from gqa_compiler.artifact.manifest import WEIGHTS_FILE, Manifest
from gqa_compiler.errors import GqaError, file_errors

MAX_RANK = 16
OK, FAILED, MISMATCH = 0, 1, 2
LAST_TOKEN, IN_PLACE, RAW_BITS = 1, 2, 4

_builds_by_path: dict[Path, list[str]] = defaultdict(list)


def _distinct_spelling(path: Path, checksum: str) -> str:
    """The loader knows a library by its path's text, and would return an earlier build."""
    builds = _builds_by_path[path]
    if checksum not in builds:
        builds.append(checksum)
    return f"{path.parent}/{'./' * builds.index(checksum)}{path.name}"


def _open(folder: Path, name: str, checksum: str) -> ctypes.CDLL:
    if "$" not in str(folder):
        return ctypes.CDLL(_distinct_spelling(folder / name, checksum))
    # The loader would expand $ORIGIN, $LIB and $PLATFORM, and has no way to quote them.
    handle = os.open(folder, os.O_PATH)
    try:
        return ctypes.CDLL(_distinct_spelling(Path(f"/proc/self/fd/{handle}", name), checksum))
    finally:
        os.close(handle)


class LoadedProgram:
    """One program of a library, with its weights mapped."""

    def __init__(self, folder: Path, manifest: Manifest, program: int, threads: int) -> None:
        for name in manifest.files.keys() & {manifest.library, WEIGHTS_FILE}:
            manifest.check_file(folder, name, content=name == manifest.library)
        checksum = manifest.files[manifest.library].sha256
        with file_errors(f"load {folder / manifest.library}, compiled for {manifest.arch}"):
            self.library = library = _open(folder, manifest.library, checksum)
        library.gqa_create.argtypes = [ctypes.c_char_p, ctypes.c_int, ctypes.c_int]
        library.gqa_create.restype = ctypes.c_void_p
        library.gqa_destroy.argtypes = [ctypes.c_void_p]
        library.gqa_last_error.restype = ctypes.c_char_p
        self.handle: int = library.gqa_create(os.fsencode(folder), program, threads)
        if not self.handle:
            raise self.last_error()
        # At exit, another thread may still be running the model.
        weakref.finalize(self, library.gqa_destroy, self.handle).atexit = False
        self.run, self.output_shapes = (
            tvm_ffi.Function.__from_extern_c__(
                ctypes.cast(library[name], ctypes.c_void_p).value or 0
            )
            for name in ("__tvm_ffi_run", "__tvm_ffi_output_shapes")
        )

    def last_error(self) -> GqaError:
        return GqaError(self.library.gqa_last_error().decode(errors="replace"))
