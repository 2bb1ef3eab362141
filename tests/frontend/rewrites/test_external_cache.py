"""TensorScatter and Attention with nonpad_kv_seqlen: the standard form of a fixed cache."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import gqa_compiler
from tests.helpers.attention_graphs import GOALS, Rewritten, assert_close, graph

pytestmark = pytest.mark.usefixtures("ort")
CAPACITY = 8


def fixed_cache(attributes="is_causal=1", *, derived=False, mode="linear", opset=24):
    cache = "float[B, 2, C, 16]"
    return graph(
        f"""(float[B, 4, S, 16] q, float[B, 2, S, 16] k, float[B, 2, S, 16] v, {cache} past_k,
        {cache} past_v, int64[B] starts {"" if derived else ", int64[B] lengths"})
        => (float[B, 4, S, 16] y, {cache} all_k, {cache} all_v)""",
        f"""{"S = Shape<start=2, end=3>(q)  lengths = Add(S, starts)" * derived}
        all_k = TensorScatter<mode="{mode}">(past_k, k, starts)
        all_v = TensorScatter<mode="{mode}">(past_v, v, starts)
        y = Attention<{attributes}>(q, all_k, all_v, "", "", "", lengths)""",
        opset=opset,
    )


def feeds(rows, starts, lengths=None):
    random, batch = np.random.default_rng(0), len(starts)
    shapes = {"q": (4, rows), "k": (2, rows), "v": (2, rows)}
    shapes |= {"past_k": (2, CAPACITY), "past_v": (2, CAPACITY)}
    arrays = {n: random.normal(size=(batch, *s, 16)).astype(np.float32) for n, s in shapes.items()}
    return (
        arrays | {"starts": np.array(starts)} | ({"lengths": np.array(lengths)} if lengths else {})
    )


def check(model, run, inputs, outputs=3):
    expected = ReferenceEvaluator(model).run(None, inputs)
    for ours, theirs in list(zip(run(inputs), expected, strict=True))[:outputs]:
        assert_close(ours, theirs)


# The usual call; a step; fewer keys than queries, and none; a write that is not the latest.
CALLS = [(2, [5, 1], [7, 3]), (1, [7, 0], [8, 1]), (4, [0, 0, 2], [2, 0, 6]), (2, [1, 4], [8, 5])]


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize(
    "attributes",
    ["is_causal=1", "is_causal=0", "is_causal=1, left_window_size=1", "right_window_size=1"],
)
def test_lengths_that_are_independent_of_the_writes(goal, attributes):
    model = fixed_cache(attributes, opset=25)
    rewritten = Rewritten(model, goal)
    assert len(rewritten.nodes) == 1 and "Attention" not in rewritten.operators
    for call in CALLS:
        check(model, rewritten.run, feeds(*call))


@pytest.mark.parametrize("goal", GOALS)
def test_a_circular_cache(goal):
    model = fixed_cache("is_causal=0", mode="circular")
    check(model, Rewritten(model, goal).run, feeds(3, [7, 18], [8, 8]))


@pytest.mark.parametrize("derived", [False, True])
def test_the_promise_lets_attention_write_the_cache(derived):
    model = fixed_cache(derived=derived)
    rewritten = Rewritten(model, "right_padded")
    assert "TensorScatter" not in rewritten.operators
    check(model, rewritten.run, feeds(2, [5, 1], None if derived else [7, 3]), outputs=1)
    if not derived:
        with pytest.raises(Exception, match="must be write_indices plus the new rows"):
            rewritten.run(feeds(2, [5, 1], [7, 5]))


def test_the_standard_form_compiles(build):
    model = fixed_cache()
    compiled = gqa_compiler.load(build(model))
    for call in CALLS:
        check(model, lambda inputs: compiled.run(None, inputs), feeds(*call))
    for start in (-1, CAPACITY - 1):
        with pytest.raises(gqa_compiler.GqaError):
            compiled.run(None, feeds(2, [start], [2]))
