"""A call that breaks what a rewrite relied on fails with the reason, compiled or fused."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import gqa_compiler
from gqa_compiler import GqaError
from tests.helpers.attention_graphs import (
    AHEAD,
    APPEND,
    HEADS_OF_PROJECTIONS,
    PROJECT,
    Rewritten,
    assert_close,
    decoder,
    feeds_for,
    graph,
    merged,
    session,
)

pytestmark = [pytest.mark.any_target, pytest.mark.usefixtures("ort")]
ROTATE = "com.microsoft.RotaryEmbedding({}, positions, cos, sin)"


def padded(mask="m = And(causal, token)", project=PROJECT):
    attend = " y4 = Attention(q, all_k, all_v, m)" + merged("y", "y4")
    masks = AHEAD + "causal = LessOrEqual(ahead, i0) " + mask
    return decoder(project + HEADS_OF_PROJECTIONS + APPEND + masks + attend)


def fails(run, feeds, reason):
    with pytest.raises(Exception, match=reason):
        run(feeds)


def test_spare_rows_need_a_run_in_place(build):
    model = padded()
    compiled, feeds = gqa_compiler.load(build(model)), feeds_for(model, 2, 1, 6)
    for width in (1, 6):
        with pytest.raises(GqaError, match=f"covers {width - 1} past tokens, but the past has 6"):
            compiled.run(None, feeds | {"mask": feeds["mask"][:, :width]})
    with pytest.raises(GqaError, match=r"the mask has 8 columns, but there are 7|needs 7 cached"):
        compiled.run(None, feeds | {"mask": np.ones((2, 8), np.int64)})
    expected = session(model).run(None, feeds)[0]
    assert_close(compiled.run(None, feeds)[0], expected)
    feeds |= {n: np.pad(feeds[n], [(0, 0), (0, 0), (0, 3), (0, 0)]) for n in ("past_k", "past_v")}
    assert_close(compiled.run(None, feeds, inplace=True)[0], expected)


def test_a_fused_model_checks_the_mask_and_the_names():
    model = padded()
    fused, feeds = Rewritten(model, "runtime"), feeds_for(model, 2, 1, 6)
    fails(fused.run, feeds | {"mask": feeds["mask"][:, :1]}, "past and new tokens")
    fails(fused.run, feeds | {"mask": feeds["mask"][:1]}, "axes of one name")


def test_a_fused_model_still_compiles(build):
    model = padded()
    compiled = gqa_compiler.load(build(Rewritten(model, "runtime").model))
    feeds = feeds_for(model, 2, 3, 4, "left")
    assert_close(compiled.run(None, feeds)[0], session(model).run(None, feeds)[0])


def test_the_promise_is_checked():
    rotated = f"""q0 = MatMul(x, wq)  k0 = MatMul(x, wk)  v3 = MatMul(x, wv)
        q3 = {ROTATE.format("q0")}  k3 = {ROTATE.format("k0")}"""
    model = padded(project=rotated)
    fused, feeds = Rewritten(model, "right_padded"), feeds_for(model, 2, 5, 0, "right")
    assert "RotaryEmbedding" not in fused.operators
    fused.run(feeds)
    fails(fused.run, feeds_for(model, 2, 5, 0, "left"), "must be on the right|must count")
    fails(fused.run, feeds | {"mask": feeds["mask"] * [2, 1, 1, 0, 0]}, "only 0 and 1|must count")
    fails(fused.run, feeds | {"positions": feeds["positions"] + 3}, "must count the tokens")


def test_a_dropped_node_leaves_its_check(build):
    """The mask is one of `rows` by `keys`, and causal only if both are the number of tokens."""
    model = graph(
        "(float[1, 2, S, 16] q, float[R] rows) => (float[] y)",
        """S1 = Shape<start=2, end=3>(q)  R1 = Shape(rows)  S = Squeeze(S1)
        keys = Range(i0, S, i1)  queries = Unsqueeze(keys, v1)  m2 = LessOrEqual(keys, queries)
        area = Concat<axis=0>(S1, R1)  m = Expand(m2, area)  y = Attention(q, q, q, m)""",
        opset=23,
    )
    fused, compiled = Rewritten(model, "runtime"), gqa_compiler.load(build(model))
    assert "causal" in fused.report
    feeds = feeds_for(model, 1, 4, 0) | {"rows": np.zeros(4, np.float32)}
    for run in (fused.run, lambda given: compiled.run(None, given)):
        assert_close(run(feeds)[0], session(model).run(None, feeds)[0])
        fails(run, feeds | {"rows": np.zeros(3, np.float32)}, "do not broadcast|the mask has")


@pytest.mark.parametrize("name", ["-1", "None"])
def test_placeholders_are_no_names(name):
    model = graph(
        "(float[1, 2, S, 16] q, float[1, 2, T, 16] k) => (float[] y)", "y = Attention(q, k, k)"
    )
    feeds = feeds_for(model, 1, 2, 3)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[2].dim_param = name
    assert "its keys as a past" in Rewritten(model, "compiler").report
    assert_close(Rewritten(model, "runtime").run(feeds)[0], session(model).run(None, feeds)[0])


def test_rows_that_see_no_key_are_kept_unless_they_are_pads():
    model = padded("before = Less(ahead, i0)  m = Where(before, zero, lowest)")
    rewritten, feeds = Rewritten(model, "compiler"), feeds_for(model, 2, 5, 0)
    assert_close(rewritten.run(feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0])
