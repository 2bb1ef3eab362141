"""The rarer forms of quantized weights: CUDA's layouts, other routers, g_idx and bitsandbytes'."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.compiler.analysis import analyze
from gqa_compiler.ir.block_layout import pack_codes, unpack_codes
from gqa_compiler.peer.source_model import read_source
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.verify.graph import GraphVerifier
from tests.helpers.expert_models import (
    INNER,
    experts_model,
    quantized_experts_model,
)
from tests.helpers.product_models import quantized
from tests.helpers.text_models import assert_same, normal, parse, session

pytestmark = pytest.mark.any_target


def for_cuda(packed, bits, tiled=True):
    """Moves each code to its place in CUTLASS's layout for mixed products."""
    codes = unpack_codes(packed.reshape(len(packed), -1), bits)
    (column, step), depth, half = np.indices(codes.shape), codes.shape[1], 16 // bits
    run, inside = np.divmod(step, 8 * half)
    step = run * 8 * half + inside % 8 // 2 * 2 * half + inside % 2 * half + inside // 8
    place = column * depth + step
    if tiled:
        place = column // half * half * depth + (step // 64 * half + column % half) * 64 + step % 64
    moved = np.empty(codes.size, np.uint8)
    moved[place] = codes
    return pack_codes(moved, bits).reshape(packed.shape)


def product(settings, depth, *parts):
    names = [f"w{i}" if part is not None else '""' for i, part in enumerate(parts)]
    node = f"y = com.microsoft.{settings} (x, {', '.join(names)})"
    constants = {name: part for name, part in zip(names, parts, strict=True) if part is not None}
    return parse(f"(float[r, {depth}] x) => (float[r, n] y) {{ {node} }}", **constants)


def run(build, graph, feeds):
    return gqa_compiler.load(build(graph)).run(None, feeds)


@pytest.mark.parametrize(("bits", "layout"), [(4, 1), (8, 1), (4, 2)])
def test_a_product_that_is_prepacked_for_cuda(build, ort, bits, layout):
    codes, scales = quantized(192, 24, bits, 64, None, "float32")
    node, feeds = f"MatMulNBits <K=192, N=24, bits={bits}, block_size=64", {"x": normal(3, 192)}
    expected = session(ort, product(node + ">", 192, codes, scales)).run(None, feeds)
    moved = for_cuda(codes, bits, tiled=layout == 1)
    graph = product(f"{node}, weight_prepacked={layout}>", 192, moved, scales)
    assert_same(run(build, graph, feeds), expected)
    assert_same(GraphReference(graph).run(feeds).values(), expected)


def prepacked(graph, transposed=False):
    for tensor in graph.graph.initializer:
        if tensor.name.startswith("w"):
            moved = np.stack([for_cuda(matrix, 4) for matrix in numpy_helper.to_array(tensor)])
            shape = (3, -1, moved.shape[1] // 2) if transposed else moved.shape
            tensor.CopyFrom(numpy_helper.from_array(moved.reshape(shape), tensor.name))
    return graph


def saved(graph, folder, providers=None, inner="."):
    (folder / inner).mkdir(exist_ok=True)
    onnx.save(graph, folder / inner / "model.onnx")
    if providers is not None:
        options = {"provider_options": [{name: {}} for name in providers]}
        config = {"model": {"decoder": {"session_options": options}}}
        (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("sign", ["shape", "attribute", "provider", "provider above"])
def test_experts_that_are_prepacked_for_cuda(build, ort, tmp_path, sign):
    graph = quantized_experts_model(4, 32, False, inner=128)
    feeds = {"x": normal(5, 64), "logits": normal(5, 3)}
    expected = session(ort, graph).run(None, feeds)
    prepacked(graph, transposed=sign == "shape")
    if sign == "attribute":
        with_settings(graph, weights_prepacked=1)
    providers = ["cuda"] if "provider" in sign else None
    saved(graph, tmp_path, providers, "onnx" if sign == "provider above" else ".")
    assert_same(run(build, tmp_path, feeds), expected, 1e-4)
    assert_same(GraphReference(read_source(tmp_path)).run(feeds).values(), expected, 1e-4)


@pytest.mark.parametrize(
    "dtype, transposed, providers, known",
    [
        ("float16", False, None, False),
        ("float16", False, [], False),
        ("float16", True, ["webgpu"], False),
        ("float16", False, ["webgpu"], True),
        ("float32", False, None, True),  # CUDA has no kernel for it
    ],
)
def test_a_layout_is_known_or_refused(tmp_path, dtype, transposed, providers, known):
    graph = quantized_experts_model(4, 32, False, dtype, inner=128)
    saved(prepacked(graph, transposed), tmp_path, providers)
    problems = analyze(tmp_path).problems
    if known:
        assert not problems
        assert read_source(tmp_path).graph[0].attributes.get_int("weights_prepacked") == 0
    else:
        assert "set the node's weights_prepacked" in problems[0].reason
        with pytest.raises(GqaError, match="weights_prepacked"):
            read_source(tmp_path)


@pytest.mark.parametrize("quantize", [False, True])
def test_swiglu_from_before_swiglu_fusion_is_interleaved(build, ort, quantize):
    if quantize:
        graph = quantized_experts_model(4, 32, False)
    else:
        graph, _ = experts_model('k=2, activation_type="swiglu", swiglu_fusion=1', 3, 2 * INNER)
    width = graph.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    feeds = {"x": normal(5, width), "logits": normal(5, 3)}
    expected = session(ort, graph).run(None, feeds)
    attributes = graph.graph.node[0].attribute
    attributes.remove(next(a for a in attributes if a.name == "swiglu_fusion"))
    assert_same(run(build, graph, feeds), expected, 1e-4)
    assert_same(GraphReference(graph).run(feeds).values(), expected, 1e-4)


def test_shares_that_are_not_normalized_add_up_to_less(build, ort):
    graph = quantized_experts_model(4, 32, False, count=5)
    feeds = {"x": normal(9, 64), "logits": normal(9, 5)}
    (normalized,) = session(ort, graph).run(None, feeds)
    weights = np.sort(np.exp(feeds["logits"]))
    kept = weights[:, -2:].sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    with_settings(graph, normalize_routing_weights=0)
    assert_same(run(build, graph, feeds), [normalized * kept], 1e-4)


@pytest.mark.parametrize("name, value", [("normalize_routing_weights", 0), ("use_sparse_mixer", 1)])
def test_verify_names_what_onnx_runtime_ignores(build, name, value):
    graph = with_settings(quantized_experts_model(4, 32, False, count=5), **{name: value})
    verifier = GraphVerifier(gqa_compiler.load(build(graph)), graph, 1)
    assert {check.passed for check in verifier.checks(print)} == {True}
    assert f"does not follow {name}={value}" in verifier.notes[-1]


def test_the_reference_imports_only_descriptions_and_the_compiler_no_generation():
    def imported(module):
        program = f"import sys, gqa_compiler.{module}; print(*sys.modules)"
        names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
        return {name.split(".")[1] for name in names if name.startswith("gqa_compiler.")}

    assert imported("reference.graph") == {"attention", "reference", "support"}
    assert "generation" not in imported("compiler.compile")


def test_prepacked_weights_that_fill_no_tile_are_refused():
    (problem,) = analyze(
        quantized_experts_model(4, 32, False, extra=", weights_prepacked=1")
    ).problems
    assert "a multiple of 64 elements" in problem.reason


def with_settings(graph, **settings):
    node = graph.graph.node[0]
    kept = [attribute for attribute in node.attribute if attribute.name not in settings]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in settings.items())])
    return graph


