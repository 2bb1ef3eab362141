"""Calls that do a given amount of work at the processor's limit, to race beside a kernel."""

from __future__ import annotations

import ctypes
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from gqa_compiler.support.timing import TimedCall


class Limits:
    def __init__(self, scratch: Path) -> None:
        source, library = Path(__file__).with_suffix(".c"), scratch / "limits.so"
        options = ["-O2", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["cc", *options, source, "-o", library], check=True)
        self._library = ctypes.CDLL(str(library))
        self._library.multiply.restype = ctypes.c_long

    def multiplying(self, operations: int, threads: int) -> TimedCall:
        steps = operations // self._library.multiply(threads, ctypes.c_long(1))
        return partial(self._library.multiply, threads, ctypes.c_long(steps))

    def reading(self, size: int, threads: int) -> TimedCall:
        data = np.ones(size // 4 + 64, np.float32)
        start = -data.ctypes.data % 64 // 4
        return partial(self._library.stream, threads, data[start:].ctypes, ctypes.c_size_t(size))
