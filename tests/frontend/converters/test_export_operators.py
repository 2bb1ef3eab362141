"""Operators that exporters put around attention, with the symbolic sizes that node tests lack."""

import numpy as np
import pytest

import gqa_compiler
from tests.helpers.relax_modules import planned_kernels
from tests.helpers.text_models import assert_same, normal, parse, session

pytestmark = pytest.mark.any_target


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 2e-2)])
def test_a_feed_forward_block_matches_onnx_runtime(build, ort, dtype, tolerance):
    graph = """(T[b, s, 24] x, T[1, s, 24] skip) => (
        T[] normed, T[] both, T[] sum, T[] exact, T[] biased, T[] quick, T[] clipped
    ) {
        normed = LayerNormalization(x, gain, shift)
        both, mean, inverse, sum = com.microsoft.SkipLayerNormalization(x, skip, gain, shift, shift)
        rows = Flatten<axis = 2>(normed)
        up = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(rows, w, bias)
        exact = com.microsoft.Gelu(up)
        biased = com.microsoft.BiasGelu(up, bias)
        quick = com.microsoft.QuickGelu(up)
        high = CastLike(one, up)
        clipped = Clip(up, "", high)
    }""".replace("T[", "float[" if dtype == "float32" else "float16[")
    arrays = {"gain": normal(24), "shift": normal(24, seed=1), "w": normal(40, 24) / 4}
    arrays = {name: array.astype(dtype) for name, array in (arrays | {"bias": normal(40)}).items()}
    model = parse(graph, one=np.float64(1), **arrays)
    ours, theirs = gqa_compiler.load(build(model)), session(ort, model)
    for batch, rows in [(1, 1), (3, 50)]:
        feeds = {
            "x": normal(batch, rows, 24, dtype=dtype),
            "skip": normal(1, rows, 24, dtype=dtype),
        }
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), tolerance)


def test_gemm_and_its_activation_are_one_packed_product(build, tmp_path):
    graph = """(float[r, 24] x) => (float[r, 40] y) {
        up = Gemm<transB = 1>(x, w, bias)
        y = com.microsoft.QuickGelu(up)
    }"""
    build(parse(graph, w=normal(40, 24), bias=normal(40)), dump_ir=tmp_path)
    assert [name.split("_")[0] for name in planned_kernels(tmp_path)] == ["linear"]


def test_running_sums_and_pads_of_any_length(build, ort):
    graph = """(int64[b, n] x) => (int64[] forward, int64[] back, int64[] down, int64[] padded) {
        forward = CumSum(x, last)
        back = CumSum<exclusive = 1, reverse = 1>(x, last)
        padded = Pad(x, pads, last)
        down = CumSum(padded, first)
    }"""
    model = parse(graph, last=-1, first=0, pads=[1, -1, 0, 3])
    ours, theirs = gqa_compiler.load(build(model)), session(ort, model)
    for length in [1, 32, 33, 1000]:
        feeds = {"x": np.random.default_rng(length).integers(-9, 9, (3, length))}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), 0)


@pytest.mark.targets("cpu", "cuda")  # WGSL leaves the result open
def test_a_float_divided_by_a_constant_zero(build, ort):
    graph = """(float[r, 24] x) => (float[] y, float[] rest, float[] fused) {
        y = Div(x, zero)  rest = Mod<fmod=1>(x, zero)  up = MatMul(x, w)  fused = Div(up, zero)
    }"""
    model, feeds = parse(graph, zero=np.float32(0), w=normal(24, 5)), {"x": normal(3, 24).round()}
    ours, theirs = gqa_compiler.load(build(model)), session(ort, model)
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))


@pytest.mark.parametrize("opset", [9, 11])
def test_constants_are_folded_as_their_opset_defines(build, ort, opset):
    graph = f"""(float x) => (float[] soft, float[] wide, float[] narrow, float[] clipped) {{
        a = Softmax(c)  soft = Add(a, x)
        b = Unsqueeze<axes = [1, 0]>(c)  wide = Add(b, x)
        d = Squeeze<axes = [1]>(b)  narrow = Add(d, x)
        e = {"Clip<max = 0.0>(c)" if opset < 11 else "Clip(c, x)"}  clipped = Add(e, x)
    }}"""
    model, feeds = parse(graph, opset, c=normal(2, 3, 4)), {"x": np.zeros((), np.float32)}
    ours = gqa_compiler.load(build(model))
    assert_same(ours.run(None, feeds), session(ort, model).run(None, feeds))
