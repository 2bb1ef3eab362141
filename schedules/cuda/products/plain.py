"""A dense product whose rows are not whole vectors. A warp takes one column."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tvm import tirx
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.linear import Product
from gqa_compiler.schedules.common.emit import kernel_name, let, when
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.cuda.products.operands import Operands, Stack, Tile
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import Registers, f32


@dataclass(frozen=True)
class PlainKnobs:
    rows: int = 4
    columns: int = 4


def plain(op: Product, knobs: PlainKnobs, stack: Stack | None) -> PrimFunc:
    def body() -> None:
        with Operands.declare(op, stack).tile(knobs.rows, knobs.columns) as tile:
            _multiply(tile)

    name = kernel_name("multiply_plain", op, knobs, stack)
    return device.kernel(name, knobs.columns * WARP, body)


def _multiply(tile: Tile) -> None:
    operands, op = tile.operands, tile.operands.op
    span, column = math.gcd(op.depth, 4), let(tile.first_column + WARP_INDEX)
    rows = [tile.row(i) for i in range(tile.rows)]
    columns = [tile.weights(i, WARP_INDEX) for i in range(op.products)]
    sums = [Registers(op.products, initial=f32(0.0)) for _ in rows]
    threads.await_inputs()
    with threads.strided(LANE * span, op.depth, WARP * span) as k:
        weights = [memory.load(own + k, span) for own in columns]
        for row, own in zip(rows, sums, strict=True):
            x = memory.load(row + k, span)
            for i in range(op.products):
                own[i] = sum((a * b for a, b in zip(x, weights[i], strict=True)), own[i])
    totals = [[[device.across(x, tirx.Add)] for x in own] for own in sums]
    for i, products in enumerate(totals):
        with when(tirx.all(i == LANE, tile.first_row + i < operands.rows, column < op.width)):
            operands.write(tile.first_row + i, column, products, tile.expert)
