"""Loads a stage's weights as the left operand of the tensor cores.

That is the only one that Hopper takes from registers, where quantized weights are dequantized.
"""

from __future__ import annotations

from tvm.ir import Expr

from gqa_compiler.ir.block_layout import WORD_BYTES, code_shift
from gqa_compiler.ir.ops.linear import QuantizedLinear
from gqa_compiler.schedules.common.emit import Index, let
from gqa_compiler.schedules.cuda import hopper, matrix, memory
from gqa_compiler.schedules.cuda.device import LANE
from gqa_compiler.schedules.cuda.products.dequantize import Scaling, picked_bytes
from gqa_compiler.schedules.cuda.products.tiling import STEP_BYTES, Tiling
from gqa_compiler.schedules.gpu.threads import u32


class LeftOperand:
    """16 lines of a stage's weights, as the tensor cores take them from registers."""

    def __init__(self, tiling: Tiling, stage: Expr, first_line: Expr) -> None:
        self.tiling, self.first_line = tiling, first_line
        self.start = let(stage + tiling.input_bytes)
        self._scalings: dict[int, list[Scaling]] = {}

    def at(self, step: int) -> list[Expr]:
        """The words of one instruction, from this step of the stage's depth on."""
        tiling = self.tiling
        if isinstance(tiling.op, QuantizedLinear):
            return self._dequantized(tiling.op, step)
        column = step * tiling.itemsize // 2 + LANE // 16 * 8
        offset = hopper.swizzled(self.first_line + LANE % 16, column, tiling.knobs.lines)
        return matrix.load_tiles(self.start + offset)

    def _load(self, offset: Index, itemsize: int) -> list[Expr]:
        """An item for each of the thread's two columns."""
        tiling, size = self.tiling, self.tiling.op.panel
        panel = self.start + self.first_line // size * tiling.panel_bytes
        column = tiling.lines(self.first_line % size)[0]
        return memory.load_shared(panel + column * itemsize + offset, itemsize // 2, "uint32")

    def _scaling(self, op: QuantizedLinear, step: int) -> list[Scaling]:
        form, block = op.form, op.form.block_offset(step, op.panel)
        if block not in self._scalings:
            scales = self._load(block + form.scales_offset(op.panel), self.tiling.itemsize)
            zeros = block + form.zero_points_offset(op.panel)
            zero_points = self._load(zeros, 4) if form.zero_points else []
            self._scalings[block] = Scaling.of_columns(form, scales, zero_points)
        return self._scalings[block]

    def _dequantized(self, op: QuantizedLinear, step: int) -> list[Expr]:
        """A thread has one or two steps in each half of an instruction's depth."""
        form, scalings = op.form, self._scaling(op, step)
        half = STEP_BYTES // 2 // self.tiling.itemsize
        own = LANE % matrix.QUAD * (half // matrix.QUAD)
        word = own // form.word_steps * (op.panel * WORD_BYTES) if half > form.word_steps else 0
        offsets = [form.word_offset(step + i * half, op.panel) for i in range(2)]
        loaded = {offset: self._load(offset + word, WORD_BYTES) for offset in set(offsets)}
        first, second = (loaded[offset] for offset in offsets)
        if op.dtype == "float32":
            singles = [
                scaling.single(codes >> u32(code_shift((own + i * half) % form.word_steps)))
                for i, words in enumerate([first, second])
                for scaling, codes in zip(scalings, words, strict=True)
            ]
            return memory.packed(singles, op.dtype)
        # Bytes 0 and 2 get the thread's steps in the first half, and bytes 1 and 3 the others.
        picks = 0x5140 + own % WORD_BYTES * 0x1111
        spread = [picked_bytes(*words, picks) for words in zip(first, second, strict=True)]
        nibble = code_shift(own % form.word_steps) % 8
        return [
            scaling.pair(codes >> u32(nibble), 8 * i)
            for i in range(2)
            for scaling, codes in zip(scalings, spread, strict=True)
        ]
