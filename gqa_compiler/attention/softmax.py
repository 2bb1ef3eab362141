"""Online softmax. A state stands for a weighted sum of values, which the schedule holds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import score
from gqa_compiler.attention.arithmetic import LOG2_E, Arithmetic, constant_like
from gqa_compiler.attention.spec import AttentionSpec

# These are finite, so that an empty state never computes inf - inf, and WGSL can spell them.
_LOWEST_SCORE = float(np.finfo(np.float32).min) / 4  # from the lowest bias
HIDDEN_SCORE = 2 * _LOWEST_SCORE  # far enough below every peak that its weight is exactly zero


@dataclass(frozen=True)
class State:
    peak: Expr  # the largest score so far
    total: Expr  # the sum of the weights, relative to the peak


@dataclass(frozen=True)
class Softmax:
    spec: AttentionSpec
    arithmetic: Arithmetic

    def empty(self, like: Expr) -> State:
        """As in ONNX Runtime, the lowest bias hides a key, except with softcap or qk_output."""
        hides = not self.spec.softcap and self.spec.qk_output == "none"
        peak = _LOWEST_SCORE * (1 - hides * 2**-24)  # the next float up
        return State(constant_like(like, peak), constant_like(like, 0.0))

    @staticmethod
    def masked(value: Expr, visible: Expr, hidden: float = HIDDEN_SCORE) -> Expr:
        """A value that has yet to be scaled must be hidden with minus infinity."""
        return tirx.Select(visible, value, constant_like(value, hidden))

    def weight(self, value: Expr, peak: Expr) -> Expr:
        return self.arithmetic.exp2(value - peak, LOG2_E / score.unit(self.spec))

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

    def _sink_score(self, sink: Expr) -> Expr:
        """Limited, so that the unit cannot make it overflow. A NaN passes through."""
        limit = -_LOWEST_SCORE / score.unit(self.spec)
        sink, low, high = (
            self.arithmetic.let(sink),
            *(constant_like(sink, x) for x in (-limit, limit)),
        )
        limited = tirx.Select(sink < low, low, tirx.Select(sink > high, high, sink))
        return limited * score.unit(self.spec)

    def finish(self, state: State, head_sink: Expr | None) -> Expr:
        """The factor that turns the weighted sum into the output. With no keys, both are 0."""
        zero, factor = constant_like(state.total, 0.0), constant_like(state.total, 1.0)
        if self.spec.sink != "none":
            sink = zero if head_sink is None else self._sink_score(head_sink)
            state, factor, _ = self.merge(state, State(sink, factor))
        # A key at the peak weighs 1, so only an empty row's total is below a half.
        return self.arithmetic.let(factor / tirx.Max(constant_like(zero, 0.5), state.total))
