"""Sizes and proofs, checked against enumeration and NumPy."""

import itertools
import math
import operator

import numpy as np
import onnx_ir as ir
from hypothesis import given, settings
from hypothesis import strategies as st

from gqa_compiler.ir.sizes.contents import ARITHMETIC
from gqa_compiler.ir.sizes.facts import Facts
from gqa_compiler.ir.sizes.inequalities import contradictory
from gqa_compiler.ir.sizes.inference import infer_shapes
from gqa_compiler.ir.sizes.polynomial import ZERO, Poly, Symbol
from tests.helpers.text_models import parse

SYMBOLS = (Symbol("a"), Symbol("b"), Symbol("c", signed=True))
MONOMIALS = [(), *((symbol,) for symbol in SYMBOLS), SYMBOLS[:2], SYMBOLS[1:]]
polys = st.lists(st.tuples(st.sampled_from(MONOMIALS), st.integers(-4, 4)), max_size=3).map(
    Poly.sum
)
seeded = settings(deadline=None, derandomize=True, max_examples=150)


def value_of(poly, point):
    return sum(factor * math.prod(point[s] for s in monomial) for monomial, factor in poly.terms)


@seeded
@given(st.lists(polys, max_size=5))
def test_a_contradictory_system_has_no_solution(system):
    grid = itertools.product(range(6), range(6), range(-5, 6))
    points = (dict(zip(SYMBOLS, numbers, strict=True)) for numbers in grid)
    solvable = any(all(value_of(row, point) >= 0 for row in system) for point in points)
    assert not (solvable and contradictory(frozenset(system)))


@seeded
@given(polys, polys.filter(lambda poly: poly != ZERO))
def test_long_division(dividend, divisor):
    quotient, rest = dividend.long_division(divisor)
    assert quotient * divisor + rest == dividend


def test_a_broadcast_restricts_its_operands():
    facts, (new, past) = Facts(), map(Poly.of, SYMBOLS[:2])
    assert facts.possible(new - 2, past - 1)
    facts.broadcast(new, past + new)
    assert not facts.possible(new - 2, past - 1)
    assert facts.possible(new - 2) and facts.possible(past - 1)


OPERATIONS = {
    "choose": lambda condition, a, b: a if condition >= 0 else b,
    "floor": operator.floordiv,
    "truncate": lambda a, b: int(a / b),
    "same": int,
}
MEANINGS = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": OPERATIONS["truncate"],
    "Mod": operator.mod, "Max": max, "Min": min, "Equal": operator.eq, "Less": operator.lt,
}  # fmt: skip
expressions = st.recursive(
    st.sampled_from([*SYMBOLS, -3, 0, 1, 2]),
    lambda parts: st.tuples(st.sampled_from(sorted(MEANINGS)), parts, parts),
    max_leaves=6,
)


def computed(facts, size, point):
    """As a run does: each derived symbol from its definition."""
    point = dict(point)
    for symbol in facts.in_order(size, point):
        operation, operands = facts.meanings[symbol]
        point[symbol] = OPERATIONS[operation](*(value_of(x, point) for x in operands))
        assert symbol.signed or point[symbol] >= 0
    return value_of(size, point)


@seeded
@given(expressions)
def test_derived_sizes_have_the_values_of_their_expressions(expression):
    def evaluate(part, leaf, apply):
        if isinstance(part, Symbol | int):
            return leaf(part)
        return apply(part[0], *(evaluate(x, leaf, apply) for x in part[1:]))

    facts = Facts()
    size = evaluate(expression, Poly.of, lambda op, *x: ARITHMETIC[op](facts, facts.flag, *x))
    for numbers in itertools.product([0, 1, 5], [0, 2], [-4, -1, 0, 3]):
        point = dict(zip(SYMBOLS, numbers, strict=True))
        try:
            expected = evaluate(
                expression, lambda x, p=point: p.get(x, x), lambda op, *x: MEANINGS[op](*x)
            )
        except ZeroDivisionError:
            continue
        assert computed(facts, size, point) == expected


limits = st.sampled_from([-(2**63), -7, -2, -1, 0, 1, 3, 7, 2**63 - 1])


@seeded
@given(limits, limits, st.sampled_from([-3, -1, 1, 2]))
def test_the_length_of_a_slice(start, end, step):
    graph = "(float[n] x) => (float[] y) { y = Slice(x, start, end, axis, step) }"
    model = ir.from_proto(parse(graph, start=[start], end=[end], axis=[0], step=[step]))
    tensors = infer_shapes(model)
    (length,) = tensors.shape(model.graph.outputs[0])
    for n in range(9):
        expected = len(np.arange(n)[max(start, -n) : end : step])
        assert computed(tensors.facts, length, {Symbol("n"): n}) == expected
