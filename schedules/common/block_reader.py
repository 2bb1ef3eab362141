"""Reads the blocks of a quantized matrix, which gqa_compiler/ir/block_layout.py describes."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import constant_like, retyped
from gqa_compiler.ir.block_layout import WORD_BYTES, BlockFormat, code_shift
from gqa_compiler.ir.ops.lookup import QuantizedLookup
from gqa_compiler.schedules.common.emit import Index, Memory, let, when
from gqa_compiler.schedules.common.floats import narrow, widen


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
        shift = code_shift(step)
        field = (words >> constant_like(words, shift)) & constant_like(
            words, 2 * self.form.middle - 1
        )
        return tirx.reinterpret(retyped(words, "int32"), field).astype(retyped(words, "float32"))

    def four_codes(self, words: Expr, half: int) -> Expr:
        """The codes for steps 4 x half and on, one to a byte."""
        if self.form.bits == 8:
            return words
        return let((words >> constant_like(words, 4 * half)) & constant_like(words, 0x0F0F0F0F))


def dequantize_word(
    op: QuantizedLookup, table: Memory, row: Expr, word: Expr, target: Memory
) -> None:
    """Writes the elements of the table's row that this word holds. `target` is the whole row."""
    form, first = op.form, let(word * op.form.word_steps)
    panel, column = table + row // op.panel * form.panel_bytes(op.width, op.panel), row % op.panel
    block = Block(panel + form.block_offset(first, op.panel), form, op.panel, lanes=1)
    words = block.words(word % block.word_count, column)
    scale, zero_point = block.scales(column), block.zero_points(column)
    for step in range(form.word_steps):
        with when(first + step < op.width):
            value = (block.codes(words, step) - zero_point) * scale
            target[first + step] = narrow(value, op.dtype)
