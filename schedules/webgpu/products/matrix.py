"""Reads a packed matrix: four columns at a time, for a run of steps of the depth."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.ir.block_layout import WORD_BYTES, BlockFormat
from gqa_compiler.schedules.common.block_reader import Block
from gqa_compiler.schedules.common.emit import Index, Memory, let, pointer_type
from gqa_compiler.schedules.webgpu import device

PANEL = 16
LANES = 4


class _WordBlock(Block):
    """Over words, because WGSL cannot read one buffer as several types."""

    def _read(self, offset: Index, column: Index, dtype: str) -> Expr:
        element = pointer_type(dtype).element_type.dtype
        words = LANES * element.itemsize // WORD_BYTES
        raw = self.memory.read(offset // WORD_BYTES + column // (LANES // words), words)
        return tirx.reinterpret(f"{element}x{LANES}", raw)


@dataclass(frozen=True)
class Run:
    """A weight is its value times the scale, if there is one."""

    values: list[Expr]
    scale: Expr | None = None

    def scaled(self, value: Expr) -> Expr:
        return value if self.scale is None else value * self.scale


@dataclass(frozen=True)
class Matrix:
    memory: Memory
    depth: int
    form: BlockFormat | None

    def run(self, first: Expr, column: Expr) -> Run:
        """`first` is a multiple of the run's steps and lies in the depth. Later steps may not."""
        form, panel, inside = self.form, column // PANEL, let(column % PANEL)
        if form is None:
            start = let((panel * self.depth + first) * PANEL + inside)
            values = [device.load(self.memory, start + i * PANEL, LANES) for i in range(LANES)]
            zero, whole = constant_like(values[0], 0.0), self.depth % LANES or LANES
            return Run([
                value if i < whole else let(tirx.Select(first + i < self.depth, value, zero))
                for i, value in enumerate(values)
            ])  # fmt: skip
        block_words = form.block_bytes(PANEL) // WORD_BYTES
        start = (panel * form.blocks(self.depth) + first // form.block) * block_words
        block = _WordBlock(self.memory + start, form, PANEL, LANES)
        words = block.words(first % form.block // form.word_steps, inside)
        zero_points = block.zero_points(inside)
        values = [let(block.codes(words, i) - zero_points) for i in range(form.word_steps)]
        return Run(values, block.scales(inside))


def run_steps(form: BlockFormat | None) -> int:
    return form.word_steps if form else LANES
