"""What the two attention kernels share: a workgroup's queries, and their online softmax."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Index, Variable, let
from gqa_compiler.schedules.gpu.attention.operands import Query
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, f32, i32
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention.merge import Partial, Partials
from gqa_compiler.schedules.webgpu.attention.operands import Operands
from gqa_compiler.schedules.webgpu.attention.rows import LANES, Piece, times


def zero() -> Expr:
    return device.splat(f32(0.0), LANES)


def paired(across: int) -> tuple[Expr, Expr]:
    """The thread's place in a grid with `across` columns: its row, then its column.

    Of four neighbours, two share each row and two each column. NVIDIA's GPUs then read a vector
    of workgroup memory by either index in half the time.
    """
    pair = THREAD // 2
    row = pair // across * 2 + THREAD % 2
    return let(row), let(pair % across)


class Block:
    """Some rows of one kv head, and one split of their keys. Grid: (blocks, splits, batch)."""

    def __init__(self, spec: AttentionSpec, rows: int, tile: int, *, reports: bool = False) -> None:
        operands = self.operands = Operands(spec, reports=reports)
        self.spec, self.cache = spec, operands.cache_parameter()
        self.partials, self.entry = Partials.parameter(spec), operands.entry(BLOCK[2])
        self.kv_head = let(BLOCK[0] % spec.kv_heads)
        self.row_count = let(operands.sequence * spec.group)
        # The last rows see the most keys, so they start first.
        self.first_row = let(((self.row_count - 1) // rows - BLOCK[0] // spec.kv_heads) * rows)
        self.ends = self.query(0), self.query(rows - 1)
        self.keys = operands.keys_of_block(*self.ends, tile, self.partials.splits)
        self._position_zero = let(i32(operands.cache_row(self.cache, self.entry, self.kv_head)))

    def query(self, row: Index) -> Query:
        """The last one stands in for those past the end."""
        row = let(tirx.min(self.first_row + row, self.row_count - 1))
        return self.operands.packed_query(self.entry, self.kv_head, row)

    def has(self, row: Index) -> Expr:
        return self.first_row + row < self.row_count

    def cache_row(self, key: Expr) -> Expr:
        """Likewise, so that nothing unused is ever read."""
        return let(self._position_zero + tirx.min(key, self.keys.stop - 1))

    def write(self, query: Query, piece: Expr, result: Partial, *, is_split: bool) -> None:
        if is_split:
            self.partials.write(self.operands, query, piece, result)
        else:
            self.operands.write_output(query, piece, *result)


class WeightedSums:
    """Some vectors of channels for each of a thread's rows. A state has a row in each lane."""

    def __init__(self, operands: Operands, rows: int, vectors: int) -> None:
        self._softmax, empty = operands.softmax, operands.softmax.empty(zero())
        self.peaks = [Variable(empty.peak) for _ in range(0, rows, LANES)]
        self.totals = [Variable(empty.total) for _ in self.peaks]
        self._sums = [[Variable(zero()) for _ in range(vectors)] for _ in range(rows)]

    def weigh(self, group: int, peak: Expr, logits: Sequence[Expr]) -> list[Expr]:
        """Takes in the logits of one group of four rows, and returns their weights."""
        old = State(self.peaks[group].get(), self.totals[group].get())
        state, factor = self._softmax.raised(old, peak)
        weights = [self._softmax.weight(logit, state.peak) for logit in logits]
        self.peaks[group].set(state.peak)
        self.totals[group].set(sum(weights, state.total))
        for sums, earlier in zip(self._sums[group * LANES :], device.lanes(factor), strict=False):
            for x in sums:
                x.set(times(x.get(), earlier))
        return weights

    def add(self, weights: Sequence[Expr], values: Piece) -> None:
        """One key's weight for each group of rows, and its value."""
        scalars = (weight for group in weights for weight in device.lanes(group))
        for sums, weight in zip(self._sums, scalars, strict=False):
            for x, value in zip(sums, values, strict=True):
                x.set(device.fma(value, device.splat(weight, LANES), x.get()))

    def of_row(self, row: int, piece: int, vectors: int) -> Partial:
        group, lane = divmod(row, LANES)
        state = State(*(device.lane(x[group].get(), lane) for x in (self.peaks, self.totals)))
        return state, [x.get() for x in self._sums[row][piece * vectors : (piece + 1) * vectors]]
