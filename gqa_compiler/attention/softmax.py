"""Online softmax: the state of some of a query's keys, how states merge, and the sink."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import score
from gqa_compiler.attention.arithmetic import LOG2_E, Arithmetic, constant_like
from gqa_compiler.attention.spec import AttentionSpec

# These are finite, so that an empty state never computes inf - inf, and WGSL can spell them.
_LOWEST_LOGIT = float(np.finfo(np.float32).min) / 4  # from the lowest bias
HIDDEN_LOGIT = 2 * _LOWEST_LOGIT  # far enough below every maximum that its weight is exactly zero


@dataclass(frozen=True)
class State:
    row_max: Expr  # the largest logit so far
    row_sum: Expr  # of the weights, relative to that
    sums: Sequence[Expr] = ()  # of the weighted values, unless the kernel holds them elsewhere

    @staticmethod
    def of(values: Sequence[Expr]) -> State:
        return State(values[0], values[1], values[2:])

    @property
    def values(self) -> list[Expr]:
        return [self.row_max, self.row_sum, *self.sums]


@dataclass(frozen=True)
class Softmax:
    spec: AttentionSpec
    arithmetic: Arithmetic

    def empty(self, like: Expr, zeros: Sequence[Expr] = ()) -> State:
        row_max = _LOWEST_LOGIT * (1 - score.lowest_bias_hides(self.spec) * 2**-24)  # one float up
        return State(constant_like(like, row_max), constant_like(like, 0.0), zeros)

    @staticmethod
    def masked(value: Expr, visible: Expr, hidden: float = HIDDEN_LOGIT) -> Expr:
        """A value that has yet to be scaled must be hidden with minus infinity."""
        return tirx.Select(visible, value, constant_like(value, hidden))

    def weight(self, logit: Expr, row_max: Expr) -> Expr:
        return self.arithmetic.exp2(logit - row_max, LOG2_E / score.unit(self.spec))

    def raised(self, state: State, row_max: Expr) -> tuple[State, Expr]:
        """The state with a maximum of at least this, and the factor that rescaled it."""
        higher = self.arithmetic.let(tirx.Max(row_max, state.row_max))
        factor = self.weight(state.row_max, higher)
        row_sum = self.arithmetic.let(state.row_sum * factor)
        return State(higher, row_sum, [x * factor for x in state.sums]), factor

    def merge(self, states: Sequence[State]) -> State:
        """The state of all their keys together."""
        if len(states) == 1:
            return states[0]
        let = self.arithmetic.let
        row_max = let(reduce(tirx.Max, [state.row_max for state in states]))
        factors = [self.weight(state.row_max, row_max) for state in states]
        columns = zip(*(state.values[1:] for state in states), strict=True)
        totals = [let(reduce(tirx.Add, map(operator.mul, x, factors))) for x in columns]
        return State.of([row_max, *totals])

    def finish(self, state: State, head_sink: Expr | None) -> Expr:
        """The factor that turns the weighted sums into the output. With no keys, they are 0."""
        row_sum, factor = state.row_sum, constant_like(state.row_sum, 1.0)
        if self.spec.sink != "none":
            sink = constant_like(factor, 0.0) if head_sink is None else self._sink_logit(head_sink)
            state, factor = self.raised(state, sink)
            row_sum = self.arithmetic.let(state.row_sum + self.weight(sink, state.row_max))
        # A key at the maximum weighs 1, so only an empty row's sum is below a half.
        return self.arithmetic.let(factor / tirx.Max(constant_like(factor, 0.5), row_sum))

    def _sink_logit(self, sink: Expr) -> Expr:
        """Limited, so that the unit cannot make it overflow. A NaN passes through."""
        sink, unit = self.arithmetic.let(sink), score.unit(self.spec)
        low, high = (constant_like(sink, sign * _LOWEST_LOGIT / unit) for sign in (1, -1))
        return tirx.Select(sink < low, low, tirx.Select(sink > high, high, sink)) * unit

    def shown(self, logit: Expr, row_max: Expr, final_factor: Expr) -> Expr:
        """As output_qk has it."""
        if self.spec.qk_output == "weights":
            return self.weight(logit, row_max) * final_factor
        return logit * (1 / score.unit(self.spec))
