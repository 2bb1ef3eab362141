"""Causality and windows are recovered from what a mask computes, and only when they hold."""

import numpy as np
import pytest

from tests.helpers.attention_graphs import (
    AHEAD,
    APPEND,
    GOALS,
    HEADS_OF_PROJECTIONS,
    PROJECT,
    STEPS,
    assert_same,
    decoder,
    merged,
)

pytestmark = pytest.mark.usefixtures("ort")

TRIANGLE = "area = Concat<axis=0>(S1, T1)  S1 = Unsqueeze(S, v0)  T1 = Unsqueeze(T, v0)"
CAUSAL = "causal = LessOrEqual(ahead, i0)"

# How `m` is computed: whether it is causal, its window, and whether a bias is left.
MASKS = {
    "comparison": ("m = LessOrEqual(keys, queries)", True, None, False),
    "negation": ("late = Greater(ahead, i0)  m = Not(late)", True, None, False),
    "triangle": (
        f"{TRIANGLE}  all = Expand(never, area)  k1 = Add(P, i1)  m = Trilu<upper=1>(all, k1)",
        True, None, False,
    ),
    "window": (
        f"{CAUSAL}  age = Neg(ahead)  near = Less(age, i3)  m = And(near, causal)", True, 3, False,
    ),
    "window of two triangles": (
        f"""{TRIANGLE}  ones = Expand(one, area)  lower = Trilu<upper=0>(ones, P)
        edge = Sub(P, i3)  band = Trilu<upper=1>(lower, edge)  m = Cast<to=9>(band)""",
        True, 4, False,
    ),
    "window of one": ("m = Equal(ahead, i0)", True, 1, False),
    "slice of a constant": (
        f"{TRIANGLE}  P1 = Unsqueeze(P, v0)  from = Concat<axis=0>(P1, v0)"
        "  to = Concat<axis=0>(T1, T1)  m = Slice(tril, from, to)",
        True, None, True,
    ),
    "slice assignment": (
        f"""{TRIANGLE}  {CAUSAL}  blank = Expand(zero, area)  bias = Where(causal, zero, never)
        rows = Sub(queries, P)  r = Expand(rows, area)  c = Expand(keys, area)
        r3 = Unsqueeze(r, v2)  c3 = Unsqueeze(c, v2)  places = Concat<axis=2>(r3, c3)
        m = ScatterND(blank, places, bias)""",
        True, None, False,
    ),
    "padded by hand": (
        f"{CAUSAL}  more = Pad(flags, one_column)  m3 = Gather<axis=1>(more, keys)"
        "  m4 = Unsqueeze(m3, v12)  m = And(causal, m4)",
        True, None, True,
    ),
    "padding": (f"{CAUSAL}  m = And(causal, token)", True, None, True),
    "window and padding": (
        f"{CAUSAL}  start = Sub(queries, i5)  near = Greater(keys, start)"
        "  band = And(causal, near)  m = And(token, band)",
        True, 5, True,
    ),
    "hides its own key": ("m = Less(ahead, i0)", True, None, True),
    "aligned to the first key": (
        "rows = Sub(queries, P)  m = LessOrEqual(keys, rows)", True, None, True,
    ),
    "sees one key ahead": ("m = LessOrEqual(ahead, i1)", False, None, True),
    "window with a sink": (
        f"{CAUSAL}  age = Neg(ahead)  near = Less(age, i3)  first = Equal(keys, i0)"
        "  either = Or(near, first)  m = And(either, causal)",
        True, None, True,
    ),
    "prefix that all see": (
        f"{CAUSAL}  prefix = Less(keys, i3)  m = Or(causal, prefix)", False, None, True,
    ),
    "causal only when short": (
        f"{CAUSAL}  long = Greater(T, i8)  m = Or(causal, long)", False, None, True,
    ),
    "pads reveal the future": (
        f"{CAUSAL}  pad = Not(token)  m = Or(causal, pad)", False, None, True,
    ),
    "too weak to hide": (f"{CAUSAL}  m = Where(causal, zero, weak)", False, None, True),
    "linear bias": (
        f"{CAUSAL}  slope = Cast<to=1>(ahead)  m = Where(causal, slope, never)", True, None, True,
    ),
}  # fmt: skip


def masked(mask):
    attend = "y4 = Attention(q, all_k, all_v, m)" + merged("y", "y4")
    body = PROJECT + HEADS_OF_PROJECTIONS + APPEND + AHEAD + mask + " " + attend
    return decoder(body, tril=np.tri(32, dtype=bool), weak=np.float32(-3), one_column=[0, 0, 0, 1])


@pytest.mark.parametrize("name", MASKS)
def test_what_is_recovered(name):
    mask, causal, window, has_bias = MASKS[name]
    result = assert_same(masked(mask), "compiler", paddings=[None, "left"])
    assert result.attribute("causal", 1) == causal
    assert result.attribute("local_window_size") == window
    assert (len(result.nodes[0].inputs) > 10) == has_bias


@pytest.mark.parametrize("name", MASKS)
def test_the_runtime_gives_the_same(name):
    result = assert_same(masked(MASKS[name][0]), "runtime", paddings=[None, "left"])
    assert "Attention" not in result.operators


def test_a_padding_bias_has_no_row_axis():
    result = assert_same(masked(MASKS["window and padding"][0]), "compiler", steps=STEPS[:1])
    assert "Range" not in result.operators


@pytest.mark.parametrize("name", ["padding", "window and padding"])
def test_right_padding_becomes_lengths(name):
    model = masked(MASKS[name][0])
    result = assert_same(model, "right_padded", paddings=[None, "right"], pads_too=False)
    assert result.nodes[0].inputs[10] is None
    assert result.attribute("local_window_size") == MASKS[name][2]


def test_the_promise_does_not_drop_other_masks():
    result = assert_same(masked(MASKS["window with a sink"][0]), "right_padded")
    assert result.nodes[0].inputs[10] is not None


@pytest.mark.parametrize("goal", GOALS)
def test_a_mask_of_lowest_floats(goal):
    mask = f"{CAUSAL}  both = And(causal, token)  m = Where(both, zero, lowest)"
    result = assert_same(masked(mask), goal, paddings=["left"], pads_too=False)
    assert result.attribute("causal", 1) == 1


@pytest.mark.parametrize("goal", GOALS)
def test_a_mask_that_is_an_input_is_not_called_causal(goal):
    body = PROJECT + HEADS_OF_PROJECTIONS + APPEND + " y4 = Attention(q, all_k, all_v, m)"
    model = decoder(body + merged("y", "y4"), extra=", float[B, 1, S, T] m")
    result = assert_same(model, goal)
    assert len(result.nodes) == 1 and "causal" not in result.report
