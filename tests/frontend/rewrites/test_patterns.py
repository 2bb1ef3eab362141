"""Repeated heads, rotary, norms, projections and spelled-out attention, with their near misses."""

import numpy as np
import pytest

from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.frontend.loader.source import load_model
from tests.helpers.attention_graphs import (
    AHEAD,
    APPEND,
    GOALS,
    HEADS_OF_PROJECTIONS,
    HIDDEN,
    PROJECT,
    SIZE,
    Rewritten,
    assert_same,
    decoder,
    graph,
    heads,
    merged,
    rewrite_for_compiler,
)

pytestmark = pytest.mark.usefixtures("ort")
every_goal = pytest.mark.parametrize("goal", GOALS)

MASK = AHEAD + "causal = LessOrEqual(ahead, i0)  m = And(causal, token)"
ATTEND = APPEND + MASK + " y4 = Attention(q, all_k, all_v, m)" + merged("y", "y4")

# From `all_#` to `wide_#`, and how many key/value heads the fused node then has.
REPEATS = {
    "expand": ("u# = Unsqueeze(all_#, v2)  e# = Expand(u#, twice)  wide_# = Reshape(e#, four)", 2),
    "tile": ("u# = Unsqueeze(all_#, v2)  e# = Tile(u#, twice)  wide_# = Reshape(e#, four)", 2),
    "concat": (
        "u# = Unsqueeze(all_#, v2)  e# = Concat<axis=2>(u#, u#)  wide_# = Reshape(e#, four)", 2,
    ),
    "gather": ("wide_# = Gather<axis=1>(all_#, pairs)", 2),
    "alternating": ("wide_# = Concat<axis=1>(all_#, all_#)", 4),
    "swapped": ("wide_# = Gather<axis=1>(all_#, swapped)", 4),
}  # fmt: skip


def repeating(keys, values):
    repeat = f"{keys.replace('#', 'k')} {values.replace('#', 'v')}"
    attend = " y4 = Attention(q, wide_k, wide_v, m)" + merged("y", "y4")
    return decoder(
        f"{PROJECT} {HEADS_OF_PROJECTIONS} {APPEND} {MASK} {repeat} {attend}",
        twice=[1, 1, 2, 1, 1],
        four=[0, 4, -1, SIZE],
        pairs=[0, 0, 1, 1],
        swapped=[1, 1, 0, 0],
    )


@every_goal
@pytest.mark.parametrize("name", REPEATS)
def test_grouping(goal, name):
    repeat, kv_heads = REPEATS[name]
    result = assert_same(repeating(repeat, repeat), goal)
    assert result.attribute("kv_num_heads") == kv_heads
    assert ("growing cache" in result.report) == (kv_heads == 2)


@every_goal
def test_keys_and_values_must_be_grouped_alike(goal):
    result = assert_same(repeating(REPEATS["gather"][0], REPEATS["swapped"][0]), goal)
    assert result.attribute("kv_num_heads") == 4


def per_head(step, keys=None, **constants):
    """`step` leads from `#_in` to `#`, for queries and for keys."""
    split = heads("q_in", "q3") + heads("k_in", "k3") + heads("v", "v3")
    steps = f"{step.replace('#', 'q')} {(keys or step).replace('#', 'k')}"
    return decoder(f"{PROJECT} {split} {steps} {ATTEND}", **constants)


def spelled_rotary(halves="#_neg, #_lo", angles="#_a, #_a"):
    return f"""
        #_p = Cast<to=1>(positions)  #_p4 = Unsqueeze(#_p, v13)  #_a = Mul(#_p4, speeds)
        #_b = Neg(#_a)  #_both = Concat<axis=3>({angles})  #_c = Cos(#_both)  #_s = Sin(#_both)
        #_lo, #_hi = Split<axis=3, num_outputs=2>(#_in)  #_neg = Neg(#_hi)
        #_turned = Concat<axis=3>({halves})
        #_x = Mul(#_c, #_in)  #_y = Mul(#_turned, #_s)  # = Add(#_y, #_x)
    """


