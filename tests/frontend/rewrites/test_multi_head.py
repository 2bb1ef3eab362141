"""Each case that ONNX Runtime's own MultiHeadAttention rewrite gets wrong or cannot handle."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from gqa_compiler import GqaError, UnsupportedModelError, load
from tests.helpers.attention_graphs import (
    GOALS,
    HEADS,
    HIDDEN,
    SIZE,
    STEPS,
    Rewritten,
    assert_close,
    assert_same,
    feeds_for,
    graph,
    multi_head,
    session,
)

pytestmark = pytest.mark.usefixtures("ort")
every_goal = pytest.mark.parametrize("goal", [*GOALS, "right_padded"])
exact_goals = pytest.mark.parametrize("goal", GOALS)


def fused(model, goal, **options):
    result = assert_same(model, goal, **options)
    assert len(result.nodes) == 1 and "MultiHeadAttention" not in result.operators, result.report
    return result


@every_goal
def test_bidirectional_attention_stays_bidirectional(goal):
    assert "causal" not in fused(multi_head("unidirectional=0"), goal).report


@every_goal
def test_a_custom_scale_is_kept(goal):
    assert fused(multi_head("unidirectional=1, scale=0.75"), goal).attribute("scale") == 0.75


@every_goal
def test_the_projection_bias_input_is_kept(goal):
    fused(multi_head(bias="b_all"), goal)


def test_the_projection_bias_input_is_packed():
    result = fused(multi_head(bias="b_all", rotary=False), "runtime")
    assert result.operators.count("MatMul") == 1 and result.nodes[0].inputs[1] is None


@every_goal
@pytest.mark.parametrize("shape", ["B, 4, S, T", "1, 1, S, T"])
def test_attention_bias_is_kept(goal, shape):
    fused(multi_head(scores="extra", extra=f", float[{shape}] extra"), goal)


@exact_goals
def test_custom_positions_are_kept(goal):
    def shuffled(feeds):
        return {"positions": np.random.default_rng(2).integers(0, 64, feeds["positions"].shape)}

    result = fused(multi_head(), goal, change=shuffled)
    assert ("RotaryEmbedding" in result.operators) == (goal == "runtime")


@every_goal
@pytest.mark.parametrize("adds", ["q", "kv", "qkv"])
def test_a_bias_on_only_some_projections_is_packed(goal, adds):
    result = fused(multi_head(adds=adds), goal)
    assert result.operators.count("MatMul") == 1


@exact_goals
def test_left_padding_is_kept(goal):
    # A pad's own scores are all near -10000, where float32 resolves only 0.001.
    fused(multi_head(), goal, paddings=["left", "right"], pads_too=False)


def after_a_right_padded_prompt(model, goal):
    """The outputs of the next step: the original's, then the rewritten model's."""
    original, rewritten = session(model), Rewritten(model, goal)
    prompt, step = feeds_for(model, 2, 5, 0, "right"), feeds_for(model, 2, 1, 5, seed=3)
    step["mask"][:, :5] = prompt["mask"]
    step["positions"] = prompt["mask"].sum(1, keepdims=True)

    def second_call(run):
        _, past_k, past_v = run(prompt)[:3]
        return run(step | {"past_k": past_k, "past_v": past_v})

    return second_call(lambda f: original.run(None, f)), second_call(rewritten.run)


@every_goal
def test_a_step_after_a_right_padded_prompt(goal):
    expected, actual = after_a_right_padded_prompt(multi_head(), goal)
    # Only the promise lets the new token overwrite a pad in the cache.
    for ours, theirs in list(zip(actual, expected, strict=True))[
        : 1 if goal == "right_padded" else 3
    ]:
        assert_close(ours, theirs)


@every_goal
def test_attention_without_rotary(goal):
    assert fused(multi_head(rotary=False), goal).attribute("do_rotary") is None


@every_goal
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_without_a_past(goal, unidirectional):
    model = graph(
        f"(float[B, S, {HIDDEN}] x) => (float[B, S, {HEADS * SIZE}] y)",
        f"""
        q = MatMul(x, wq)  k = MatMul(x, wk_full)  v = MatMul(x, wv_full)
        y = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional={unidirectional}>(q, k, v)
        """,
    )
    assert fused(model, goal).attribute("causal", 1) == unidirectional


@every_goal
def test_weights_that_are_not_square_are_packed(goal):
    result = fused(multi_head(), goal)
    packed = [list(weight.dims) for weight in result.model.graph.initializer]
    assert [HIDDEN, 3 * HEADS * SIZE] in packed and [HIDDEN, HEADS * SIZE] not in packed


@every_goal
def test_a_batch_of_chunks_after_a_past(goal):
    fused(multi_head(), goal, steps=[(3, 4, 5), (2, 9, 2)], paddings=["right"], pads_too=False)


def test_the_promise_folds_in_the_mask_and_the_rotation():
    result = fused(multi_head(), "right_padded", steps=STEPS, paddings=["right"], pads_too=False)
    assert "RotaryEmbedding" not in result.operators
    assert result.nodes[0].inputs[9:11] == (None, None)
    outputs = result.run(feeds_for(result.model, 2, 7, 0, "right"))
    assert np.isfinite(outputs[0]).all()


def test_the_promise_keeps_positions_where_a_bias_hides_the_pads():
    model = multi_head(scores="extra", extra=", float[1, 1, S, T] extra")
    expected, actual = after_a_right_padded_prompt(model, "right_padded")
    assert_close(actual[0], expected[0])


def test_the_promise_keeps_the_pads_in_a_cache_that_another_layer_reads():
    model = multi_head()
    inputs = ["y", "all_k", "all_v", "", "flags"]
    model.graph.node.append(
        helper.make_node("MultiHeadAttention", inputs, ["z"], domain="com.microsoft", num_heads=4)
    )
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, None))
    expected, actual = after_a_right_padded_prompt(model, "right_padded")
    assert_close(actual[3], expected[3])


def test_the_promise_allows_an_entry_that_is_all_pads():
    def emptied(feeds):
        return {"mask": feeds["mask"] * np.array([[0], [1]])}

    fused(multi_head(), "right_padded", steps=STEPS[:2], pads_too=False, change=emptied)


def test_compile_says_why_a_node_was_not_rewritten(build):
    with pytest.raises(UnsupportedModelError, match="the attribute 'novelty' is not supported"):
        build(multi_head("novelty=1"))


def test_past_sequence_length_counts_the_rows_of_a_fixed_cache(build):
    model = graph(
        """(float[B, S, 64] x, float[B, 4, P, 16] past_k, float[B, 4, P, 16] past_v, int32[1] n)
        => (float[B, S, 64] y, float[B, 4, P, 16] all_k, float[B, 4, P, 16] all_v)""",
        """y, all_k, all_v = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(
            x, x, x, "", "", "", past_k, past_v, n)""",
    )
    compiled, original = load(build(model)), session(model)
    for rows, filled in [(3, 0), (1, 4), (3, 5)]:
        feeds = feeds_for(model, 2, rows, 8) | {"n": np.array([filled], np.int32)}
        (y, *caches), (expected, *others) = compiled.run(None, feeds), original.run(None, feeds)
        assert_close(y, expected)
        for ours, theirs, past in zip(caches, others, ("past_k", "past_v"), strict=True):
            assert_close(ours[:, :, : filled + rows], theirs[:, :, : filled + rows])
            assert_close(ours[:, :, filled + rows :], feeds[past][:, :, filled + rows :])
    for filled in (-5, 6):
        with pytest.raises(GqaError):
            compiled.run(None, feeds | {"n": np.array([filled], np.int32)})
