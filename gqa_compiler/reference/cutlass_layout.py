"""Reads weights that were prepacked for CUDA, by undoing CUTLASS's three steps one at a time."""

from __future__ import annotations

import numpy as np

from gqa_compiler.reference.cache_format import Array, unpack_bits

_TILE = 64  # steps of a column that stay together
# The step that each place of a run holds, so that a thread loads what its fragment needs.
_RUNS = {
    8: [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15],
    4: [0, 1, 8, 9, 16, 17, 24, 25, 2, 3, 10, 11, 18, 19, 26, 27,
        4, 5, 12, 13, 20, 21, 28, 29, 6, 7, 14, 15, 22, 23, 30, 31],
}  # fmt: skip
_WORDS = {8: [0, 2, 1, 3], 4: [0, 2, 4, 6, 1, 3, 5, 7]}  # the even codes come first


def prepacked_codes(packed: Array, columns: int, bits: int, *, interleaved: bool = True) -> Array:
    """A row of codes for each column. Only the layout for SM90 does not interleave columns."""
    codes = _restore(unpack_bits(packed.reshape(-1), bits), _WORDS[bits])
    if interleaved:
        together = 16 // bits
        tiles = codes.reshape(columns // together, -1, _TILE)
        codes = np.stack([tiles[:, column::together] for column in range(together)], axis=1)
    return _restore(codes, _RUNS[bits]).reshape(columns, -1)


def _restore(codes: Array, order: list[int]) -> Array:
    return codes.reshape(-1, len(order))[:, np.argsort(order)]
