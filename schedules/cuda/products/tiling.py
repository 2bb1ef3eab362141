"""What the two kernels for many rows share. Operands pass through stages in shared memory.

A stage has some of the depth: of the tile's rows, in the swizzled panels of hopper.py, then of its
lines, either likewise or as the blocks of block_layout.py. The weights are the left operand of the
tensor cores, the only one that Hopper takes from registers, where they are dequantized.

With few tiles, several blocks divide a tile's depth, and another kernel adds their sums.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.block_layout import WORD_BYTES, code_shift
from gqa_compiler.ops import Product, QuantizedLinear
from gqa_compiler.schedules.cuda import device, hopper, matrix, memory
from gqa_compiler.schedules.cuda.device import LANE
from gqa_compiler.schedules.cuda.products.dequantize import Scaling, picked_bytes
from gqa_compiler.schedules.cuda.products.operands import Operands, Sums, Tile
from gqa_compiler.schedules.emit import (
    Index,
    Memory,
    branch,
    i64,
    kernel_name,
    let,
    size_parameter,
    when,
)
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, f32, i32, u32

STEP_BYTES = 32  # of a row, in one instruction of the tensor cores
ADDING_THREADS = 128
_STAGE_ALIGNMENT = 1024  # the swizzle's period
_LONGEST_RUN = 8


@dataclass(frozen=True)
class TileKnobs:
    rows: int
    lines: int  # columns, of all products together
    depth: int  # of a stage: whole panels and whole blocks
    stages: int
    blocks_per_multiprocessor: int
    most_splits: int  # of the depth


@dataclass(frozen=True)
class Tiling:
    op: Product
    knobs: TileKnobs

    @property
    def columns(self) -> int:
        return self.knobs.lines // self.op.products

    @property
    def itemsize(self) -> int:
        return int(np.dtype(self.op.dtype).itemsize)

    @property
    def turns(self) -> int:
        """Stages that make up the depth."""
        return -(-self.op.depth // self.knobs.depth)

    @property
    def input_bytes(self) -> int:
        return self.knobs.rows * self.knobs.depth * self.itemsize

    @property
    def panel_bytes(self) -> int:
        """Of a panel of weights, in a stage."""
        if isinstance(op := self.op, QuantizedLinear):
            return op.form.panel_bytes(self.knobs.depth, op.panel)
        return self.knobs.depth * self.itemsize

    @property
    def filled_bytes(self) -> int:
        return self.input_bytes + self.knobs.lines // self.op.panel * self.panel_bytes

    @property
    def stage_bytes(self) -> int:
        return -(-self.filled_bytes // _STAGE_ALIGNMENT) * _STAGE_ALIGNMENT

    @property
    def sums(self) -> Sums:
        """They take the place of the stages."""
        return Sums(self.knobs.rows, self.knobs.lines)

    @property
    def size(self) -> int:
        return max(self.knobs.stages * self.stage_bytes, self.sums.size)

    def lines(self, first: Index) -> list[Expr]:
        """Those of the 16 from `first` on whose sums a thread holds."""
        if isinstance(self.op, QuantizedLinear):
            return [first + 2 * matrix.ROW + i for i in range(2)]
        return [first + matrix.ROW + 8 * i for i in range(2)]


class Split:
    """The part of the depth that a block takes. Declares its parameters."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.partials = tiling, Memory.parameter("partials", "float32")
        self.share = i32(size_parameter("share"))
        self.first, self.turns = i32(0), i32(tiling.turns)
        if tiling.knobs.most_splits > 1:
            self.first = let(BLOCK[1] * self.share)
            self.turns = let(tirx.min(self.share, tiling.turns - self.first))

    def finish(self, shared: Expr, tile: Tile, thread_count: int) -> None:
        """Takes the sums from shared memory."""
        tiling, operands = self.tiling, tile.operands

        def write() -> None:
            for row, column, sums in tiling.sums.runs(shared, tile, thread_count, _LONGEST_RUN):
                operands.write(row, column, sums, tile.expert)

        def keep() -> None:
            for row, column, sums in tiling.sums.runs(shared, tile, thread_count, 4):
                for which, values in enumerate(sums):
                    at = _partial(operands, BLOCK[1], which, row * tiling.op.width + column)
                    memory.store(self.partials + at, values)

        if tiling.knobs.most_splits > 1:
            branch(self.share < tiling.turns, keep, write)
        else:
            write()


def _partial(operands: Operands, split: Expr, which: int, element: Expr) -> Expr:
    op = operands.op
    return (i64(split) * op.products + which) * operands.rows * op.width + element


def adding_span(op: Product) -> int:
    return math.gcd(op.width, 4)


def add_splits(op: Product) -> PrimFunc:
    span = adding_span(op)

    def body() -> None:
        operands, partials = Operands.declare(op), Memory.parameter("partials", "float32")
        splits = size_parameter("splits")
        element = let((i64(BLOCK[0]) * ADDING_THREADS + THREAD) * span)
        row, column = let(element // op.width), let(element % op.width)
        threads.await_inputs()
        with when(row < operands.rows):
            sums = [Registers(span, initial=f32(0.0)) for _ in range(op.products)]
            with threads.loop(splits) as split:
                for which, own in enumerate(sums):
                    source = partials + _partial(operands, split, which, element)
                    for i, value in enumerate(memory.load(source, span)):
                        own[i] = own[i] + value
            operands.write(row, column, sums, 0)

    return device.kernel(kernel_name("add_splits", op), ADDING_THREADS, body)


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
