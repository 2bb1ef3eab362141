"""Laws of the definitions that every target shares, evaluated on constants."""

import math
from itertools import product

import numpy as np
import pytest
from tvm import tirx
from tvm.sym import Analyzer

from gqa_compiler.attention import score
from gqa_compiler.attention.mask import Interval, visible_keys, visible_to_all, visible_to_any
from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir.extents import expression, simplified

TOTAL = 9
MASKS = [{}, {"causal": False}, {"window": 1}, {"window": 4}, {"window": 20}]


def interval(start, stop):
    return Interval(expression(start), expression(stop))


def members(keys):
    return list(range(simplified(keys.start), simplified(keys.stop)))


@pytest.mark.parametrize("mask", MASKS, ids=str)
def test_a_tile_skips_and_unmasks_exactly_the_right_keys(mask):
    spec, total = AttentionSpec(2, 1, 8, **mask), expression(TOTAL)
    seen = [
        {k for k in range(TOTAL) if (k <= q or not spec.causal) and k > q - (spec.window or TOTAL)}
        for q in range(TOTAL)
    ]
    for start in range(TOTAL):
        keys = visible_keys(spec, expression(start), total)
        assert {
            k for k in range(-1, TOTAL + 1) if simplified(keys.contains(expression(k)))
        } == seen[start]
        for stop in range(start + 1, TOTAL + 1):
            queries, rows = interval(start, stop), seen[start:stop]
            assert set(members(visible_to_any(spec, queries, total))) == set.union(*rows)
            assert set(members(visible_to_all(spec, queries, total))) == set.intersection(*rows)


def test_pieces_cover_an_interval_exactly_once():
    for start, length, size in product((0, 3), range(8), range(1, 9)):
        whole = interval(start, start + length)
        pieces = [whole.part(expression(i), size) for i in range(math.ceil(length / size) + 2)]
        assert [key for piece in pieces for key in members(piece)] == members(whole)
        assert all(simplified(whole.covers(p)) and 0 <= simplified(p.size) <= size for p in pieces)


def number(value):
    return tirx.const(float(value), "float32")


def evaluated(formula):
    return Analyzer().simplify(formula).value


class Constants:
    """The arithmetic of a target that computes at once."""

    @staticmethod
    def exp2(x, scale):
        return number(0 if evaluated(x) * scale <= -127 else 2 ** (evaluated(x) * scale))

    @staticmethod
    def let(x):
        return number(evaluated(x))


def merged(softmax, parts, rng):
    """Merges states in a random order and grouping."""
    parts = list(parts)
    while len(parts) > 1:
        count = rng.integers(2, len(parts) + 1)
        parts.append(softmax.merge([parts.pop(rng.integers(len(parts))) for _ in range(count)]))
    return parts[0]


@pytest.mark.parametrize("sink", ["none", "zero", "per_head"])
@pytest.mark.parametrize(("keys", "spread"), [(0, 1), (1, 1), (12, 1), (12, 300)])
def test_merge_order_and_empty_splits_change_only_rounding(sink, keys, spread):
    spec, rng = AttentionSpec(2, 1, 16, sink=sink), np.random.default_rng(keys)
    softmax, sink_logit = (
        Softmax(spec, Constants()),
        {"none": -np.inf, "zero": 0, "per_head": 1.5}[sink],
    )
    logits, values = spread * rng.standard_normal(keys), rng.standard_normal(keys)
    weights = np.exp(logits - np.logaddexp.reduce([*logits, sink_logit]))
    singles = [
        State(number(logit * score.unit(spec)), number(1), [number(value)])
        for logit, value in zip(logits, values, strict=True)
    ]
    for empties in range(1, 9):
        state = merged(softmax, singles + [softmax.empty(number(0), [number(0)])] * empties, rng)
        factor = softmax.finish(state, number(sink_logit) if sink == "per_head" else None)
        assert state.sums[0].value * factor.value == pytest.approx(weights @ values, abs=1e-5)


@pytest.mark.parametrize("peak", [-1e20, 0, 1e20])
def test_a_hidden_key_weighs_nothing(peak):
    softmax = Softmax(AttentionSpec(2, 1, 16), Constants())
    hidden = softmax.masked(number(5), tirx.const(False))
    for top in (number(peak), softmax.empty(number(0)).row_max):
        assert softmax.weight(hidden, top).value == 0
