"""Reads the blocks of a quantized matrix, which gqa_compiler/block_layout.py describes."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import constant_like, retyped
from gqa_compiler.block_layout import WORD_BYTES, BlockFormat
from gqa_compiler.schedules.cpu.simd import widen
from gqa_compiler.schedules.emit import Index, Memory, let


@dataclass(frozen=True)
class Block:
    """One block of a panel. Each read gives `lanes` columns from `column` on."""

    memory: Memory
    form: BlockFormat
    panel: int
    lanes: int

    @property
    def word_count(self) -> int:
        return self.form.block // self.form.word_steps

    def _read(self, offset: Index, column: Index, dtype: str) -> Expr:
        return Memory.at((self.memory + offset).address, dtype).read(column, self.lanes)

    def words(self, word: Index, column: Index) -> Expr:
        return let(self._read(word * (self.panel * WORD_BYTES), column, "uint32"))

    def scales(self, column: Index) -> Expr:
        raw = self._read(self.form.scales_offset(self.panel), column, self.form.dtype)
        return let(widen(raw, self.form.dtype))

    def zero_points(self, column: Index) -> Expr | float:
        if not self.form.zero_points:
            return float(self.form.middle)
        return let(self._read(self.form.zero_points_offset(self.panel), column, "float32"))

    def codes(self, words: Expr, step: int) -> Expr:
        """The code for one of the word's steps, as float32."""
        shift = 8 * (step % WORD_BYTES) + 4 * (step // WORD_BYTES)
        field = (words >> constant_like(words, shift)) & constant_like(
            words, 2 * self.form.middle - 1
        )
        return tirx.reinterpret(retyped(words, "int32"), field).astype(retyped(words, "float32"))

    def four_codes(self, words: Expr, half: int) -> Expr:
        """The codes for steps 4 x half and on, one to a byte."""
        if self.form.bits == 8:
            return words
        return let((words >> constant_like(words, 4 * half)) & constant_like(words, 0x0F0F0F0F))
