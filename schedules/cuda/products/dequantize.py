"""Turns the codes of block_layout.py into weights of the input's type, in registers.

A code that is ored into the last bits of a large power of two is added to it, without a conversion.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.ir.block_layout import BlockFormat
from gqa_compiler.schedules.common.emit import Index, let
from gqa_compiler.schedules.cuda import memory
from gqa_compiler.schedules.cuda.device import ptx_result
from gqa_compiler.schedules.gpu.threads import u32

PANEL = 32  # columns
_MANTISSA_BITS = {"float32": 23, "float16": 10, "bfloat16": 7}
_AND_THEN_OR = 0xEA  # lop3's table
_LOW_HALF_TWICE, _HIGH_HALF_TWICE = 0x1010, 0x3232


def picked_bytes(first: Expr, second: Expr, picks: Index) -> Expr:
    """Each hexadecimal digit of `picks` chooses one of the eight bytes."""
    return ptx_result("prmt.b32", 1, "uint32", first, second, u32(picks))[0]


def _word(value: float, dtype: str) -> Expr:
    """The value, as often as it fits."""
    return u32(int(np.full(2, value, dtype).view(np.uint32)[0]))


@dataclass(frozen=True)
class Scaling:
    """What a block has for one column."""

    form: BlockFormat
    scale: Expr  # as stored: a 16-bit one is in both halves
    zero_point: Expr | None

    @staticmethod
    def of_columns(
        form: BlockFormat, scales: Sequence[Expr], zero_points: Sequence[Expr]
    ) -> list[Scaling]:
        """From the stored words of neighbouring columns."""
        if form.dtype != "float32":
            halves = _LOW_HALF_TWICE, _HIGH_HALF_TWICE
            scales = [picked_bytes(word, word, half) for word in scales for half in halves]
        zeros = [memory.unpacked(word, "float32")[0] for word in zero_points]
        return [Scaling(form, x, zeros[i] if zeros else None) for i, x in enumerate(scales)]

    def _biased(self, word: Expr, shift: int, dtype: str) -> tuple[Expr, int]:
        """The code at this bit of each element of this type, and what to subtract from it."""
        form, mantissa = self.form, _MANTISSA_BITS[dtype]
        # A code that lies in the mantissa stays there, and gets a smaller power of two.
        inside = shift % (1 << mantissa.bit_length() - 1)
        bias, mask = 1 << mantissa - inside, 2 * form.middle - 1 << inside
        operands = u32(mask if dtype == "float32" else mask * 0x10001), _word(bias, dtype)
        moved = word >> u32(shift - inside)
        (biased,) = ptx_result("lop3.b32", 1, "uint32", moved, *operands, _AND_THEN_OR)
        return biased, bias + (0 if form.zero_points else form.middle)

    def single(self, word: Expr, shift: int = 0) -> Expr:
        """The weight of the code at this bit, as float32."""
        biased, bias = self._biased(word, shift, "float32")
        code = tirx.reinterpret("float32", biased) - float(bias)
        code = code if self.zero_point is None else code - self.zero_point
        return let(code * memory.unpacked(self.scale, self.form.dtype)[0])

    def pair(self, word: Expr, shift: int) -> Expr:
        """The 16-bit weights of the codes at this bit of each half of the word."""
        dtype = self.form.dtype
        if self.form.bits > _MANTISSA_BITS[dtype]:
            return memory.packed([self.single(word, shift + half) for half in (0, 16)], dtype)[0]

        def fma(*operands: Expr) -> Expr:  # sm_80 has no other arithmetic on bfloat16
            return ptx_result(f"fma.rn.{memory.PTX_TYPES[dtype]}x2", 1, "uint32", *operands)[0]

        biased, bias = self._biased(word, shift, dtype)
        codes = fma(biased, _word(1, dtype), _word(-bias, dtype))
        if self.zero_point is not None:
            codes = fma(memory.packed([self.zero_point] * 2, dtype)[0], _word(-1, dtype), codes)
        return fma(codes, self.scale, _word(-0.0, dtype))
