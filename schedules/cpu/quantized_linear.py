"""Products with block-quantized weights, in float32 or, where the model allows, in integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.arithmetic import retyped
from gqa_compiler.ir.block_layout import WORD_BYTES
from gqa_compiler.ir.ops.linear import QuantizedLinear
from gqa_compiler.schedules.common.block_reader import Block
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    blocks,
    branch,
    function,
    kernel_name,
    let,
    loop,
)
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.cpu import host, integer_dot
from gqa_compiler.schedules.cpu.linear import LinearKernel, LinearKnobs, Strip
from gqa_compiler.schedules.cpu.machine import CACHE_LINE, Machine

_LARGEST_CODE = 127.0


# The integer kernel keeps integer and float sums in registers, so it takes half the rows.
_INTEGER_KNOBS = LinearKnobs(register_rows=3, stream_ahead=8192)
# A dequantized block fits the first-level cache.
_FLOAT_KNOBS = LinearKnobs(depth_block=128)


@kernel_for(QuantizedLinear, "cpu")
def quantized_linear(op: QuantizedLinear, codegen: Codegen) -> list[PrimFunc]:
    (machine,) = codegen.machines
    in_integers = (op.int8_input or op.whole_input) and integer_dot.is_exact(machine, op.form.bits)
    kernel, knobs = (
        (_IntegerKernel, _INTEGER_KNOBS) if in_integers else (_FloatKernel, _FLOAT_KNOBS)
    )
    name = kernel_name("quantized_linear", op, machine, knobs)
    return [function(name, lambda: kernel(op, machine, knobs).run())]


class _BlockKernel(LinearKernel):
    def __init__(self, op: QuantizedLinear, machine: Machine, knobs: LinearKnobs) -> None:
        self.form, self.machine, self.whole_input = op.form, machine, op.whole_input
        super().__init__(op, machine, knobs)

    def stored_size(self, depth: int) -> int:
        return self.form.panel_bytes(depth, self.op.panel)

    @contextmanager
    def blocks(self, weights: Memory, depth: Expr) -> Iterator[tuple[Expr, Block]]:
        with loop(tirx.ceildiv(depth, self.form.block)) as index:
            start = weights + index * self.form.block_bytes(self.op.panel)
            yield index, Block(start, self.form, self.op.panel, self.simd.lanes)

    def stream(self, block: Block, start: Index, size: int) -> None:
        for offset in range(0, size, CACHE_LINE):
            host.prefetch(block.memory, start + offset + self.knobs.stream_ahead)


class _FloatKernel(_BlockKernel):
    """One row uses each weight as it is dequantized. More rows share a dequantized copy."""

    def _dequantize(
        self, weights: Memory, depth: Expr, use: Callable[[Expr, dict[int, Expr]], None]
    ) -> None:
        form, simd, word_bytes = self.form, self.simd, self.op.panel * WORD_BYTES
        with self.blocks(weights, depth) as (index, block):
            scales = {c: block.scales(c) for c in self.columns}
            shifts = {c: let(scales[c] * block.zero_points(c) * -1.0) for c in self.columns}
            with loop(block.word_count) as word:
                self.stream(block, word * word_bytes, word_bytes)
                words = {c: block.words(word, c) for c in self.columns}
                for step in range(form.word_steps):
                    values = {
                        c: let(simd.fma(block.codes(words[c], step), scales[c], shifts[c]))
                        for c in self.columns
                    }
                    use(index * form.block + word * form.word_steps + step, values)

    def multiply_block(
        self, strips: Strip, rows: Expr, finish: Callable[[Expr, Expr], None]
    ) -> None:
        op, simd = self.op, self.simd

        def alone() -> None:
            x = self.x + (strips.row * op.depth + strips.start)
            sums = {(0, column): Variable(simd.zero) for column in self.columns}

            def add(k: Expr, values: dict[int, Expr]) -> None:
                factor = (
                    x[k] if op.depth % self.form.block == 0 else _unless_past(x, k, strips.depth)
                )
                for column, value in values.items():
                    simd.accumulate(sums[0, column], simd.splat(factor), value)

            self._dequantize(strips.weights, strips.depth, add)
            self.keep(strips, sums)
            finish(let(0), rows)

        def together() -> None:
            dense = host.stack((self.block_depth + self.form.block) * op.panel)

            def store(k: Expr, values: dict[int, Expr]) -> None:
                for column, value in values.items():
                    dense[k * op.panel + column] = value

            self._dequantize(strips.weights, strips.depth, store)
            LinearKernel.multiply_block(self, replace(strips, weights=dense), rows, finish)

        branch(rows == 1, alone, together)


def _unless_past(x: Memory, k: Expr, depth: Expr) -> Expr:
    return tirx.Select(k < depth, x[tirx.min(k, depth - 1)], tirx.const(0.0))


class _IntegerKernel(_BlockKernel):
    """Each block of the input is rounded to int8, as MatMulNBits allows at accuracy_level 4."""

    def prepare_input(self) -> None:
        op, form, simd = self.op, self.form, self.simd
        self.row_blocks = form.blocks(op.depth)
        count = let(self.rows * self.row_blocks)
        self.codes = host.heap(count * form.block, "int8")
        # For each block: its scale, and what its codes add up to, in the form that is needed.
        self.factors = host.heap(2 * count)
        with host.parallel(self.rows, self.rows * op.depth // (host.TASK_ELEMENTS // 4)) as row:
            for start, size in blocks(op.depth, form.block):
                source = self.x + (row * op.depth + start)
                values = [let(simd.load(source, *span)) for span in simd.spans(size)]
                values += [simd.zero] * (form.block // simd.lanes - len(values))
                self._round(values, let(row * self.row_blocks + start // form.block))

    def _round(self, values: list[Expr], block: Expr) -> None:
        simd = self.simd
        largest, codes = simd.splat(_LARGEST_CODE), values
        if not self.whole_input:
            magnitudes = [tirx.Max(x * -1.0, x) for x in values]
            largest = simd.across(functools.reduce(tirx.Max, magnitudes), tirx.Max)
            inverse = let(_LARGEST_CODE / tirx.Max(largest, simd.splat(1e-30)))
            codes = [let(tirx.nearbyint(x * inverse)) for x in values]
        for i, code in enumerate(codes):
            narrow = code.astype(retyped(code, "int32")).astype(retyped(code, "int8"))
            self.codes[block * self.form.block + i * simd.lanes] = narrow
        total = let(simd.first(simd.across(functools.reduce(tirx.Add, codes), tirx.Add)))
        # A NaN or an infinity in the block has no code, so it reaches the output through the scale.
        scale = let(simd.first(largest) / _LARGEST_CODE + (total - total))
        self.factors[2 * block] = scale
        if self.form.zero_points:
            self.factors[2 * block + 1] = total * scale * -1.0
        else:
            start = (total * -float(self.form.middle)).astype("int32")
            self.factors[2 * block + 1] = tirx.reinterpret("float32", start)

    def multiply(self, strip: Strip, rows: int, ahead: Memory | None) -> None:
        op, form, simd = self.op, self.form, self.simd
        cells, word_bytes = list(product(range(rows), self.columns)), op.panel * WORD_BYTES
        first_block = let(strip.row * self.row_blocks + strip.start // form.block)
        quads = Memory.at((self.codes + first_block * form.block).address, "int32")
        sums = {cell: Variable(simd.zero) for cell in cells}
        with self.blocks(strip.weights, strip.depth) as (index, block):
            factors = [
                self.factors + 2 * (first_block + row * self.row_blocks + index)
                for row in range(rows)
            ]
            # With a common zero point, its share of the product is the first value of the sum.
            starts = [
                tirx.const(0, "int32") if form.zero_points else tirx.reinterpret("int32", f[1])
                for f in factors
            ]
            dots = {(row, column): Variable(simd.splat(starts[row])) for row, column in cells}
            with loop(block.word_count) as word:
                self.stream(block, word * word_bytes, word_bytes)
                if ahead is not None:
                    host.prefetch(ahead, (index * block.word_count + word) * CACHE_LINE, level=2)
                for half in range(form.word_steps // WORD_BYTES):
                    weights = {
                        c: block.four_codes(block.words(word, c), half) for c in self.columns
                    }
                    quad = (index * form.block + word * form.word_steps) // WORD_BYTES + half
                    for row in range(rows):
                        x = let(
                            simd.splat(
                                quads[quad + row * (self.row_blocks * form.block // WORD_BYTES)]
                            )
                        )
                        for column, codes in weights.items():
                            dot = dots[row, column]
                            dot.set(integer_dot.add_dot(self.machine, dot.get(), codes, x))
            start = form.scales_offset(op.panel)
            self.stream(block, start, form.block_bytes(op.panel) - start)
            scales = {column: block.scales(column) for column in self.columns}
            for row, column in cells:
                dot = dots[row, column].get()
                value = dot.astype(retyped(dot, "float32")) * simd.splat(factors[row][0])
                if form.zero_points:
                    value = simd.fma(simd.splat(factors[row][1]), block.zero_points(column), value)
                simd.accumulate(sums[row, column], value, scales[column])
        self.keep(strip, sums)

    def fetched_per_strip(self) -> int:
        return self.block_depth // self.form.word_steps * CACHE_LINE
