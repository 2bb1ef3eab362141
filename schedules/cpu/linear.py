"""A product with packed weights: register-blocked, threaded, with its formula applied in place."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ops import Formula, Linear
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.formulas import evaluate
from gqa_compiler.schedules.cpu.machine import CACHE_LINE, Machine
from gqa_compiler.schedules.cpu.simd import Simd
from gqa_compiler.schedules.emit import (
    Memory,
    Variable,
    branch,
    function,
    kernel_name,
    let,
    loop,
    size_parameter,
    unrolled,
    when,
)


@dataclass(frozen=True)
class LinearKnobs:
    register_rows: int = 6  # rows x (panel / lanes) sums stay in registers
    task_rows: int = 192  # at most; a task multiplies them with one panel
    depth_block: int = 256  # products in one partial sum; more would cost accuracy
    unroll: int = 2
    stream_ahead: int = 4096  # bytes, when a panel is used only once


def panel_width(machine: Machine) -> int:
    return machine.accumulators // LinearKnobs.register_rows * machine.lanes


def linear(op: Linear, machine: Machine, knobs: LinearKnobs) -> PrimFunc:
    return function(
        kernel_name("linear", op, machine, knobs), lambda: _Kernel(op, machine, knobs).run()
    )


class _Kernel:
    def __init__(self, op: Linear, machine: Machine, knobs: LinearKnobs) -> None:
        self.op, self.knobs, self.simd = op, knobs, Simd(machine.lanes)
        self.x = Memory.parameter("x", op.dtype)
        self.weights = [Memory.parameter("weights", op.dtype) for _ in range(op.products)]
        self.operands = [Memory.parameter("operand", dtype) for dtype, _ in op.operands]
        self.rows = size_parameter("rows")
        self.output = Memory.parameter("output", op.output_dtype)
        self.columns = range(0, op.panel, machine.lanes)
        self.depth_blocks = -(-op.depth // knobs.depth_block)
        self.block_depth = min(op.depth, knobs.depth_block)

    def run(self) -> None:
        op, knobs = self.op, self.knobs
        if op.dtype != "float32":
            self._widen_input()
        panels = -(-op.width // op.panel)
        row_blocks = let(tirx.ceildiv(self.rows, knobs.task_rows))
        strips = tirx.ceildiv(self.rows, tirx.max(row_blocks, 1) * knobs.register_rows)
        block_rows = let(strips * knobs.register_rows)
        worthwhile = self.rows * (op.depth * op.width * op.products) // host.TASK_ELEMENTS
        with host.parallel(row_blocks * panels, worthwhile) as task:
            first_row = let(task // panels * block_rows)
            self._task(
                let(task % panels), first_row, let(tirx.min(self.rows - first_row, block_rows))
            )

    def _widen_input(self) -> None:
        """Once, rather than at each broadcast."""
        depth = self.op.depth
        narrow, self.x = self.x, host.heap(self.rows * depth)
        with host.parallel(self.rows, self.rows * depth // host.TASK_ELEMENTS) as row:
            self.simd.convert(self.x + row * depth, narrow + row * depth, let(depth))

    def _task(self, panel: Expr, first_row: Expr, rows: Expr) -> None:
        op, knobs = self.op, self.knobs
        most_rows, block_size = knobs.task_rows + knobs.register_rows, self.block_depth * op.panel
        sums = host.stack(op.products * most_rows * op.panel)
        steps = op.products * self.depth_blocks

        def block_at(step: Expr) -> Memory:
            """The step after the last is the next task's first."""
            which = step // self.depth_blocks % op.products
            weights = self.weights[0]
            for i, other in enumerate(self.weights[1:], 1):
                weights = weights.unless(which == i, other)
            start = (panel + step // steps) * (op.depth * op.panel)
            return weights + (start + step % self.depth_blocks * block_size)

        with loop(steps) as step:
            first = let(step % self.depth_blocks * self.block_depth)
            depth = let(tirx.min(op.depth - first, self.block_depth))
            block, upcoming = block_at(step), block_at(step + 1)
            own_sums = sums + step // self.depth_blocks * (most_rows * op.panel)
            with loop(tirx.ceildiv(rows, knobs.register_rows)) as strip:
                row = let(strip * knobs.register_rows)
                live = let(tirx.min(rows - row, knobs.register_rows))
                x, target = (
                    self.x + ((first_row + row) * op.depth + first),
                    own_sums + row * op.panel,
                )
                # Each strip fetches a line of the next block per step, until it is all there.
                share = self.block_depth * CACHE_LINE // block.itemsize
                ahead = upcoming + tirx.min(strip * share, max(block_size - share, 0))
                for count in range(knobs.register_rows, 0, -1):
                    with when(live == count):
                        fetched = ahead if count == knobs.register_rows else None
                        self._multiply(count, x, block, depth, target, first > 0, fetched)
                with when(step == steps - 1), loop(live) as i:
                    self._finish_row(
                        sums + (row + i) * op.panel,
                        most_rows * op.panel,
                        first_row + row + i,
                        panel,
                    )

    def _multiply(
        self,
        rows: int,
        x: Memory,
        block: Memory,
        depth: Expr,
        target: Memory,
        resumes: Expr,
        ahead: Memory | None,
    ) -> None:
        op, simd, line = self.op, self.simd, CACHE_LINE // block.itemsize
        sums = {cell: Variable(simd.zero) for cell in product(range(rows), self.columns)}

        def step(k: Expr) -> None:
            if ahead is not None:
                host.prefetch(ahead, k * line, level=2)
            elif self.knobs.stream_ahead:
                for offset in range(0, op.panel, line):
                    host.prefetch(
                        block, k * op.panel + offset + self.knobs.stream_ahead // block.itemsize
                    )
            vectors = {c: let(simd.load(block, k * op.panel + c)) for c in self.columns}
            for row in range(rows):
                factor = let(simd.splat(x[row * op.depth + k]))
                for column, vector in vectors.items():
                    simd.accumulate(sums[row, column], factor, vector)

        unrolled(depth, self.knobs.unroll if ahead is not None else 1, step)
        if self.depth_blocks > 1:
            with when(resumes):
                for (row, column), total in sums.items():
                    total.set(total.get() + simd.load(target, row * op.panel + column))
        for (row, column), total in sums.items():
            target[row * op.panel + column] = total.get()

    def _finish_row(self, sums: Memory, product_stride: int, row: Expr, panel: Expr) -> None:
        op, simd = self.op, self.simd
        first = let(panel * op.panel)

        def finish(width: int) -> None:
            for offset, live in simd.spans(width):
                leaves: dict[Formula, Expr] = {}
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
                    evaluate(simd, op.formula, leaves),
                    live,
                )

        if rest := op.width % op.panel:
            branch(first + op.panel <= op.width, partial(finish, op.panel), partial(finish, rest))
        else:
            finish(op.panel)
