"""What older builders, PyTorch and hybrid families write, in small models of the same form."""

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler.compiler.analysis import analyze
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.verify.run import verify
from tests.helpers.generation import next_logprobs
from tests.helpers.text_models import assert_same, normal, parse, session

pytestmark = pytest.mark.any_target


def assert_matches(build, ort, graph, *calls):
    ours, theirs = gqa_compiler.load(build(graph)), session(ort, graph)
    for feeds in calls:
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))


def test_layer_normalization_in_an_opset_before_the_standards(build, ort):
    graph = "(float[r, 9] x) => (float[r, 9] y) { y = LayerNormalization(x, gain, gain) }"
    assert_matches(build, ort, parse(graph, opset=14, gain=normal(9)), {"x": normal(3, 9)})


def test_rotary_tables_that_an_if_picks(build, ort):
    graph = """(float[b, s, 16] x, int64[b, s] positions) => (float[b, s, 16] y) {
        size = Shape<start=1, end=2>(x)  long = Greater(size, three)
        cos, sin = If <
            then_branch = a () => (float[] p, float[] q) { p = Identity(c9)  q = Identity(s9) },
            else_branch = b () => (float[] u, float[] v) { u = Identity(c3)  v = Identity(s3) }
        > (long)
        y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)
    }"""
    tables = {f"{kind}{n}": normal(n, 4, seed=ord(kind)) for kind in "cs" for n in (3, 9)}
    calls = [{"x": normal(1, n, 16), "positions": np.arange(n)[None]} for n in (3, 7)]
    assert_matches(build, ort, parse(graph, three=[3], **tables), *calls)


def test_a_router_that_is_spelled_out(build, ort):
    graph = """(float[r, 7] x) => (float[r, 7] y) {
        best, at = TopK(x, three)  shares = Softmax(best)
        size = Shape(x)  zeros = ConstantOfShape(size)
        y = ScatterElements<axis=1>(zeros, at, shares)
    }"""
    assert_matches(build, ort, parse(graph, three=[3]), {"x": normal(50, 7).round()})


def test_non_zero_compiles_only_as_a_constant(build, ort):
    graph = """(float[r, 4] x) => (float[] y) {
        ones = ConstantOfShape<value = int64[1] {1}>(four)  flags = Mul(ones, pattern)
        at = NonZero(flags)  y = Gather<axis=1>(x, at)
    }"""
    assert_matches(build, ort, parse(graph, four=[4], pattern=[1, 0, 1, 1]), {"x": normal(2, 4)})
    (problem,) = analyze(parse("(float[4] x) => (int64[] y) { y = NonZero(x) }")).problems
    assert "must be a constant" in problem.reason


def test_convolutions_along_the_tokens(build, ort):
    graph = parse(
        """(float[b, 5, s] x, float[b, 5, 4] past) => (
            float[] y, float[] present, float[] fresh, float[] first, float[] plain
        ) {
            y, present = com.microsoft.CausalConvWithState<activation="silu", dilation=2>(
                x, w, bias, past
            )
            fresh, first = com.microsoft.CausalConvWithState(x, w)
            plain = Conv<group=5, pads=[4, 1], dilations=[2]>(x, w, bias)
        }""",
        w=normal(5, 1, 3),
        bias=normal(5),
    )
    calls = [{"x": normal(2, 5, n), "past": normal(2, 5, 4)} for n in (1, 9)]
    assert_matches(build, ort, graph, *calls)
    assert_same(
        GraphReference(graph).run(calls[0]).values(), session(ort, graph).run(None, calls[0])
    )
    dense = parse("(float[1, 2, 9] x) => (float[] y) { y = Conv(x, w) }", w=normal(2, 2, 3))
    assert "depthwise" in analyze(dense).problems[0].reason


@pytest.fixture(scope="module")
def hybrid(build):
    """A Llama whose embeddings go through a convolution first."""
    model = tiny_llama(layers=1)
    layer = parse(
        """(float[batch_size, 128, 2] "past_conv.1") => (float[] "present_conv.1") {
            turned = Transpose<perm=[0, 2, 1]>(embedded)
            mixed, "present_conv.1" = com.microsoft.CausalConvWithState(
                turned, taps, "", "past_conv.1"
            )
            result = Transpose<perm=[0, 2, 1]>(mixed)
        }""",
        taps=normal(128, 1, 3),
    )
    lookup = next(node for node in model.graph.node if node.name == "embedding")
    layer.graph.node[-1].output[0], lookup.output[0] = lookup.output[0], "embedded"
    model.graph.MergeFrom(layer.graph)
    return model, build(model)


def test_generation_carries_the_state_of_a_convolution(hybrid):
    model, tokens = gqa_compiler.load(hybrid[1]), np.arange(5, 25)
    chunked = gqa_compiler.TextGenerator(model, prefill_chunk=4)
    for count in (9, 10, 20, 13):  # the last goes back, which a state cannot
        whole = next_logprobs(gqa_compiler.TextGenerator(model), tokens[:count])
        assert_same([next_logprobs(chunked, tokens[:count])], [whole], 1e-4)


def test_verify_follows_the_state_of_a_convolution(hybrid):
    report = verify(hybrid[1], hybrid[0])
    assert report.passed
    assert len([check for check in report.checks if check.subject == "model"]) == 4
