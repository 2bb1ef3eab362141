"""A product with packed weights: register-blocked, threaded, with its epilogue applied in place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.linear import Epilogue, Linear, Product
from gqa_compiler.schedules.common.emit import (
    Memory,
    Variable,
    branch,
    function,
    kernel_name,
    let,
    loop,
    unrolled,
    when,
)
from gqa_compiler.schedules.common.epilogue import evaluate
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.linear_buckets import by_rows
from gqa_compiler.schedules.cpu.machine import CACHE_LINE, Machine
from gqa_compiler.schedules.cpu.simd import Simd


@dataclass(frozen=True)
class LinearKnobs:
    register_rows: int = 6  # rows x (panel / lanes) sums stay in registers
    task_rows: int = 192  # at most; a task multiplies them with one panel
    depth_block: int = 256  # products in one partial sum; more would cost accuracy
    unroll: int = 2
    stream_ahead: int = 4096  # bytes, when a panel is used only once


def panel_width(machine: Machine) -> int:
    return machine.accumulators // LinearKnobs.register_rows * machine.lanes


@kernel_for(Linear, "cpu")
def linear(op: Linear, codegen: Codegen) -> list[PrimFunc]:
    ((machine, schedule),) = codegen.schedules(op.matmul).items()

    @cache
    def kernel(knobs: LinearKnobs) -> PrimFunc:
        name = kernel_name("linear", op, machine, knobs)
        return function(name, lambda: LinearKernel(op, machine, knobs).run())

    return by_rows([(bucket, kernel(knobs)) for bucket, knobs in schedule])


@dataclass(frozen=True)
class Strip:
    """Some rows of the input times one depth block of a panel."""

    row: Expr
    start: Expr  # of the block, along the depth
    depth: Expr
    weights: Memory
    upcoming: Memory  # the weights that are used next
    sums: Memory


class LinearKernel:
    """Quantized products override how the input is prepared and how a block is multiplied."""

    def __init__(self, op: Product, machine: Machine, knobs: LinearKnobs) -> None:
        self.op, self.knobs, self.simd = op, knobs, Simd(machine.lanes)
        given = Parameters(op)
        self.x, self.rows, self.output = given["x"], given["rows"], given["output"]
        self.weights, self.operands = given.named("weights"), given.named("operand")
        self.columns = range(0, op.panel, machine.lanes)
        self.depth_blocks = -(-op.depth // knobs.depth_block)
        self.block_depth = min(op.depth, knobs.depth_block)

    def run(self) -> None:
        op, knobs = self.op, self.knobs
        self.prepare_input()
        panels = op.panels
        row_blocks = let(tirx.ceildiv(self.rows, knobs.task_rows))
        strips = tirx.ceildiv(self.rows, tirx.max(row_blocks, 1) * knobs.register_rows)
        block_rows = let(strips * knobs.register_rows)
        worthwhile = self.rows * (op.depth * op.width * op.products) // host.TASK_ELEMENTS
        with host.parallel(row_blocks * panels, worthwhile) as task:
            first_row = let(task // panels * block_rows)
            rows = let(tirx.min(self.rows - first_row, block_rows))
            self._task(let(task % panels), first_row, rows)

    def prepare_input(self) -> None:
        """Widens it once, rather than at each broadcast."""
        if self.op.input_dtype == "float32":
            return
        depth = self.op.depth
        narrow, self.x = self.x, host.heap(self.rows * depth)
        with host.parallel(self.rows, self.rows * depth // host.TASK_ELEMENTS) as row:
            self.simd.convert(self.x + row * depth, narrow + row * depth, let(depth))

    def stored_size(self, depth: int) -> int:
        """Elements that this much of a panel takes."""
        return depth * self.op.panel

    def fetched_per_strip(self) -> int:
        """Bytes of the upcoming block that a whole strip prefetches."""
        return self.block_depth * CACHE_LINE

    def _task(self, panel: Expr, first_row: Expr, rows: Expr) -> None:
        op, knobs = self.op, self.knobs
        product_stride = (knobs.task_rows + knobs.register_rows) * op.panel
        sums = host.stack(op.products * product_stride)
        steps = op.products * self.depth_blocks

        def block_at(step: Expr) -> Memory:
            """The step after the last is the next task's first."""
            which = step // self.depth_blocks % op.products
            weights = self.weights[0]
            for i, other in enumerate(self.weights[1:], 1):
                weights = weights.unless(which == i, other)
            start = (panel + step // steps) * self.stored_size(op.depth)
            return weights + (start + step % self.depth_blocks * self.stored_size(self.block_depth))

        with loop(steps) as step:
            start = let(step % self.depth_blocks * self.block_depth)
            depth = let(tirx.min(op.depth - start, self.block_depth))
            own_sums = sums + step // self.depth_blocks * product_stride

            def finish(first: Expr, count: Expr) -> None:
                with when(step == steps - 1), loop(count) as i:
                    row = let(first + i)
                    self._finish_row(sums + row * op.panel, product_stride, first_row + row, panel)

            strips = Strip(first_row, start, depth, block_at(step), block_at(step + 1), own_sums)
            self.multiply_block(strips, rows, finish)

    def multiply_block(
        self, strips: Strip, rows: Expr, finish: Callable[[Expr, Expr], None]
    ) -> None:
        """Calls `finish` with the first row and the row count of each strip that is done."""
        most = self.knobs.register_rows
        share = self.fetched_per_strip() // strips.upcoming.itemsize
        last_share = max(self.stored_size(self.block_depth) - share, 0)
        with loop(tirx.ceildiv(rows, most)) as index:
            row = let(index * most)
            live = let(tirx.min(rows - row, most))
            strip = replace(
                strips, row=let(strips.row + row), sums=strips.sums + row * self.op.panel
            )
            ahead = strips.upcoming + tirx.min(index * share, last_share)
            for count in range(most, 0, -1):
                with when(live == count):
                    self.multiply(strip, count, ahead if count == most else None)
            finish(row, live)

    def multiply(self, strip: Strip, rows: int, ahead: Memory | None) -> None:
        """A whole strip prefetches from `ahead`. A shorter one streams its own weights."""
        op, simd, weights = self.op, self.simd, strip.weights
        x = self.x + (strip.row * op.depth + strip.start)
        sums = {cell: Variable(simd.zero) for cell in product(range(rows), self.columns)}

        def step(k: Expr) -> None:
            if ahead is not None:
                host.prefetch(ahead, k * (CACHE_LINE // ahead.itemsize), level=2)
            elif distance := self.knobs.stream_ahead // weights.itemsize:
                for offset in range(0, op.panel, CACHE_LINE // weights.itemsize):
                    host.prefetch(weights, k * op.panel + offset + distance)
            vectors = {c: let(simd.load(weights, k * op.panel + c)) for c in self.columns}
            for row in range(rows):
                factor = let(simd.splat(x[row * op.depth + k]))
                for column, vector in vectors.items():
                    simd.accumulate(sums[row, column], factor, vector)

        unrolled(strip.depth, self.knobs.unroll if ahead is not None else 1, step)
        self.keep(strip, sums)

    def keep(self, strip: Strip, sums: dict[tuple[int, int], Variable]) -> None:
        """Adds a block's sums, by row and column, to those of the blocks before it."""
        places = {row * self.op.panel + column: total for (row, column), total in sums.items()}
        if self.depth_blocks > 1:
            with when(strip.start > 0):
                for at, total in places.items():
                    total.set(total.get() + self.simd.load(strip.sums, at))
        for at, total in places.items():
            strip.sums[at] = total.get()

    def _finish_row(self, sums: Memory, product_stride: int, row: Expr, panel: Expr) -> None:
        op, simd = self.op, self.simd
        first = let(panel * op.panel)

        def finish(width: int) -> None:
            for offset, live in simd.spans(width):
                leaves: dict[Epilogue, Expr] = {}
                for i in range(op.products):
                    leaves["product", i] = let(simd.load(sums, i * product_stride + offset))
                for i, (memory, (_, per_row)) in enumerate(
                    zip(self.operands, op.operands, strict=True)
                ):
                    leaves["operand", i] = let(
                        simd.load(memory, row * (op.width * per_row) + first + offset, live)
                    )
                simd.store(
                    self.output,
                    row * op.width + first + offset,
                    evaluate(simd, op.epilogue, leaves),
                    live,
                )

        if rest := op.width % op.panel:
            branch(first + op.panel <= op.width, partial(finish, op.panel), partial(finish, rest))
        else:
            finish(op.panel)
