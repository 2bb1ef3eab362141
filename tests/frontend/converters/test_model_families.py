"""What families other than Llama need: experts, long RoPE and graph-capture lengths."""

import numpy as np
import onnx
import pytest
from onnx import helper

import gqa_compiler
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.reference.expert_ops import mixture_of_experts
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.verify.run import verify
from tests.helpers.expert_models import INNER, WIDTH, experts_model, quantized_experts_model
from tests.helpers.text_models import assert_same, llama_feeds, normal, parse, session

pytestmark = pytest.mark.any_target


@pytest.mark.parametrize(
    ("settings", "inner_rows"),
    [
        (
            'k=2, activation_type="swiglu", swiglu_fusion=1, swiglu_limit=1.5, activation_beta=1.0',
            2 * INNER,
        ),
        ('k=3, activation_type="gelu", normalize_routing_weights=1', INNER),
        ('activation_type="silu"', INNER),
    ],
)
def test_experts_match_onnx_runtime(build, ort, settings, inner_rows):
    graph, _ = experts_model(settings, 5, inner_rows)
    model, peer = gqa_compiler.load(build(graph)), session(ort, graph)
    for rows in [1, 3, 900]:
        feeds = {"x": normal(rows, WIDTH), "logits": normal(rows, 5)}
        feeds["logits"][1::2] = feeds["logits"][1::2].round()  # ties, as 16-bit routers have
        assert_same(model.run(None, feeds), peer.run(None, feeds), 1e-4)


def test_many_half_precision_experts(build):
    graph, arrays = experts_model(
        'k=4, activation_type="swiglu", swiglu_fusion=1', 96, 2 * INNER, "float16"
    )
    feeds = {"x": normal(200, WIDTH, dtype="float16"), "logits": normal(200, 96, dtype="float16")}
    expected = mixture_of_experts(
        *feeds.values(), *arrays.values(), k=4, activation_type="swiglu", swiglu_fusion=1
    )
    assert_same(gqa_compiler.load(build(graph)).run(None, feeds), [expected], 2**-9)


@pytest.mark.parametrize(
    ("bits", "block", "zero_points", "dtype"),
    [(4, 32, False, "float32"), (8, 0, True, "float32"), (2, 16, True, "float16")],
)
def test_quantized_experts_match_their_reference(build, bits, block, zero_points, dtype):
    graph = quantized_experts_model(bits, block, zero_points, dtype)
    model = gqa_compiler.load(build(graph))
    for rows in [1, 70]:
        feeds = {"x": normal(rows, 64, dtype=dtype), "logits": normal(rows, 3, dtype=dtype)}
        expected = GraphReference(graph).run(feeds).values()
        assert_same(model.run(None, feeds), expected, 1e-5 if dtype == "float32" else 2**-9)


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 0), (8, 0), (2, 16)])
@pytest.mark.parametrize("zero_points", [False, True])
def test_the_reference_of_quantized_experts_is_onnx_runtimes(ort, bits, block, zero_points):
    graph = quantized_experts_model(bits, block, zero_points)
    feeds = {"x": normal(9, 64), "logits": normal(9, 3)}
    assert_same(
        GraphReference(graph).run(feeds).values(), session(ort, graph).run(None, feeds), 1e-4
    )


def test_a_length_picks_between_constant_tables(build, ort):
    graph = parse(
        """(float[n] x) => (float[rows, 2] y) {
            size = Shape(x)
            long = Greater(size, three)
            y = If <
                then_branch = a () => (float[1, 2] p) {
                    p = Constant <value = float[1, 2] {1, 2}> ()
                },
                else_branch = b () => (float[2, 2] q) { q = Identity(table) }
            > (long)
        }""",
        three=[3],
        table=normal(2, 2),
    )
    model, peer = gqa_compiler.load(build(graph)), session(ort, graph)
    for size in [3, 4, 1]:
        assert_same(model.run(None, {"x": normal(size)}), peer.run(None, {"x": normal(size)}), 0)


def test_a_branch_that_computes_is_refused(build):
    graph = """(float[2] x) => (float[2] y) {
        y = If <
            then_branch = a () => (float[2] p) { p = Relu(x) },
            else_branch = b () => (float[2] q) { q = Neg(x) }
        > (yes)
    }"""
    with pytest.raises(gqa_compiler.UnsupportedModelError, match="only give constants"):
        build(parse(graph, yes=True))


def test_a_total_that_is_the_largest_sum_of_the_mask(build, ort):
    graph = onnx.ModelProto()
    graph.CopyFrom(tiny_llama(layers=1))
    nodes = list(graph.graph.node)
    sums = next(node for node in nodes if node.op_type == "ReduceSum").output[0]
    next(node for node in nodes if node.op_type == "GroupQueryAttention").input[6] = "total"
    graph.graph.node.append(helper.make_node("ReduceMax", [sums], ["longest"], keepdims=0))
    graph.graph.node.append(
        helper.make_node("Cast", ["longest"], ["total"], to=onnx.TensorProto.INT32)
    )
    model, peer = gqa_compiler.load(build(graph)), session(ort, graph)
    feeds = llama_feeds(model, [[5, 6, 7]], capacity=8, mask=[[1, 1, 1, 0, 0, 0, 0, 0]])
    for mask in [[1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0, 0, 0]]:
        expected = peer.run(None, feeds)
        assert_same(model.run(None, feeds, inplace=True), expected, 1e-4)
        feeds |= {"input_ids": np.array([[9]]), "attention_mask": np.array([mask])}


@pytest.mark.parametrize(
    "name",
    [
        "gemma2-fp32-cpu",
        "gptoss-fp32-cpu",
        "llama-bf16-cuda",
        "llama-fp32-cpu-kvint8",
        "llama-int4-cpu",
        "llama-int4-webgpu",
        "llama-int8-cpu",
        "old-llama-int4-webgpu",
        "phi3-fp32-cpu",
        "qwen2-fp32-cpu",
    ],
)
def test_exported_model_matches_its_reference(build, exports, name):
    report = verify(build(exports / name), exports / name)
    assert report.passed, report
