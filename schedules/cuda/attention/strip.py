"""The online softmax of a strip: 16 queries, whose scores lie in one warp's MMA accumulators."""

from __future__ import annotations

import functools
import math

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import score
from gqa_compiler.attention.arithmetic import LOG2_E
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import HIDDEN_LOGIT, State
from gqa_compiler.schedules.common.attention.query_block import QueryBlock
from gqa_compiler.schedules.common.emit import let, when
from gqa_compiler.schedules.cuda import device, matrix
from gqa_compiler.schedules.cuda.attention.holes import WORD_BITS, Holes
from gqa_compiler.schedules.cuda.attention.operands import CudaOperands
from gqa_compiler.schedules.gpu.threads import Registers, f32, u32

# Conditional rescaling: a maximum may lag this far behind the scores. The weights then reach
# 256, which 16 bits still hold.
_SLACK = 8.0


def _half(index: int) -> int:
    """Which of a thread's two queries an element of a product belongs to."""
    return index // 2 % 2


def _column(index: int) -> int:
    return index // 4 * matrix.COLUMNS + index % 2


def _bits_from(column: Expr, skipped: int) -> Expr:
    """Has a bit for each of a thread's columns after the skipped ones: set from `column` on."""
    before = column // matrix.COLUMNS * 2 + tirx.min(column % matrix.COLUMNS, 2)
    shift = u32(tirx.max(before - skipped, 0))  # PTX defines shifts by more than a word
    return device.ptx_result("shl.b32", 1, "uint32", u32(2**WORD_BITS - 1), shift)[0]


class Strip:
    def __init__(
        self, block: QueryBlock[CudaOperands], first: Expr, score_factor: Expr, width: int
    ) -> None:
        """`first` counts from the block's first row. `width` is that of the weighted sums."""
        operands = self._operands = block.operands
        self._block, self._score_factor = block, score_factor
        self.queries = [block.query(first + matrix.ROW + 8 * half) for half in range(2)]
        self._hooks = [operands.logits_of(query) for query in self.queries]
        empty = operands.softmax.empty(f32(0.0))
        self._row_max, self._row_sum = (Registers(2, initial=x) for x in empty.values)
        self.sums = Registers(width // 2, initial=f32(0.0))

    def weigh(
        self, scores: Registers, first_key: Expr, holes: Holes | None, *, lazily: bool = False
    ) -> list[Expr]:
        """Turns dot products into weights. Returns what `rescale` must apply to earlier sums.

        `lazily` raises a maximum only for a much higher score, so that most factors are 1.
        """
        operands, factor = self._operands, self._score_factor
        softmax, own_key = operands.softmax, let(first_key + matrix.COLUMN)
        if not score.Trace(operands.spec).is_only_scale:
            for i, dot in enumerate(scores):
                scores[i] = self._hooks[_half(i)](dot * factor, own_key + _column(i))
            factor = f32(1.0)
        tile = Interval(first_key, first_key + 2 * len(scores))
        is_cut = tirx.Not(self._block.unmasked.covers(tile))
        with when(tirx.any(is_cut, holes.exist) if holes else is_cut):
            self._mask(scores, own_key, holes)
        factors = []
        for half in range(2):
            own = [i for i in range(len(scores)) if _half(i) == half]
            highest = functools.reduce(tirx.Max, [scores[i] for i in own])
            # Scaling last costs nothing: it joins the subtraction of the maximum.
            top = device.across(highest, tirx.Max, matrix.QUAD) * factor
            if lazily:
                slack = _SLACK * score.unit(operands.spec) / LOG2_E
                top = let(tirx.Select(top > self._row_max[half] + slack, top, self._row_max[half]))
            state, earlier = softmax.raised(State(self._row_max[half], self._row_sum[half]), top)
            for i in own:
                scores[i] = softmax.weight(scores[i] * factor, state.row_max)
            self._row_max[half] = state.row_max
            self._row_sum[half] = sum((scores[i] for i in own), state.row_sum)
            factors.append(earlier)
        return factors

    def _mask(self, scores: Registers, own_key: Expr, holes: Holes | None) -> None:
        """Tests bits, which takes fewer instructions than comparing with both ends."""
        operands, block = self._operands, self._block
        words = range(0, len(scores) // 2, WORD_BITS)
        mapped = {skipped: holes.others(own_key, skipped) for skipped in words if holes}
        for half, query in enumerate(self.queries):
            seen = block.clipped(operands.visible_keys(query))
            own = [i for i in range(len(scores)) if _half(i) == half]
            for skipped in words:
                start, stop = (
                    _bits_from(let(n - own_key), skipped) for n in (seen.start, seen.stop)
                )
                bits = let(start & ~stop & mapped[skipped] if holes else start & ~stop)
                for bit, i in enumerate(own[skipped : skipped + WORD_BITS]):
                    visible = (bits & u32(1 << bit)) != u32(0)
                    scores[i] = operands.softmax.masked(scores[i], visible, hidden=-math.inf)

    def rescale(self, factors: list[Expr]) -> None:
        for i, value in enumerate(self.sums):
            self.sums[i] = value * factors[_half(i)]

    def rescale_if_changed(self, factors: list[Expr]) -> None:
        with when(device.any_in_warp(tirx.any(*(factor != 1.0 for factor in factors)))):
            self.rescale(factors)

    def opaque_false(self, *, after_weights: bool) -> Expr:
        """A dependency for the scheduler: it is known only after the latest maxima or weights."""
        if after_weights:
            return self._row_sum[0] + self._row_sum[1] < 0
        return tirx.Max(*self._row_max) < HIDDEN_LOGIT

    def states(self) -> list[State]:
        row_sums = [device.across(x, tirx.Add, matrix.QUAD) for x in self._row_sum]
        return [State(*pair) for pair in zip(self._row_max, row_sums, strict=True)]
