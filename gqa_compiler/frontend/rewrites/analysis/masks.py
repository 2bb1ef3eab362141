"""Splits an additive mask into a causal band, which the operator applies, and the rest."""

from __future__ import annotations

import bisect
import itertools
import math
from dataclasses import dataclass

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, any_index, for_every_index
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.analysis.movement import broadcast_index
from gqa_compiler.frontend.rewrites.analysis.terms import (
    Read,
    Term,
    bounds,
    reads_in,
    with_reads_equal_to,
)
from gqa_compiler.ir.sizes.facts import equals
from gqa_compiler.ir.sizes.polynomial import ONE, Dims, Poly
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

MAX_WINDOW = 1 << 24
PADDING_AXES = (0, 3)  # a [batch, keys] mask
# A bias that hides a pad once the caller has promised that it is one.
PADDING_BIAS = -1e4


def hiding_bias(dtype: ir.DataType) -> float:
    """At or below this, a bias outweighs any score that the type resolves."""
    return max(-1e9, float(dtype.min))


@dataclass(frozen=True)
class BiasExpression:
    """The bias inside the band, as elementwise operators on run-time tensors."""

    term: Term
    axes: dict[ir.Value, tuple[int, ...]]  # which of batch, head, row and key each tensor spans


@dataclass(frozen=True)
class Mask:
    causal: bool = False
    window: int = 0  # 0 is unlimited
    expression: BiasExpression | None = None  # None: only the whole mask gives the bias
    # A query that sees no key mixes values from outside the band, which the operator cannot do.
    leaks: bool = False
    empty_rows: bool = True  # a row may be -inf throughout
    padding: ir.Value | None = None  # the [batch, keys] input that hides a key where it is 0

    @property
    def is_only_band(self) -> bool:
        return self.expression is not None and self.expression.term == 0.0


def describe_mask(
    tensors: Tensors, bias: ir.Value | None, scores: Dims, *, zero_or_one: bool = False
) -> Mask:
    """`bias` is broadcast to `scores`. With `zero_or_one`, a padding mask holds nothing else."""
    if bias is None:
        return Mask(expression=BiasExpression(0.0, {}), empty_rows=False)

    def evaluate(case: Case, index: Dims) -> Term:
        at = broadcast_index(case, tensors.shape(bias), scores, index)
        return Evaluator(tensors, case).element(bias, at)

    try:
        cases = for_every_index(tensors.facts, scores, evaluate)
    except Unproven:
        return Mask()
    facts, hidden = tensors.facts, hiding_bias(tensors.dtype(bias))
    _, _, row, key = any_index(facts, 4)
    age = row + scores[3] - scores[2] - key  # the queries are the last of the keys

    def may_show(term: Term) -> bool:
        if zero_or_one and len({read.tensor for read in reads_in(term)}) == 1:
            numbers = [with_reads_equal_to(tensors, term, bit) for bit in (0, 1)]
            if _is_padding_read(tensors, term):
                return any(number is None or not number <= PADDING_BIAS for number in numbers)
        return bounds(tensors, term)[1] > hidden

    shown = [case for case, term in cases if may_show(term)]
    causal = bool(shown) and all(case.proves(age) for case in shown)
    window = _window(shown, age, scores[3]) if causal else 0
    band = (age, -age + (window - 1))[: causal + bool(window)]

    def meeting(*conditions: Poly) -> list[tuple[Case, Term]]:
        narrowed = [(Case(facts, case.given + conditions), term) for case, term in cases]
        return [(case, term) for case, term in narrowed if facts.possible(*case.given)]

    outside = [term for edge in band for _, term in meeting(-edge - 1)]
    # Every query has its own key, unless there are more queries than keys.
    own = meeting(*equals(age, 0)) if facts.proves(scores[3] - scores[2]) else cases
    lowest = min((bounds(tensors, term)[0] for _, term in own), default=-math.inf)
    inside = meeting(*band)
    expression = _expression(tensors, inside, scores)
    padding = _padding(tensors, expression) if expression else None
    if expression is not None:
        _require_what_is_read(tensors, expression, inside, scores)
    return Mask(
        causal,
        window,
        expression,
        leaks=lowest <= hidden and any(bounds(tensors, term)[1] > -math.inf for term in outside),
        empty_rows=lowest == -math.inf,
        padding=padding,
    )


def _require_what_is_read(
    tensors: Tensors, expression: BiasExpression, cases: list[tuple[Case, Term]], scores: Dims
) -> None:
    """Where the graph reads an element for each index, a size of 1 must not be broadcast."""
    index = any_index(tensors.facts, 4)
    for tensor, axes in expression.axes.items():
        reads = [(c, read) for c, term in cases for read in reads_in(term) if read.tensor is tensor]
        for position, (axis, size) in enumerate(zip(axes, tensors.shape(tensor), strict=True)):
            if all(case.equal([read.index[position]], [index[axis]]) for case, read in reads):
                message = f"the mask needs size {{}} on axis {position}, and has {{}}"
                tensors.facts.require_at_most(scores[axis], size, message)


def _window(shown: list[Case], age: Poly, keys: Poly) -> int:
    def covers(window: int) -> bool:
        return all(case.proves(-age + (window - 1)) for case in shown)

    if not covers(MAX_WINDOW):
        return 0
    window = bisect.bisect_left(range(MAX_WINDOW), True, lo=1, key=covers)
    return 0 if shown[0].facts.proves(-keys + window) else window


def _expression(
    tensors: Tensors, cases: list[tuple[Case, Term]], scores: Dims
) -> BiasExpression | None:
    if len({term for _, term in cases}) != 1:
        return None
    index = any_index(tensors.facts, 4)
    reads: dict[ir.Value, list[tuple[Case, Read]]] = {}
    for case, term in cases:
        for read in reads_in(term):
            reads.setdefault(read.tensor, []).append((case, read))

    def spans(tensor: ir.Value, axes: tuple[int, ...]) -> bool:
        return all(
            case.equal([at], [index[axis]]) or case.equal([size], [ONE])
            for case, read in reads[tensor]
            for axis, at, size in zip(axes, read.index, tensors.shape(tensor), strict=True)
        )

    axes = {}
    for tensor in reads:
        choices = itertools.combinations(range(len(scores)), len(tensors.shape(tensor)))
        # Where several fit, because a size is 1, prefer the layout of a padding mask.
        ordered = sorted(choices, key=lambda choice: choice != PADDING_AXES)
        if (found := next((choice for choice in ordered if spans(tensor, choice)), None)) is None:
            return None
        axes[tensor] = found
    return BiasExpression(cases[0][1], axes)


def _is_padding_read(tensors: Tensors, term: Term) -> bool:
    return all(
        read.tensor.is_graph_input() and len(tensors.shape(read.tensor)) == 2
        for read in reads_in(term)
    )


def _padding(tensors: Tensors, expression: BiasExpression) -> ir.Value | None:
    if list(expression.axes.values()) != [PADDING_AXES] or not _is_padding_read(
        tensors, expression.term
    ):
        return None
    pad, token = (with_reads_equal_to(tensors, expression.term, bit) for bit in (0, 1))
    hides_pads = token == 0 and pad is not None and pad <= PADDING_BIAS
    return next(iter(expression.axes)) if hides_pads else None
