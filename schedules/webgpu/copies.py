"""Copies between buffers. A dispatch, unlike a copy command, does not end the compute pass."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

from tvm import tirx
from tvm.tirx import PrimFunc

from gqa_compiler.schedules.common.emit import Memory, let, size_parameter, when
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, kernel
from gqa_compiler.schedules.webgpu.limits import DEFAULT_LIMITS, STORAGE_BUFFERS

THREADS = 128
MOST_SOURCES = DEFAULT_LIMITS[STORAGE_BUFFERS] - 1


@cache
def concatenate(count: int) -> PrimFunc:
    """Source i fills the target's words from bound i up to the next. A thread copies one."""

    def body() -> None:
        sources = [Memory.parameter("source", "uint32") for _ in range(count)]
        bounds = [size_parameter("bound") for _ in range(count + 1)]
        target = Memory.parameter("target", "uint32")
        word = let(bounds[0] + BLOCK[0] * THREADS + THREAD)
        for source, (start, stop) in zip(sources, pairwise(bounds), strict=True):
            with when(tirx.all(start <= word, word < stop)):
                target[word] = source[word - start]

    return kernel(f"concatenate_{count}", THREADS, body)