@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights_match_onnx_runtime(build, ort, normalize):
    graph = quantized_experts_model(4, 32, False, count=5)
    with_settings(graph, normalize_routing_weights=normalize)
    graph.graph.node[0].input.extend([""] * 6 + ["shares"])
    graph.graph.input.append(helper.make_tensor_value_info("shares", 1, ["r", 5]))
    feeds = {"x": normal(9, 64), "logits": normal(9, 5), "shares": abs(normal(9, 5, seed=1))}
    feeds["shares"][0] = 0
    expected = session(ort, graph).run(None, feeds)
    assert_same(run(build, graph, feeds), expected, 1e-4)
    assert_same(GraphReference(graph).run(feeds).values(), expected, 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_sparse_mixer": 1, "activation_type": "geglu", "swiglu_fusion": 2},
        {"swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
    ],
    ids=["sparse mixer", "late limit"],
)
def test_experts_that_only_run_on_cuda_match_their_reference(build, settings):
    graph = with_settings(quantized_experts_model(4, 32, False, count=8), **settings)
    close = 1 + normal(40, 8).round(1) / 50  # many lie within 2% of the best, and some tie
    feeds = {"x": normal(80, 64), "logits": np.concatenate([close * 1.001, -close])}
    assert_same(run(build, graph, feeds), GraphReference(graph).run(feeds).values())


@pytest.mark.parametrize("zero_points", [None, "packed"])
def test_g_idx_assigns_steps_to_blocks(build, ort, zero_points):
    groups = np.random.default_rng(0).permutation(96).astype(np.int32) // 32
    node = "MatMulNBits <K=96, N=7, block_size=32>"
    parts = [*quantized(96, 7, 4, 32, zero_points, "float32"), None][:3]
    graph, feeds = product(node, 96, *parts, groups), {"x": normal(3, 96)}
    expected = GraphReference(graph).run(feeds).values()
    assert_same(run(build, graph, feeds), expected)
    if not zero_points:  # with them, even a g_idx that is in order changes ONNX Runtime's result
        assert_same(expected, session(ort, graph).run(None, feeds))
    (problem,) = analyze(product(node, 96, *parts, groups // 2)).problems
    assert "g_idx" in problem.reason


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights_match_onnx_runtime(build, ort, kind):
    codes = np.random.default_rng(0).integers(0, 256, 158, np.uint8)
    node = f"MatMulBnb4 <K=35, N=9, block_size=16, quant_type={kind}>"
    graph, feeds = product(node, 35, codes, normal(20)), {"x": normal(3, 35)}
    assert_same(run(build, graph, feeds), session(ort, graph).run(None, feeds))