PLAIN_ROTARY = "# = RotaryEmbedding(#_in, cos, sin, positions)"
ROTARIES = {
    "standard": (PLAIN_ROTARY, None, True),
    "interleaved": ("# = RotaryEmbedding<interleaved=1>(#_in, cos, sin, positions)", None, True),
    "microsoft": ("# = com.microsoft.RotaryEmbedding(#_in, positions, cos, sin)", None, True),
    "offset": ("# = com.microsoft.RotaryEmbedding(#_in, v5, cos, sin)", None, True),
    "computed positions": (
        "#_p = Mul(positions, i2)  # = RotaryEmbedding(#_in, cos, sin, #_p)", None, True,
    ),
    "angles per token": (
        "#_c = Gather(cos, positions)  #_s = Gather(sin, positions)"
        "  # = RotaryEmbedding(#_in, #_c, #_s)", None, True,
    ),
    "partial": (
        "# = RotaryEmbedding<rotary_embedding_dim=8>(#_in, narrow, narrow, positions)", None, True,
    ),
    "partial by slices": (
        "#_lo, #_hi = Split<axis=3, num_outputs=2>(#_in)"
        "  #_r = RotaryEmbedding(#_lo, narrow, narrow, positions)  # = Concat<axis=3>(#_r, #_hi)",
        None, True,
    ),
    "last channels": (
        "#_lo, #_hi = Split<axis=3, num_outputs=2>(#_in)"
        "  #_r = RotaryEmbedding(#_hi, narrow, narrow, positions)  # = Concat<axis=3>(#_lo, #_r)",
        None, False,
    ),
    "spelled out": (spelled_rotary(), None, True),
    "wrong halves": (spelled_rotary(halves="#_lo, #_neg"), None, False),
    "halves with other angles": (spelled_rotary(angles="#_a, #_b"), None, False),
    "other key tables": (PLAIN_ROTARY, "# = RotaryEmbedding(#_in, sin, cos, positions)", False),
    "only queries": (PLAIN_ROTARY, "# = Identity(#_in)", False),
}  # fmt: skip


