"""What every kernel of a product shares: its parameters, its tile of the output, and the epilogue.

A tile's lines are its columns of the first product, then the same columns of any second one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.ir.ops.linear import Epilogue, Product
from gqa_compiler.schedules.common.emit import Index, Memory, i64, let, when
from gqa_compiler.schedules.common.epilogue import evaluate
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cuda import matrix, memory
from gqa_compiler.schedules.cuda.device import ARITHMETIC
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.launch import Argument
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, i32

_BAND_ROWS = 2048  # blocks that run together read no more, so that these stay in the cache
_PADDING = 4  # after a row of sums, so that a warp's stores reach every bank


@dataclass(frozen=True)
class Stack:
    """A matrix for each expert. Every group of rows has one expert, or -1 if it is unused."""

    experts: int
    group_rows: int


@dataclass(frozen=True)
class Operands:
    op: Product
    x: Memory
    weights: Sequence[Memory]
    others: Sequence[Memory]  # the epilogue's operands
    rows: Expr
    output: Memory
    stack: Stack | None = None
    experts: Memory | None = None  # of each group

    @staticmethod
    def declare(op: Product, stack: Stack | None = None) -> Operands:
        given = Parameters(op)
        experts = Memory.parameter("experts", "int32") if stack else None
        inputs = given["x"], given.named("weights"), given.named("operand")
        return Operands(op, *inputs, given["rows"], given["output"], stack, experts)

    @property
    def arguments(self) -> list[Argument]:
        experts = [] if self.experts is None else [self.experts]
        return [self.x, *self.weights, *self.others, self.rows, self.output, *experts]

    def tile_count(self, rows: int, columns: int) -> Expr:
        return let(tirx.ceildiv(self.rows, rows) * -(-self.op.width // columns))

    @contextmanager
    def tile(self, rows: int, columns: int) -> Iterator[Tile]:
        """The block's. Neighbours share their columns, which then come from memory once."""
        band_tiles = _BAND_ROWS // rows
        blocks = band_tiles * -(-self.op.width // columns)
        band, inside = let(BLOCK[0] // blocks * band_tiles), let(BLOCK[0] % blocks)
        height = let(tirx.min(i32(tirx.ceildiv(self.rows, rows)) - band, band_tiles))
        corner = let(i64(band + inside % height) * rows), let(inside // height * columns)
        if self.stack is None or self.experts is None:
            yield Tile(self, *corner, rows, columns)
            return
        threads.await_inputs()
        expert = let(self.experts[corner[0] // self.stack.group_rows])
        with when(expert >= 0):
            yield Tile(self, *corner, rows, columns, i64(expert))

    def write(self, row: Expr, column: Expr, sums: Sequence[Sequence[Expr]], expert: Index) -> None:
        """`sums` has each product's values, from this column on."""
        op, span = self.op, len(sums[0])
        at = let(row * op.width + column)
        runs = {("product", i): [let(x) for x in values] for i, values in enumerate(sums)}
        for i, (other, (_, per_row)) in enumerate(zip(self.others, op.operands, strict=True)):
            if op.row_factors and other is self.others[-1]:
                runs["operand", i] = memory.load(other + row, 1) * span
                continue
            start = at if per_row else expert * op.width + column
            runs["operand", i] = memory.load(other + start, span)
        leaves: list[dict[Epilogue, Expr]] = [
            {leaf: values[i] for leaf, values in runs.items()} for i in range(span)
        ]
        memory.store(self.output + at, [evaluate(ARITHMETIC, op.epilogue, own) for own in leaves])


@dataclass(frozen=True)
class Tile:
    """Rows and columns past the edge read the last one's operands, and are not written."""

    operands: Operands
    first_row: Expr
    first_column: Expr
    rows: int
    columns: int
    expert: Index = 0

    def row(self, row: Index) -> Memory:
        operands = self.operands
        start = tirx.min(self.first_row + row, operands.rows - 1) * operands.op.depth
        return (operands.x + start).rebased()

    def weights(self, product: int, column: Index) -> Memory:
        """The start of the panel that holds the column. A dense column is a panel."""
        op, weights = self.operands.op, self.operands.weights[product]
        panel = i64(tirx.min(self.first_column + column, op.width - 1) // op.panel)
        size = replace(op, width=op.panel).weight_size
        return (weights + (panel + self.expert * op.panels) * size).rebased()


@dataclass(frozen=True)
class Sums:
    """A tile's sums in shared memory, where they change from the tensor cores' order to a row's.

    They may come in parts, each for some of the depth.
    """

    rows: int
    lines: int
    parts: int = 1

    def offset(self, part: Index, row: Index, line: Index) -> Index:
        return 4 * ((part * self.rows + row) * (self.lines + _PADDING) + line)

    @property
    def size(self) -> int:
        return int(self.offset(self.parts, 0, 0))

    def keep(self, start: Expr, sums: Sequence[Expr], lines: Sequence[Expr]) -> None:
        """A thread's results for two lines, 8 rows after 8 rows. `start` is the first row's."""
        for i, value in enumerate(sums):
            row = matrix.COLUMN + (i // 4 * matrix.COLUMNS + i % 2)
            memory.store_shared(start + self.offset(0, row, lines[i // 2 % 2]), [value])

    def runs(
        self, start: Expr, tile: Tile, thread_count: int, longest: int
    ) -> Iterator[tuple[Expr, Expr, list[list[Expr]]]]:
        """Yields, in a loop over the thread's share: a row, a column, and the sums from there."""
        op = tile.operands.op
        span = math.gcd(op.width, longest)
        across = tile.columns // span
        live = let(i32(tirx.min(tile.operands.rows - tile.first_row, self.rows)))
        with threads.loop(-(-self.rows * across // thread_count)) as turn:
            index = let(THREAD + turn * thread_count)
            row, column = let(index // across), let(index % across * span)
            with when(tirx.all(row < live, tile.first_column + column < op.width)):
                totals = []
                for line in range(0, self.lines, tile.columns):
                    parts = [
                        memory.load_shared(start + self.offset(part, row, column + line), span)
                        for part in range(self.parts)
                    ]
                    totals.append([sum(rest, first) for first, *rest in zip(*parts, strict=True)])
                yield let(tile.first_row + row), let(tile.first_column + column), totals
