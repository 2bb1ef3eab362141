"""Sums, extremes and norms that are long enough to take a whole block of a GPU."""

import numpy as np
import pytest
from text_models import assert_same, normal, parse

import gqa_compiler


def test_reductions_of_every_length(build, pytestconfig):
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
    largest = 2**15 if pytestconfig.option.target == "webgpu" else 2**40
    for batch, length in [(1, 1), (2, 31), (2, 32), (40, 513), (1100, 33), (1, 40001)]:
        x = normal(batch, length, 3) / np.float32(length**0.5) - np.float32(length < 100)
        mask = np.random.default_rng(length).integers(0, largest, (batch, length))
        counts, wide = mask.sum(1), x.astype(np.float64)
        floats = [wide.mean(1), wide.max(), wide.min((0, 1)), wide.transpose(0, 2, 1) @ wide]
        actual = model.run(None, {"mask": mask, "x": x})
        assert_same(actual[:2], [counts, counts.max()], 0)
        assert_same(actual[2:], [np.asarray(y, np.float32) for y in floats])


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