def rotating(name):
    narrow = np.random.default_rng(4).normal(size=(64, 4)).astype(np.float32)
    speeds = np.geomspace(1, 0.01, SIZE // 2, dtype=np.float32)
    return per_head(*ROTARIES[name][:2], narrow=narrow, speeds=speeds, v13=[1, 3])


@pytest.mark.parametrize("name", ROTARIES)
def test_rotary_for_the_compiler(name):
    result = assert_same(rotating(name), "compiler", paddings=["left"])
    assert result.attribute("do_rotary", 0) == ROTARIES[name][2]
    assert "RotaryEmbedding" not in result.operators


@pytest.mark.parametrize("name", ROTARIES)
def test_rotary_under_the_promise(name):
    result = assert_same(rotating(name), "right_padded", paddings=["right"], pads_too=False)
    assert result.attribute("do_rotary", 0) == (ROTARIES[name][2] and "partial" not in name)


SPELLED_NORM = """
    #_sq = Mul(#_in, #_in)  #_mean = ReduceMean(#_sq, {axes})  #_sum = Add(#_mean, one)
    #_root = Sqrt(#_sum)  #_unit = Div(#_in, #_root)  # = Mul(gain_#, #_unit)
"""
NORMS = {
    "one node": ("# = RMSNormalization<epsilon=0.5>(#_in, gain_#)", True),
    "before rotary": (
        "#_n = RMSNormalization(#_in, gain_#)  # = RotaryEmbedding(#_n, cos, sin, positions)", True,
    ),
    "after rotary": (
        "#_r = RotaryEmbedding(#_in, cos, sin, positions)  # = RMSNormalization(#_r, gain_#)", True,
    ),
    "spelled out": (SPELLED_NORM.format(axes="last"), True),
    "over the rows": (SPELLED_NORM.format(axes="v2"), False),
    "channels reordered": (
        "#_n = RMSNormalization(#_in, gain_#)  #_lo, #_hi = Split<axis=3, num_outputs=2>(#_n)"
        "  # = Concat<axis=3>(#_hi, #_lo)", False,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", NORMS)
def test_norms(name):
    model = per_head(NORMS[name][0])
    assert (len(assert_same(model, "compiler").nodes[0].inputs) == 16) == NORMS[name][1]
    assert "norm folded" not in assert_same(model, "runtime").report


@every_goal
def test_projections_of_different_widths_and_biases(goal):
    project = "q3 = MatMul(x, wq)  k0 = MatMul(x, wk)  k3 = Add(bk, k0)  v3 = MatMul(x, wv)"
    result = assert_same(decoder(project + HEADS_OF_PROJECTIONS + ATTEND), goal)
    assert result.operators.count("MatMul") == 1 and "Split" not in result.operators


@every_goal
def test_projections_of_different_inputs(goal):
    project = "q3 = MatMul(x, wq)  z = Neg(x)  k3 = MatMul(z, wk)  v3 = MatMul(z, wv)"
    result = assert_same(decoder(project + HEADS_OF_PROJECTIONS + ATTEND), goal)
    assert "not packed: they have different inputs" in result.report


@every_goal
@pytest.mark.parametrize(("order", "is_packed"), [("q3, k3, v3", True), ("q3, v3, k3", False)])
def test_a_split_projection(goal, order, is_packed):
    weight = np.random.default_rng(5).normal(0, 0.4, (HIDDEN, 8 * SIZE)).astype(np.float32)
    project = f"all = MatMul(x, w)  {order} = Split<axis=2>(all, widths)"
    model = decoder(project + HEADS_OF_PROJECTIONS + ATTEND, w=weight, widths=[64, 32, 32])
    assert (assert_same(model, goal).nodes[0].inputs[1] is None) == is_packed


ADD_MASK = "bias = Where(m, zero, lowest)"
# From the product `raw` to the Softmax's input `z`.
SCORES = {
    "scale and mask": (f"s = Div(raw, three)  {ADD_MASK}  z = Add(bias, s)", True),
    "masked fill": ("s = Mul(three, raw)  hide = Not(m)  z = Where(hide, never, s)", True),
    "soft cap": (
        f"s = Div(raw, three)  t = Tanh(s)  c = Mul(t, three)  {ADD_MASK}  z = Add(c, bias)", True,
    ),
    "cap after the mask": (f"{ADD_MASK}  s = Add(raw, bias)  z = Tanh(s)", False),
    "filled with zero": ("z = Where(m, raw, zero)", False),
}  # fmt: skip


@every_goal
@pytest.mark.parametrize("name", SCORES)
def test_spelled_out_attention(goal, name):
    body = f"""{PROJECT} {HEADS_OF_PROJECTIONS} {APPEND} {MASK}
        wide_k = Gather<axis=1>(all_k, pairs)  wide_v = Gather<axis=1>(all_v, pairs)
        columns = Transpose<perm=[0, 1, 3, 2]>(wide_k)  raw = MatMul(q, columns)  {SCORES[name][0]}
        w = Softmax<axis=-1>(z)  y4 = MatMul(w, wide_v)  {merged("y", "y4")}"""
    model = decoder(body, opset=13, pairs=[0, 0, 1, 1], three=np.float32(3))
    result = assert_same(model, goal, paddings=["right"])
    assert ("Softmax" not in result.operators) == SCORES[name][1]
    assert ("4 heads over 2, causal" if SCORES[name][1] else "not fused: ") in result.report


def cross(attributes="", inputs="", extra="", value_width=64):
    return graph(
        f"(float[B, S, 64] q, float[B, T, 64] k, float[B, T, {value_width}] v {extra})"
        f" => (float[B, S, {value_width}] y)",
        f"y = com.microsoft.MultiHeadAttention<num_heads=4 {attributes}>(q, k, v {inputs})",
    )


@every_goal
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_cross_attention_with_more_or_fewer_keys(goal, unidirectional):
    model = cross(f", unidirectional={unidirectional}")
    assert len(assert_same(model, goal, steps=[(2, 3, 4), (2, 5, -3), (2, 1, 4)]).nodes) == 1


@every_goal
@pytest.mark.parametrize("shape", ["B", "B, T", "B, S, T"])
def test_each_form_of_key_padding_mask(goal, shape):
    def hidden(feeds):
        return {"pads": np.random.default_rng(6).integers(0, 3, feeds["pads"].shape, np.int32)}

    model = cross(", mask_filter_value=-2.0", ', "", pads', f", int32[{shape}] pads")
    assert len(assert_same(model, goal, change=hidden).nodes) == 1


@every_goal
def test_values_of_another_head_size(goal):
    result = assert_same(cross(value_width=32), goal)
    assert "not fused: the values have a head size of their own" in result.report
    assert ("MultiHeadAttention" in result.operators) == (goal == "runtime")


def test_packed_multi_head_inputs():
    packed = graph(
        "(float[B, S, 4, 3, 16] x) => (float[B, S, 64] y)",
        "y = com.microsoft.MultiHeadAttention<num_heads=4>(x)",
    )
    x = np.random.default_rng(7).normal(size=(2, 5, 4, 3, 16)).astype(np.float32)
    apart = {name: x[:, :, :, k].reshape(2, 5, 64) for k, name in enumerate("qkv")}
    expected = Rewritten(cross(), "runtime").run(apart)[0]
    np.testing.assert_allclose(Rewritten(packed, "runtime").run({"x": x})[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (cross(", novelty=1"), "the attribute 'novelty' is not supported"),
        (cross(inputs=', "", "", "", k, v, i1, i1'), "cache_indirection"),
        (cross(value_width=30), "not a constant multiple of 4 heads"),
    ],
)
def test_what_cannot_be_read_is_left_with_a_reason(model, reason):
    loaded = load_model(model).model
    assert any("left alone" in line and reason in line for line in rewrite_for_compiler(loaded))
    assert [node.op_type for node in loaded.graph] == ["MultiHeadAttention"]


def test_a_builder_model_is_untouched():
    loaded = load_model(tiny_llama()).model
    before = str(loaded)
    assert rewrite_for_compiler(loaded) == []
    assert str(loaded) == before
