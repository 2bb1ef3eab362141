"""Sums, extremes and norms that are long enough to take a whole block of a GPU."""

import numpy as np
import pytest

import gqa_compiler
from tests.helpers.text_models import assert_same, normal, parse

pytestmark = pytest.mark.any_target


def test_reductions_of_every_length(build):
    graph = """(int64[b, n] mask, float[b, n, 3] x) => (
        int64[] counts, int64[] longest, float[] means, float[] high, float[] low, float[] dots
    ) {
        counts = ReduceSum <keepdims = 0> (mask, middle)
        longest = ReduceMax <keepdims = 0> (counts)
        means = ReduceMean <keepdims = 0> (x, middle)
        high = ReduceMax <keepdims = 0> (x)
        low = ReduceMin <keepdims = 0> (x, outer)
        turned = Transpose <perm = [0, 2, 1]> (x)
        dots = MatMul(turned, x)
    }"""
    folder = build(parse(graph, middle=[1], outer=[0, 1]))
    model = gqa_compiler.load(folder)
    for batch, length in [(1, 1), (2, 31), (2, 32), (40, 513), (1100, 33), (1, 40001)]:
        x = normal(batch, length, 3) / np.float32(length**0.5) - np.float32(length < 100)
        mask = np.random.default_rng(length).integers(0, 2**40, (batch, length))
        counts, wide = mask.sum(1), x.astype(np.float64)
        floats = [wide.mean(1), wide.max(), wide.min((0, 1)), wide.transpose(0, 2, 1) @ wide]
        actual = model.run(None, {"mask": mask, "x": x})
        assert_same(actual[:2], [counts, counts.max()], 0)
        assert_same(actual[2:], [np.asarray(y, np.float32) for y in floats])


def test_long_sums_keep_their_digits(build):
    """Added one by one in float32, these tenths would be 1% off."""
    graph = """(float[b, n] x, float[n, b] turned) => (
        float[] total, float[] means, float[] shares, float[] dots, float[] norm, float[] running
    ) {
        total = ReduceSum <keepdims = 0> (x)
        means = ReduceMean <keepdims = 0> (turned, first)
        shares = Softmax(x)
        dots = MatMul(x, turned)
        norm = LayerNormalization <epsilon = 0.0> (x, one)
        some = Slice(x, first, count, second)
        running = CumSum(some, axis)
    }"""
    constants = {"first": [0], "second": [1], "count": [50000], "axis": 1, "one": np.ones(1, "f4")}
    model = gqa_compiler.load(build(parse(graph, **constants)))
    x = np.tile(np.float32([0.1, 0.3]), (2, 2**19))
    wide, powers = x.astype(np.float64), np.exp(x.astype(np.float64))
    expected = [
        wide.sum(), wide.mean(1), powers / powers.sum(1, keepdims=True), wide @ wide.T,
        (wide - wide.mean()) / wide.std(), wide[:, :50000].cumsum(1),
    ]  # fmt: skip
    for got, want in zip(model.run(None, {"x": x, "turned": x.T.copy()}), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-6)


@pytest.mark.parametrize("length", [3, 40, 1000])
def test_reductions_keep_nan_and_infinity(build, length):
    graph = f"""(float[b, {length}] x) => (float[] total, float[] high, float[] low) {{
        total = ReduceSum <keepdims = 0> (x, last)
        high = ReduceMax <keepdims = 0> (x, last)
        low = ReduceMin <keepdims = 0> (x, last)
    }}"""
    model = gqa_compiler.load(build(parse(graph, last=[1])))
    for repeats in (
        1,
        200,
    ):  # a GPU gives a block to each of few rows, and a thread to each of many
        x = np.ones((7 * repeats, length), np.float32)
        x[0::7, 0] = x[1::7, 1] = x[2::7, -1] = np.nan
        x[3::7, 1] = x[4::7, -1] = np.inf
        x[4::7, 0] = x[5::7] = -np.inf
        with np.errstate(invalid="ignore"):
            assert_same(model.run(None, {"x": x}), [x.sum(1), x.max(1), x.min(1)], 0)


@pytest.mark.parametrize("width", [7, 576, 4104, 9001])
def test_norms_of_every_width(build, width):
    graph = f"""(float16[r, {width}] x, float16[r, {width}] skip) => (float16[] y, float16[] sum) {{
        y, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization (x, skip, gain)
    }}"""
    gain = normal(width, dtype="float16")
    model = gqa_compiler.load(build(parse(graph, gain=gain)))
    x, skip = (normal(5, width, dtype="float16", seed=seed) for seed in range(2))
    total = x.astype(np.float64) + skip
    y = total / np.sqrt((total**2).mean(1, keepdims=True)) * gain
    expected = [y.astype(np.float16), total.astype(np.float16)]
    assert_same(model.run(None, {"x": x, "skip": skip}), expected, 2**-10)
