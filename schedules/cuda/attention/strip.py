"""The online softmax of 16 queries, whose scores lie in one warp as a product leaves them."""

from __future__ import annotations

import functools
import math

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import mask
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.cuda import device, matrix
from gqa_compiler.schedules.cuda.attention.operands import Entry, Operands
from gqa_compiler.schedules.cuda.device import Registers, f32, i32
from gqa_compiler.schedules.emit import let, when


class RowBlock:
    """Neighbouring packed queries of one kv head, and the keys that they see."""

    def __init__(
        self, operands: Operands, entry: Entry, kv_head: Expr, first: Expr, rows: int
    ) -> None:
        self.operands, self.entry, self.kv_head, self.first = operands, entry, kv_head, first
        spec, lengths = operands.spec, entry.lengths
        ends = [first // spec.group, tirx.min((first + rows - 1) // spec.group + 1, lengths.new)]
        queries = Interval(*(let(lengths.past + token) for token in ends))
        seen = mask.visible_to_any(spec, queries, lengths.total)
        empty = queries.size <= 0
        self.keys = Interval(*(let(tirx.Select(empty, i32(0), n)) for n in (seen.start, seen.stop)))
        common = mask.visible_to_all(spec, queries, lengths.total)
        self.unmasked = Interval(let(common.start), let(common.stop))


def _half(index: int) -> int:
    """Which of a thread's two queries an element of a product belongs to."""
    return index // 2 % 2


def _column(index: int) -> int:
    return index // 4 * matrix.COLUMNS + index % 2


class Strip:
    def __init__(self, block: RowBlock, first: Expr, score_factor: Expr, width: int) -> None:
        """`first` counts from the block's first row. `width` is that of the weighted sums."""
        operands = self._operands = block.operands
        self._block, self._score_factor = block, score_factor
        rows = (block.first + first + matrix.ROW + 8 * half for half in range(2))
        self.queries = [operands.packed_query(block.entry, block.kv_head, let(row)) for row in rows]
        self._bias = [operands.bias_row(q) if operands.spec.bias else None for q in self.queries]
        empty = operands.softmax.empty(f32(0.0))
        self._peaks, self._totals = (
            Registers(2, initial=empty.peak),
            Registers(2, initial=empty.total),
        )
        self.sums = Registers(width // 2, initial=f32(0.0))

    def weigh(self, scores: Registers, first_key: Expr) -> list[Expr]:
        """Turns dot products into weights. Returns what `rescale` must apply to earlier sums."""
        operands, factor = self._operands, self._score_factor
        softmax, own_key = operands.softmax, let(first_key + matrix.COLUMN)
        if operands.spec.softcap or operands.spec.bias:
            for i, dot in enumerate(scores):
                scores[i] = operands.logit(dot * factor, self._bias[_half(i)], own_key + _column(i))
            factor = f32(1.0)
        tile = Interval(first_key, first_key + 2 * len(scores))
        with when(tirx.Not(self._block.unmasked.covers(tile))):
            self._mask(scores, own_key)
        factors = []
        for half in range(2):
            own = [i for i in range(len(scores)) if _half(i) == half]
            highest = functools.reduce(tirx.Max, [scores[i] for i in own])
            # Scaling last costs nothing: it joins the subtraction of the peak.
            peak = device.across(highest, tirx.Max, matrix.QUAD) * factor
            state, earlier = softmax.raised(State(self._peaks[half], self._totals[half]), peak)
            for i in own:
                scores[i] = softmax.weight(scores[i] * factor, state.peak)
            self._peaks[half] = state.peak
            self._totals[half] = sum((scores[i] for i in own), state.total)
            factors.append(earlier)
        return factors

    def _mask(self, scores: Registers, own_key: Expr) -> None:
        operands, total = self._operands, self._block.entry.lengths.total
        seen = [mask.visible_keys(operands.spec, query.position, total) for query in self.queries]
        columns = [Interval(let(keys.start - own_key), let(keys.stop - own_key)) for keys in seen]
        for i, value in enumerate(scores):
            visible = columns[_half(i)].contains(i32(_column(i)))
            scores[i] = operands.softmax.masked(value, visible, hidden=-math.inf)

    def rescale(self, factors: list[Expr]) -> None:
        for i, value in enumerate(self.sums):
            self.sums[i] = value * factors[_half(i)]

    def states(self) -> list[State]:
        totals = [device.across(total, tirx.Add, matrix.QUAD) for total in self._totals]
        return [State(*pair) for pair in zip(self._peaks, totals, strict=True)]
