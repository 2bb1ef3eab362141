"""How a block-quantized matrix is stored: in panels of columns, so that a kernel reads one stream.

A panel holds its blocks in order. A block holds its codes, then its scales, then any zero points,
each for all the panel's columns. Codes come in words of four bytes, one word a column: byte j has
the code for step j of the depth, and for 4 bits also that for step 4 + j in its high nibble.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

WORD_BYTES = 4


@dataclass(frozen=True)
class BlockFormat:
    """A weight is (code - zero point) x scale."""

    bits: int  # 4 or 8
    block: int  # steps of the depth that share a scale
    dtype: str  # of the scales
    zero_points: bool  # stored as float32; otherwise all are `middle`

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def word_steps(self) -> int:
        return 8 * WORD_BYTES // self.bits

    def blocks(self, depth: Any) -> Any:
        return (depth + self.block - 1) // self.block

    def scales_offset(self, panel: int) -> int:
        return self.block * self.bits // 8 * panel

    def zero_points_offset(self, panel: int) -> int:
        return self.scales_offset(panel) + np.dtype(self.dtype).itemsize * panel

    def block_bytes(self, panel: int) -> int:
        return self.zero_points_offset(panel) + 4 * panel * self.zero_points

    def panel_bytes(self, depth: Any, panel: int) -> Any:
        return self.blocks(depth) * self.block_bytes(panel)

    def block_offset(self, step: Any, panel: int) -> Any:
        """Of the block that holds a step, in its panel. Steps are numbers or expressions."""
        return step // self.block * self.block_bytes(panel)

    def word_offset(self, step: Any, panel: int) -> Any:
        """Of the words that hold a step, in their panel."""
        inside = step % self.block // self.word_steps * (panel * WORD_BYTES)
        return self.block_offset(step, panel) + inside


def code_shift(step: Any) -> Any:
    """The lowest bit of the code for one of a word's steps."""
    return 8 * (step % WORD_BYTES) + 4 * (step // WORD_BYTES)


def unpack_codes(packed: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """ONNX Runtime's order: along the last axis, low bits first."""
    fields = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(*packed.shape[:-1], -1).astype(np.uint8, copy=False)


def pack_codes(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """The inverse of `unpack_codes`. A row is padded to whole bytes."""
    count = 8 // bits
    whole = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, -codes.shape[-1] % count)])
    return np.bitwise_or.reduce([whole[..., i::count] << (i * bits) for i in range(count)])


def packed_panels(
    form: BlockFormat, panel: int, codes: NDArray[np.uint8], *per_block: NDArray[Any]
) -> Iterator[NDArray[np.uint8]]:
    """Codes in ONNX Runtime's order, scales and any zero points: a row for each column."""
    blocks = per_block[0].shape[1]
    for start in range(0, len(codes), panel):
        steps = fitted(
            unpack_codes(codes[start : start + panel], form.bits), panel, blocks * form.block
        )
        nibbles = steps.reshape(panel, blocks, -1, 8 // form.bits, WORD_BYTES)
        words = (
            nibbles[..., 0, :] if form.bits == 8 else nibbles[..., 0, :] | nibbles[..., 1, :] << 4
        )
        parts = [words.transpose(1, 2, 0, 3).reshape(blocks, -1)]
        for values in per_block:
            by_block = fitted(values[start : start + panel], panel, blocks).T
            parts.append(np.ascontiguousarray(by_block).view(np.uint8))
        yield np.concatenate(parts, axis=1)


def fitted(array: NDArray[Any], rows: int, width: int) -> NDArray[Any]:
    """Cut or padded with zeros to this shape."""
    result = np.zeros((rows, width), array.dtype)
    result[: len(array), : array.shape[1]] = array[:, :width]
    return result
