"""Memory for outputs. Large blocks come back when the caller drops the array, and are reused.

Fresh pages must be faulted in and cleared by the system, which for a prompt's logits can take
longer than computing them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Below this, the C library's allocator reuses memory by itself.
_SMALLEST_BLOCK = 4 << 20


class OutputMemory:
    def __init__(self) -> None:
        self._free: list[NDArray[np.uint8]] = []

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], NDArray[Any]]:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_BLOCK:
            return partial(np.empty, shape, dtype)
        return lambda: (
            np.asarray(_Lease(self._take(size), size, self._free)).view(dtype).reshape(shape)
        )

    def _take(self, size: int) -> NDArray[np.uint8]:
        """A miss lets go of every free block, so no more is kept than was once in use."""
        others: list[NDArray[np.uint8]] = []
        while True:
            try:
                block = self._free.pop()  # atomic, unlike a search
            except IndexError:
                return np.empty(size + size // 8, np.uint8)
            if size <= block.size <= 2 * size:
                self._free.extend(others)
                return block
            others.append(block)


class _Lease:
    """Every view of the output refers to this, so it ends with the last of them."""

    def __init__(self, block: NDArray[np.uint8], size: int, free: list[NDArray[np.uint8]]) -> None:
        self._block, self._free = block, free
        self.__array_interface__ = block[:size].__array_interface__

    def __del__(self) -> None:
        self._free.append(self._block)
