"""With few tiles, several blocks divide a tile's depth, and another kernel adds their sums."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.linear import Product
from gqa_compiler.schedules.common.emit import (
    Memory,
    branch,
    i64,
    kernel_name,
    let,
    size_parameter,
    when,
)
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.products.operands import Operands, Tile
from gqa_compiler.schedules.cuda.products.tiling import Tiling
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, f32, i32

ADDING_THREADS = 128
_LONGEST_RUN = 8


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
