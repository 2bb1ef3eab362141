"""A product with many rows, for sm_80 and later: asynchronous copies and mma.sync.

float32 is not rounded to the tensor cores' 11 bits. Each operand is split into two such numbers,
and the three products that matter are added. An infinity, given or reached, makes that sum NaN. So
a block with a sum that is not finite passes over its operands again, without the tensor cores.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.linear import Product, QuantizedLinear
from gqa_compiler.schedules.common.emit import Index, Memory, kernel_name, let, when
from gqa_compiler.schedules.cuda import device, hopper, matrix, memory
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.hopper import PANEL_ROW_BYTES
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.cuda.memory import VECTOR_BYTES
from gqa_compiler.schedules.cuda.products.left_operand import LeftOperand
from gqa_compiler.schedules.cuda.products.operands import Operands, Stack, Tile
from gqa_compiler.schedules.cuda.products.splits import Split
from gqa_compiler.schedules.cuda.products.tiling import STEP_BYTES, TileKnobs, Tiling
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import THREAD, Registers, f32, i32, u32

_DROPPED_BITS = 13  # of a float32, by the tensor cores
_EXPONENT = 0x7F800000


@dataclass(frozen=True)
class PipelinedKnobs(TileKnobs):
    row_warps: int  # each takes a multiple of 16 rows
    line_warps: int  # and of 16 lines

    @property
    def threads(self) -> int:
        return self.row_warps * self.line_warps * WARP


def pipelined(
    op: Product, machine: Machine, knobs: PipelinedKnobs, stack: Stack | None
) -> PrimFunc:
    tiling = Tiling(op, knobs)

    def body() -> None:
        operands, split, shared = Operands.declare(op, stack), Split(tiling), memory.shared_memory()
        with operands.tile(knobs.rows, tiling.columns) as tile:
            _Kernel(knobs, tile, split, shared).run()

    name = kernel_name("multiply_pipelined", op, machine, knobs, stack)
    kernel = device.kernel(name, knobs.threads, body, shared_bytes=tiling.size, machine=machine)
    return device.resident(kernel, knobs.blocks_per_multiprocessor)


@dataclass(frozen=True)
class _Copy:
    """A vector that a thread moves into each stage, from a row or from a panel of blocks."""

    exists: Expr
    target: Expr  # in a stage
    source: Memory  # for the first stage
    offset: Expr  # of that source, in its row or panel
    stage_bytes: int  # of the row or panel
    whole_bytes: int  # past them come zeros

    def start(self, stage: Expr, turn: Expr) -> None:
        advance, wanted = turn * self.stage_bytes, None
        if self.whole_bytes % self.stage_bytes:
            wanted = self.offset + advance < self.whole_bytes
            advance = tirx.Select(wanted, advance, 0 - self.offset)
        with when(self.exists):
            memory.copy_async(stage + self.target, self.source + advance, VECTOR_BYTES, wanted)


class _Kernel:
    def __init__(self, knobs: PipelinedKnobs, tile: Tile, split: Split, shared: Expr) -> None:
        self.knobs, self.tile, self.split, self.shared = knobs, tile, split, shared
        self.tiling, self.op = split.tiling, split.tiling.op
        self.rows, lines = knobs.rows // knobs.row_warps, knobs.lines // knobs.line_warps
        self.first_row = let(WARP_INDEX // knobs.line_warps * self.rows)
        first_line = let(WARP_INDEX % knobs.line_warps * lines)
        self.first_lines = [first_line + i for i in range(0, lines, matrix.ROWS)]

    def run(self) -> None:
        tiling, sums = self.tiling, self._new_sums()
        self._sweep(partial(self._multiply, sums))
        if self.op.dtype == "float32":
            self._correct([(own, i) for own in sums for i in range(len(own))])
        threads.sync_block()
        start = let(self.shared + tiling.sums.offset(0, self.first_row, 0))
        for own, first in zip(sums, self.first_lines, strict=True):
            tiling.sums.keep(start, own, tiling.lines(first))
        threads.sync_block()
        self.split.finish(self.shared, self.tile, self.knobs.threads)

    def _sweep(self, multiply: Callable[[Expr], None]) -> None:
        """Brings the block's part of the depth through the stages."""
        ahead = self.knobs.stages - 1
        weights = list(self._weight_copies())
        inputs = list(self._row_copies(0, self.knobs.rows, self.knobs.rows, self.tile.row))
        # Weights never change, so their first copies need not wait for the kernel ahead.
        for turn in range(ahead):
            self._start(weights, turn)
        threads.await_inputs()
        for turn in range(ahead):
            self._start(inputs, turn)
            memory.commit_copies()
        with threads.loop(self.split.turns) as turn:
            memory.await_copies(ahead - 1)
            threads.sync_block()
            self._start([*weights, *inputs], turn + ahead)
            memory.commit_copies()
            multiply(let(self._stage(turn)))

    def _correct(self, sums: Sequence[tuple[Registers, int]]) -> None:
        """Finite sums stay as they are, so that no row depends on its neighbours."""
        finite = [_is_finite(own[i]) for own, i in sums]
        with when(threads.any_in_block(i32(tirx.Not(tirx.all(*finite))))):
            unsplit = self._new_sums()
            self._sweep(partial(self._multiply_unsplit, unsplit))
            for (own, i), kept, value in zip(sums, finite, chain(*unsplit), strict=True):
                own[i] = tirx.Select(kept, own[i], value)

    def _new_sums(self) -> list[Registers]:
        return [Registers(self.rows // 2, initial=f32(0.0)) for _ in self.first_lines]

    def _stage(self, turn: Index) -> Expr:
        return self.shared + turn % self.knobs.stages * self.tiling.stage_bytes

    def _vectors(self, count: int, size: int) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The thread's part of `count` runs of `size` bytes: a run, an offset, if it exists."""
        vectors, thread_count = size // VECTOR_BYTES, self.knobs.threads
        for first in range(0, count * vectors, thread_count):
            run, vector = (THREAD + first) // vectors, (THREAD + first) % vectors
            if thread_count % vectors == 0:  # nvcc then sees that all share their offset
                run, vector = THREAD // vectors + first // vectors, THREAD % vectors
            left = count * vectors - first
            yield (
                run,
                vector * VECTOR_BYTES,
                left > THREAD if left < thread_count else tirx.const(True),
            )

    def _row_copies(
        self, start: int, count: int, height: int, source: Callable[[Expr], Memory]
    ) -> Iterator[_Copy]:
        sizes = self.knobs.depth * self.tiling.itemsize, self.op.depth * self.tiling.itemsize
        for row, at, exists in self._vectors(count, sizes[0]):
            target = let(start + hopper.swizzled(row, at // 2, height))
            yield _Copy(exists, target, (source(row).as_bytes() + at).rebased(), at, *sizes)

    def _weight_copies(self) -> Iterator[_Copy]:
        op, tiling, tile = self.op, self.tiling, self.tile
        panels = tiling.columns // op.panel
        for which in range(op.products):
            if not isinstance(op, QuantizedLinear):
                start = tiling.input_bytes + which * panels * PANEL_ROW_BYTES
                source = partial(tile.weights, which)
                yield from self._row_copies(start, panels, self.knobs.lines, source)
                continue
            sizes = tiling.panel_bytes, op.form.panel_bytes(op.depth, op.panel)
            for panel, at, exists in self._vectors(panels, tiling.panel_bytes):
                target = let(tiling.input_bytes + (panel + which * panels) * sizes[0] + at)
                stored = (tile.weights(which, panel * op.panel) + at).rebased()
                yield _Copy(exists, target, stored, at, *sizes)

    def _start(self, copies: Sequence[_Copy], turn: Index) -> None:
        with when(turn < self.split.turns):
            for copy in copies:
                copy.start(self._stage(turn), self.split.first + turn)

    def _multiply(self, sums: list[Registers], stage: Expr) -> None:
        dtype, itemsize = self.op.dtype, self.tiling.itemsize
        weights = [LeftOperand(self.tiling, stage, first) for first in self.first_lines]
        for panel in range(0, self.knobs.depth * itemsize, PANEL_ROW_BYTES):
            # The tensor cores round towards zero, so float32 needs short sums.
            targets = self._new_sums() if dtype == "float32" else sums
            for at in range(panel, panel + PANEL_ROW_BYTES, STEP_BYTES):
                lefts = [_terms(own.at(at // itemsize), dtype) for own in weights]
                rights = [_terms(words, dtype) for words in self._inputs(stage, at)]
                terms = [(1, 0), (0, 1), (0, 0)] if dtype == "float32" else [(0, 0)]
                for (a, b), i, j in product(terms, range(len(lefts)), range(len(rights))):
                    matrix.multiply(targets[i][4 * j : 4 * j + 4], lefts[i][a], rights[j][b], dtype)
            if targets is not sums:
                for (own, short), i in product(
                    zip(sums, targets, strict=True), range(len(sums[0]))
                ):
                    own[i] = own[i] + short[i]

    def _multiply_unsplit(self, sums: list[Registers], stage: Expr) -> None:
        """Each thread fetches its operands from the lanes that hold them for the tensor cores."""
        weights = [LeftOperand(self.tiling, stage, first) for first in self.first_lines]

        def fetched(word: Expr, quad: Expr, lane: Expr) -> Expr:
            return tirx.reinterpret("float32", device.from_lane(word, quad * matrix.QUAD + lane))

        for at in range(0, self.knobs.depth * self.tiling.itemsize, STEP_BYTES):
            lefts = [own.at(at // self.tiling.itemsize) for own in weights]
            rights = list(self._inputs(stage, at))
            with threads.loop(2 * matrix.QUAD, unroll=False) as step:
                lane, late = step % matrix.QUAD, step >= matrix.QUAD
                words = [tirx.Select(late, second, first) for first, second in rights]
                rows = [[fetched(x, matrix.COLUMN + i, lane) for i in range(2)] for x in words]
                for own, left in zip(sums, lefts, strict=True):
                    words = [tirx.Select(late, left[i + 2], left[i]) for i in range(2)]
                    lines = [fetched(word, matrix.ROW, lane) for word in words]
                    for i in range(len(own)):
                        own[i] = own[i] + lines[i // 2 % 2] * rows[i // 4][i % 2]

    def _inputs(self, stage: Expr, at: int) -> Iterator[list[Expr]]:
        """The right operand for each 8 of the warp's rows, from this byte of a row on."""
        for first in range(0, self.rows, 16):
            row = self.first_row + LANE % 8 + LANE // 16 * 8
            offset = hopper.swizzled(row, at // 2 + LANE // 8 % 2 * 8, self.knobs.rows)
            words = matrix.load_tiles(stage + offset + first * PANEL_ROW_BYTES)
            yield from (words[:2], words[2:])


def _is_finite(x: Expr) -> Expr:
    return tirx.reinterpret("uint32", x) & u32(_EXPONENT) != u32(_EXPONENT)


def _terms(words: Sequence[Expr], dtype: str) -> list[Sequence[Expr]]:
    """Numbers that the tensor cores take whole, and that add up to these."""
    if dtype != "float32":
        return [words]
    unit = 1 << _DROPPED_BITS
    high = [let((word + u32(unit // 2)) & u32(2**32 - unit)) for word in words]
    pairs = zip(words, high, strict=True)
    low = [tirx.reinterpret(dtype, whole) - tirx.reinterpret(dtype, part) for whole, part in pairs]
    return [high, memory.packed(low, dtype)]
