"""Online softmax. A state stands for a weighted sum of values, which the schedule holds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import score
from gqa_compiler.attention.arithmetic import LOG2_E, Arithmetic, constant_like
from gqa_compiler.attention.spec import AttentionSpec

# Finite, so that an empty state never computes inf - inf, and WGSL can spell it.
EMPTY_PEAK = -1e30
# Far enough below every peak that its weight is exactly zero.
HIDDEN_SCORE = 2 * EMPTY_PEAK


@dataclass(frozen=True)
class State:
    peak: Expr  # the largest score so far
    total: Expr  # the sum of the weights, relative to the peak


@dataclass(frozen=True)
class Softmax:
    spec: AttentionSpec
    arithmetic: Arithmetic

    @staticmethod
    def empty(like: Expr) -> State:
        return State(constant_like(like, EMPTY_PEAK), constant_like(like, 0.0))

    @staticmethod
    def masked(value: Expr, visible: Expr, hidden: float = HIDDEN_SCORE) -> Expr:
        """A value that has yet to be scaled must be hidden with minus infinity."""
        return tirx.Select(visible, value, constant_like(value, hidden))

    def weight(self, value: Expr, peak: Expr) -> Expr:
        return self.arithmetic.exp2((value - peak) * (LOG2_E / score.unit(self.spec)))

    def raised(self, state: State, peak: Expr) -> tuple[State, Expr]:
        """The state with a peak of at least this, and the factor for its weighted sum."""
        higher = self.arithmetic.let(tirx.Max(peak, state.peak))
        factor = self.weight(state.peak, higher)
        return State(higher, self.arithmetic.let(state.total * factor)), factor

    def merge(self, first: State, second: State) -> tuple[State, Expr, Expr]:
        """The state of both sets of keys, and the factor for each one's weighted sum."""
        kept, first_factor = self.raised(first, second.peak)
        second_factor = self.weight(second.peak, kept.peak)
        total = self.arithmetic.let(kept.total + second.total * second_factor)
        return State(kept.peak, total), first_factor, second_factor

    def merge_all(self, states: Sequence[State]) -> tuple[State, list[Expr]]:
        """As `merge`, for any number of states."""
        if len(states) == 1:
            return states[0], [constant_like(states[0].total, 1.0)]
        peak = self.arithmetic.let(functools.reduce(tirx.Max, [state.peak for state in states]))
        factors = [self.weight(state.peak, peak) for state in states]
        total = sum(state.total * factor for state, factor in zip(states, factors, strict=True))
        return State(peak, self.arithmetic.let(total)), factors

    def finish(self, state: State, head_sink: Expr | None) -> Expr:
        """The factor that turns the weighted sum into the output. With no keys, both are 0."""
        zero, factor = constant_like(state.total, 0.0), constant_like(state.total, 1.0)
        if self.spec.sink != "none":
            sink = zero if head_sink is None else head_sink * score.unit(self.spec)
            state, factor, _ = self.merge(state, State(sink, factor))
        # A key at the peak weighs 1, so only an empty row's total is below a half.
        return self.arithmetic.let(factor / tirx.Max(constant_like(zero, 0.5), state.total))
