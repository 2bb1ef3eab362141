"""A product with constant weights, whose columns are contiguous, and its formula.

Operands go from memory straight into the tensor cores' registers. A dot product does not depend on
the order of its terms, so each thread loads 16 neighbouring bytes of a row and of a column.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ops import Formula, Linear
from gqa_compiler.schedules.cuda import device, matrix, memory
from gqa_compiler.schedules.cuda.device import (
    ARITHMETIC,
    BLOCK,
    LANE,
    WARP_INDEX,
    Registers,
    f32,
    u32,
)
from gqa_compiler.schedules.cuda.launch import Argument, Launcher, host_function
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.emit import Memory, branch, i64, kernel_name, let, size_parameter, when
from gqa_compiler.schedules.formulas import evaluate

_SPAN = 8
_STEP = matrix.QUAD * _SPAN  # of the depth
_FEW_ROWS = 32


@dataclass(frozen=True)
class LinearKnobs:
    row_tiles: int  # of 16 rows, in a block
    column_tiles: int  # of 8 columns
    warps: int  # they divide the depth
    unroll: int

    @property
    def rows(self) -> int:
        return self.row_tiles * matrix.ROWS

    @property
    def columns(self) -> int:
        return self.column_tiles * matrix.COLUMNS


@dataclass(frozen=True)
class PlainLinearKnobs:
    """Without tensor cores. A warp takes one column, and its lanes divide the depth."""

    rows: int = 4
    columns: int = 4


class _Parameters:
    def __init__(self, op: Linear) -> None:
        self.op, self.x = op, Memory.parameter("x", op.dtype)
        self.weights = [Memory.parameter("weights", op.dtype) for _ in range(op.products)]
        self.operands = [Memory.parameter("operand", dtype) for dtype, _ in op.operands]
        self.rows, self.output = size_parameter("rows"), Memory.parameter("output", op.output_dtype)
        self.arguments: list[Argument] = [
            self.x,
            *self.weights,
            *self.operands,
            self.rows,
            self.output,
        ]

    def corner(self, knobs: LinearKnobs | PlainLinearKnobs) -> tuple[Expr, Expr]:
        """Neighbouring blocks share their columns, which then come from memory once."""
        row_blocks = let(device.i32(tirx.ceildiv(self.rows, knobs.rows)))
        return let(i64(BLOCK[0] % row_blocks) * knobs.rows), let(
            BLOCK[0] // row_blocks * knobs.columns
        )

    def row(self, row: Expr) -> Memory:
        return (self.x + tirx.min(row, self.rows - 1) * self.op.depth).rebased()

    def columns(self, column: Expr) -> list[Memory]:
        start = i64(tirx.min(column, self.op.width - 1)) * self.op.depth
        return [(weights + start).rebased() for weights in self.weights]

    def write(self, row: Expr, column: Expr, products: Sequence[Expr]) -> None:
        op = self.op
        with when(tirx.all(row < self.rows, column < op.width)):
            at = let(row * op.width + column)
            leaves: dict[Formula, Expr] = {("product", i): let(x) for i, x in enumerate(products)}
            for i, (operand, (_, per_row)) in enumerate(
                zip(self.operands, op.operands, strict=True)
            ):
                leaves["operand", i] = memory.load_one(operand + (at if per_row else column))
            memory.store(self.output + at, [evaluate(ARITHMETIC, op.formula, leaves)])


def linear(op: Linear) -> list[PrimFunc]:
    def host(launch: Launcher) -> None:
        parameters = _Parameters(op)

        def run(knobs: LinearKnobs | PlainLinearKnobs) -> None:
            blocks = tirx.ceildiv(parameters.rows, knobs.rows) * -(-op.width // knobs.columns)
            launch(_kernel(op, knobs), [blocks], *parameters.arguments)

        if op.dtype == "float32" or op.depth % _SPAN:
            run(PlainLinearKnobs())
            return
        steps = -(-op.depth // _STEP)
        warps = min(-(-steps // 4), 16)
        few = LinearKnobs(1, 1, warps, unroll=min(-(-steps // warps), 4))
        many = LinearKnobs(4, max(4 // op.products, 1), min(steps, 4), unroll=min(steps, 2))
        branch(parameters.rows <= _FEW_ROWS, partial(run, few), partial(run, many))

    return host_function(kernel_name("linear", op), host)


def _kernel(op: Linear, knobs: LinearKnobs | PlainLinearKnobs) -> PrimFunc:
    name = kernel_name("multiply", op, knobs)
    if isinstance(knobs, PlainLinearKnobs):
        return device.kernel(name, knobs.columns * WARP, partial(_plain, op, knobs))
    size = 4 * knobs.warps * op.products * knobs.rows * (knobs.columns + _SPAN)
    return device.kernel(name, knobs.warps * WARP, partial(_tiled, op, knobs), shared_bytes=size)


def _plain(op: Linear, knobs: PlainLinearKnobs) -> None:
    parameters, span = _Parameters(op), math.gcd(op.depth, 4)
    first_row, first_column = parameters.corner(knobs)
    column = let(first_column + WARP_INDEX)
    rows, columns = (
        [parameters.row(first_row + i) for i in range(knobs.rows)],
        parameters.columns(column),
    )
    sums = [Registers(op.products, initial=f32(0.0)) for _ in rows]
    device.await_inputs()
    with device.strided(LANE * span, op.depth, WARP * span) as k:
        weights = [memory.load(own + k, span) for own in columns]
        for row, own in zip(rows, sums, strict=True):
            x = memory.load(row + k, span)
            for i in range(op.products):
                own[i] = sum((a * b for a, b in zip(x, weights[i], strict=True)), own[i])
    totals = [[device.across(x, tirx.Add) for x in own] for own in sums]
    for i, products in enumerate(totals):
        with when(i == LANE):
            parameters.write(first_row + i, column, products)


def _tiled(op: Linear, knobs: LinearKnobs) -> None:
    parameters, shared = _Parameters(op), memory.shared_memory()
    first_row, first_column = parameters.corner(knobs)
    rows = [parameters.row(first_row + (matrix.ROW + i)) for i in range(0, knobs.rows, 8)]
    tiles = [parameters.columns(first_column + matrix.ROW + i) for i in range(0, knobs.columns, 8)]
    columns = [column for tile in tiles for column in tile]
    places = list(product(range(knobs.row_tiles), range(len(columns))))
    sums = {place: Registers(4, initial=f32(0.0)) for place in places}
    stride = knobs.warps * _STEP
    own = let(WARP_INDEX * _STEP + LANE % matrix.QUAD * _SPAN)
    # Weights never change, so their first loads need not wait for the kernel ahead.
    for column, step in product(columns, range(knobs.unroll)):
        memory.prefetch(column + tirx.min(own + step * stride, op.depth - _SPAN))
    device.await_inputs()

    def words(vector: Memory, k: Expr) -> list[Expr]:
        if op.depth % (stride * knobs.unroll) == 0:
            return memory.load_words(vector + k, memory.VECTOR_BYTES)
        loaded = memory.load_words(vector + tirx.min(k, op.depth - _SPAN), memory.VECTOR_BYTES)
        return [let(tirx.Select(k < op.depth, word, u32(0))) for word in loaded]

    with device.loop(-(-op.depth // (stride * knobs.unroll))) as outer:
        depths = [let(own + (outer * knobs.unroll + step) * stride) for step in range(knobs.unroll)]
        loaded = [([words(x, k) for x in rows], [words(w, k) for w in columns]) for k in depths]
        for (left, right), at, (i, j) in product(loaded, (0, 2), places):
            operand = [left[2 * i + half][at + word] for word, half in product(range(2), range(2))]
            matrix.multiply(sums[i, j], operand, right[j][at : at + 2], op.dtype)

    def address(warp: Expr | int, which: int, row: Expr, column: Expr) -> Expr:
        line = (warp * op.products + which) * knobs.rows + row
        return shared + 4 * (line * (knobs.columns + _SPAN) + column)

    for (i, j), half in product(places, range(2)):
        tile, which = divmod(j, op.products)
        place = matrix.ROW + (16 * i + 8 * half), matrix.COLUMN + 8 * tile
        memory.store_shared(address(WARP_INDEX, which, *place), sums[i, j][2 * half : 2 * half + 2])
    device.sync_block()
    with device.strided(device.THREAD, knobs.rows * knobs.columns, knobs.warps * WARP) as index:
        place = let(index // knobs.columns), let(index % knobs.columns)
        products = [
            sum(
                memory.load_shared(address(warp, which, *place), 1)[0]
                for warp in range(knobs.warps)
            )
            for which in range(op.products)
        ]
        parameters.write(first_row + place[0], first_column + place[1], products)
