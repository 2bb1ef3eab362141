"""The online softmax of 16 queries, whose scores lie in one warp as a product leaves them."""

from __future__ import annotations

import functools
import math

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import mask, score
from gqa_compiler.attention.arithmetic import LOG2_E
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import HIDDEN_SCORE, State
from gqa_compiler.schedules.common.emit import let, when
from gqa_compiler.schedules.cuda import device, matrix
from gqa_compiler.schedules.cuda.attention.operands import Operands
from gqa_compiler.schedules.cuda.attention.splits import Split
from gqa_compiler.schedules.gpu.attention.operands import Entry, Query
from gqa_compiler.schedules.gpu.threads import Registers, f32, i32, u32

# A peak may lag this far behind the scores. The weights then reach 256, which 16 bits still hold.
_SLACK = 8.0
_WORD_BITS = 32


class RowBlock:
    """Neighbouring packed queries of one kv head, and the keys that they see."""

    def __init__(
        self,
        operands: Operands,
        entry: Entry,
        kv_head: Expr,
        first: Expr,
        rows: int,
        split: Split | None = None,
    ) -> None:
        self.operands, self.entry, self.kv_head, self.first = operands, entry, kv_head, first
        spec, lengths = operands.spec, entry.lengths
        self.rows = let(tirx.min(operands.sequence * spec.group - first, rows))  # in the tensor
        ends = [first // spec.group, tirx.min((first + rows - 1) // spec.group + 1, lengths.new)]
        queries = Interval(*(let(lengths.past + token) for token in ends))
        seen = mask.visible_to_any(spec, queries, lengths.total)
        empty = queries.size <= 0
        self.keys = Interval(*(let(tirx.Select(empty, i32(0), n)) for n in (seen.start, seen.stop)))
        if split:
            self.keys = split.share(self.keys)
        self.unmasked = self.clipped(mask.visible_to_all(spec, queries, lengths.total)).named(let)

    def clipped(self, keys: Interval) -> Interval:
        return Interval(keys.start, tirx.min(keys.stop, self.keys.stop))

    def query(self, row: Expr) -> Query:
        return self.operands.packed_query(self.entry, self.kv_head, let(self.first + row))


def _half(index: int) -> int:
    """Which of a thread's two queries an element of a product belongs to."""
    return index // 2 % 2


def _column(index: int) -> int:
    return index // 4 * matrix.COLUMNS + index % 2


def _bits_from(column: Expr, skipped: int) -> Expr:
    """Has a bit for each of a thread's columns after the skipped ones: set from `column` on."""
    before = column // matrix.COLUMNS * 2 + tirx.min(column % matrix.COLUMNS, 2)
    shift = u32(tirx.max(before - skipped, 0))  # PTX defines shifts by more than a word
    return device.ptx_result("shl.b32", 1, "uint32", u32(2**_WORD_BITS - 1), shift)[0]


class Strip:
    def __init__(self, block: RowBlock, first: Expr, score_factor: Expr, width: int) -> None:
        """`first` counts from the block's first row. `width` is that of the weighted sums."""
        operands = self._operands = block.operands
        self._block, self._score_factor = block, score_factor
        self.queries = [block.query(first + matrix.ROW + 8 * half) for half in range(2)]
        self._bias = [operands.bias_row(q) if operands.spec.bias else None for q in self.queries]
        empty = operands.softmax.empty(f32(0.0))
        self._peaks, self._totals = (
            Registers(2, initial=empty.peak),
            Registers(2, initial=empty.total),
        )
        self.sums = Registers(width // 2, initial=f32(0.0))

    def weigh(self, scores: Registers, first_key: Expr, *, lazily: bool = False) -> list[Expr]:
        """Turns dot products into weights. Returns what `rescale` must apply to earlier sums.

        `lazily` raises a peak only for a much higher score, so that most factors are 1.
        """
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
            if lazily:
                slack = _SLACK * score.unit(operands.spec) / LOG2_E
                peak = let(tirx.Select(peak > self._peaks[half] + slack, peak, self._peaks[half]))
            state, earlier = softmax.raised(State(self._peaks[half], self._totals[half]), peak)
            for i in own:
                scores[i] = softmax.weight(scores[i] * factor, state.peak)
            self._peaks[half] = state.peak
            self._totals[half] = sum((scores[i] for i in own), state.total)
            factors.append(earlier)
        return factors

    def _mask(self, scores: Registers, own_key: Expr) -> None:
        """Tests bits, which takes fewer instructions than comparing with both ends."""
        operands, block = self._operands, self._block
        for half, query in enumerate(self.queries):
            seen = mask.visible_keys(operands.spec, query.position, block.entry.lengths.total)
            seen = block.clipped(seen)
            own = [i for i in range(len(scores)) if _half(i) == half]
            for skipped in range(0, len(own), _WORD_BITS):
                start, stop = (
                    _bits_from(let(n - own_key), skipped) for n in (seen.start, seen.stop)
                )
                bits = let(start & ~stop)
                for bit, i in enumerate(own[skipped : skipped + _WORD_BITS]):
                    visible = (bits & u32(1 << bit)) != u32(0)
                    scores[i] = operands.softmax.masked(scores[i], visible, hidden=-math.inf)

    def rescale(self, factors: list[Expr]) -> None:
        for i, value in enumerate(self.sums):
            self.sums[i] = value * factors[_half(i)]

    def rescale_if_changed(self, factors: list[Expr]) -> None:
        with when(device.any_in_warp(tirx.any(*(factor != 1.0 for factor in factors)))):
            self.rescale(factors)

    def witness(self, *, of_weights: bool) -> Expr:
        """Is false, but cannot be known before the latest peaks or weights."""
        if of_weights:
            return self._totals[0] + self._totals[1] < 0
        return tirx.Max(*self._peaks) < HIDDEN_SCORE

    def states(self) -> list[State]:
        totals = [device.across(total, tirx.Add, matrix.QUAD) for total in self._totals]
        return [State(*pair) for pair in zip(self._peaks, totals, strict=True)]
