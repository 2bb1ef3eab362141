"""Weights that are quantized with the standard's operators, and masks that need ScatterND."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import gqa_compiler
from gqa_compiler.compiler.compile import analyze
from tests.helpers.text_models import assert_same, normal, parse, session

DEPTH, WIDTH = 300, 37
KEPT = "its weights stay quantized"


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def dequantized(dtype, settings, scales, *, turned=False, zeros=True):
    product = "t = Transpose(w) y = MatMul(x, t)" if turned else "y = MatMul(x, w)"
    graph = f"""(float[r, {DEPTH}] x) => (float[r, {WIDTH}] y) {{
        w = DequantizeLinear<{settings}>(codes, scales {", zeros" * zeros})  {product}
    }}"""
    constants = {
        "codes": codes(dtype, *((WIDTH, DEPTH) if turned else (DEPTH, WIDTH))),
        "scales": np.asarray(normal(*scales) / 64, np.float32),
    }
    return parse(graph, **constants | ({"zeros": codes(dtype, *scales)} if zeros else {}))


FORMS = {
    "int4": (dequantized(ml_dtypes.int4, "axis=0, block_size=32", (10, WIDTH), zeros=False), KEPT),
    "uint4, transposed": (
        dequantized(ml_dtypes.uint4, "axis=-1, block_size=64", (WIDTH, 5), turned=True),
        KEPT,
    ),
    "long blocks": (dequantized(ml_dtypes.int4, "axis=0, block_size=256", (2, WIDTH)), KEPT),
    "per column": (dequantized(np.int8, "axis=1", (WIDTH,)), KEPT),
    "per tensor": (dequantized(np.uint8, "axis=1", ()), KEPT),
    "per row": (dequantized(np.int8, "axis=0", (DEPTH,)), "the wrong axis"),
    "odd blocks": (dequantized(np.int8, "axis=0, block_size=30", (10, WIDTH)), "power of two"),
}


@pytest.mark.parametrize("graph, outcome", FORMS.values(), ids=FORMS)
def test_dequantized_weights(build, graph, outcome):
    model, feeds = gqa_compiler.load(build(graph)), {"x": normal(3, DEPTH)}
    assert outcome in model.manifest.rewrites[0]
    assert_same(model.run(None, feeds), ReferenceEvaluator(graph).run(None, feeds), 1e-4)


def test_dynamic_quantization_matches_onnx_runtime(build, ort):
    graph = f"""(float[b, s, {DEPTH}] x) => (float[b, s, {WIDTH}] y) {{
        rounded, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(rounded, codes, zero, zeros)
        wide = Cast<to=1>(sums)  both = Mul(scale, scales)  y = Mul(wide, both)
    }}"""
    weights = {"codes": codes(np.uint8, DEPTH, WIDTH), "zeros": codes(np.uint8, WIDTH)}
    graph = parse(graph, scales=normal(WIDTH) / 1000, **weights)
    model = gqa_compiler.load(build(graph))
    assert KEPT in model.manifest.rewrites[0]
    for x in (normal(2, 5, DEPTH), np.abs(normal(1, 1, DEPTH)), 0 * normal(1, 2, DEPTH)):
        assert_same(model.run(None, {"x": x}), session(ort, graph).run(None, {"x": x}))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_integer_products_are_exact(build, dtype):
    graph = f"""({dtype}[r, {DEPTH}] x, {dtype} zero) => (float[r, {WIDTH}] y) {{
        sums = MatMulInteger(x, codes, zero)  y = Cast<to=1>(sums)
    }}"""
    weights, x = codes(np.int8, DEPTH, WIDTH), codes(dtype, 7, DEPTH)
    model, limits = gqa_compiler.load(build(parse(graph, codes=weights))), np.iinfo(dtype)
    x[0], x[1] = limits.min, x[1] // 8
    for zero in (limits.min, 3, limits.max):
        expected = ((x.astype(int) - zero) @ weights).astype(np.float32)
        assert_same(model.run(None, {"x": x, "zero": np.array(zero, dtype)}), [expected], 0)


def test_a_scatter_is_dropped_only_if_it_overwrites_everything(build):
    graph = "(float[2, 3] x, float[2, 3] new) => (float[2, 3] y) { y = ScatterND(x, at, new) }"
    in_order = np.moveaxis(np.indices((2, 3)), 0, -1)
    feeds = {"x": normal(2, 3), "new": normal(2, 3, seed=1)}
    model = gqa_compiler.load(build(parse(graph, at=in_order)))
    assert_same(model.run(None, feeds), [feeds["new"]])
    (problem,) = analyze(parse(graph, at=in_order[::-1])).problems
    assert problem.operator == "ScatterND"
