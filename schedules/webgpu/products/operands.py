"""What both kernels of a product share: their parameters, reading x, and the epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.ir.block_layout import WORD_BYTES, BlockFormat
from gqa_compiler.ir.ops.linear import Epilogue, Product, QuantizedLinear
from gqa_compiler.schedules.common.emit import Index, Memory, let, when
from gqa_compiler.schedules.common.epilogue import evaluate
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.gpu.launch import Argument
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.products.matrix import LANES, Matrix


def form_of(op: Product) -> BlockFormat | None:
    return op.form if isinstance(op, QuantizedLinear) else None


@dataclass(frozen=True)
class Operands:
    op: Product
    x: Memory
    weights: Sequence[Matrix]
    others: Sequence[Memory]  # the epilogue's operands
    rows: Expr
    output: Memory

    @staticmethod
    def declare(op: Product) -> Operands:
        given = Parameters(op, weights="uint32" if form_of(op) else op.weight_dtype)
        weights = [Matrix(memory, op.depth, form_of(op)) for memory in given.named("weights")]
        inputs = given["x"], weights, given.named("operand")
        return Operands(op, *inputs, given["rows"], given["output"])

    @property
    def arguments(self) -> list[Argument]:
        return [self.x, *(w.memory for w in self.weights), *self.others, self.rows, self.output]

    def of_expert(self, expert: Expr) -> Operands:
        """Where the weights and biases are stacked by expert."""
        size = self.op.weight_size // (WORD_BYTES if form_of(self.op) else 1)
        weights = [replace(w, memory=w.memory + expert * size) for w in self.weights]
        others = [bias + expert * self.op.width for bias in self.others]
        return replace(self, weights=weights, others=others)

    def read(self, row: Expr, step: Expr, *, inside: bool) -> Expr:
        """Four steps of a row, with zeros past the depth unless they are known to be `inside`."""
        depth = self.op.depth
        lanes = 1 if depth % LANES else LANES
        parts = [device.load(self.x, row * depth + step + i, lanes) for i in range(0, LANES, lanes)]
        if not inside:
            zero = constant_like(parts[0], 0.0)
            parts = [tirx.Select(step + i < depth, part, zero) for i, part in enumerate(parts)]
        return let(device.joined(parts))

    def write(self, row: Expr, column: Expr, sums: Sequence[Expr]) -> None:
        """`sums` has each product's four columns. Rows and columns past the edge are dropped."""
        if self.op.width % LANES == 0:
            self._write(row, column, sums, LANES)
            return
        for i in range(LANES):
            self._write(row, column + i, [device.lane(total, i) for total in sums], 1)

    def _write(self, row: Expr, column: Index, sums: Sequence[Expr], lanes: int) -> None:
        op = self.op
        with when(tirx.all(row < self.rows, column < op.width)):
            at = let(row * op.width + column)
            leaves: dict[Epilogue, Expr] = {("product", i): let(x) for i, x in enumerate(sums)}
            for i, (other, (_, per_row)) in enumerate(zip(self.others, op.operands, strict=True)):
                leaves["operand", i] = device.load(other, at if per_row else column, lanes)
            device.store(self.output, at, evaluate(device.ARITHMETIC, op.epilogue, leaves))


def accumulated(total: Expr | None, x: Expr, weights: Sequence[Expr]) -> Expr:
    """Adds four steps of one row times the weights of four columns."""
    for i, weight in enumerate(weights):
        term = weight * device.lane(x, i)
        total = term if total is None else term + total
    return total
