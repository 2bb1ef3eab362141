"""16-bit operators pass float32 to each other, and what is stored keeps its 16 bits."""

import re

import ml_dtypes
import numpy as np
import pytest

import gqa_compiler
from tests.helpers.text_models import assert_same, normal, parse, weight_bytes

pytestmark = pytest.mark.any_target

WIDTH = 16
EYE = np.eye(WIDTH)


def test_float16_does_not_overflow_between_nodes(build):
    """Each output is x again, by way of a value above 65,504."""
    routes = [
        "y = Div(square, x)",
        "t = Transpose(square) u = Reshape(t, flat) v = Reshape(u, turned) "
        "w = Transpose(v) y = Sqrt(w)",
        "t = Concat <axis = 0> (x, square) u = Slice(t, two, four) y = Sqrt(u)",
        "t = Gather(square, rows) u = Greater(t, x) v = Where(u, t, x) y = Sqrt(v)",
        "t = Cast <to = 1> (square) u = Sqrt(t) v = Mul(u, t) "
        "w = Cast <to = 10> (v) y = Div(w, square)",
        "t = MatMul(x, up) y = MatMul(t, down)",
        "t = MatMul(x, up) u = Add(t, square) v = Sub(u, square) y = Div(v, factor)",
        "t = MatMul(square, down) u = Mul(t, factor) y = Div(u, x)",
        "t = SimplifiedLayerNormalization(square, gain) u = Div(t, t) y = Mul(u, x)",
        't, "", "", u = com.microsoft.SkipSimplifiedLayerNormalization(square, x, gain) '
        "v = Sub(u, x) y = Sqrt(v)",
    ]
    nodes = " ".join(re.sub(r"\b([t-wy])\b", rf"\g<1>{i}", x) for i, x in enumerate(routes))
    outputs = ", ".join(f"y{i}" for i in range(len(routes)))
    halves = {"up": EYE * 256, "down": EYE / 256, "factor": 256, "gain": np.ones(WIDTH)}
    constants = {name: np.array(x, np.float16) for name, x in halves.items()}
    constants |= {"flat": [-1], "turned": [WIDTH, 2], "two": [2], "four": [4], "rows": [0, 1]}
    graph = f"(float16[2, {WIDTH}] x) => ({outputs}) {{ square = Mul(x, x) {nodes} }}"
    x = (600 + 50 * normal(2, WIDTH)).astype(np.float16)
    actual = gqa_compiler.load(build(parse(graph, **constants))).run(None, {"x": x})
    assert_same(actual, [x] * len(routes), 2**-10)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_only_the_result_is_rounded(build, dtype):
    graph = f"""({dtype}[n] x) => (y, z) {{
        sum = Add(x, large)
        y = Sub(sum, large)
        square = Mul(x, x)
        power = ReduceMean(square)
        root = Sqrt(power)
        z = Div(x, root)
    }}"""
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    x = np.array([0.25, -0.75, 3.5, 600], kind)
    wide = x.astype(np.float64)
    model = gqa_compiler.load(build(parse(graph, large=np.array(4096, kind))))
    expected = [x, (wide / np.sqrt((wide**2).mean())).astype(kind)]
    assert_same(model.run(None, {"x": x}), expected, 0)


def test_weights_keep_their_16_bits(build):
    graph = "(float16[n, 256] x) => (y) { t = Mul(x, x) u = MatMul(t, w) y = Tanh(u) }"
    w = normal(256, 256, dtype="float16")
    assert weight_bytes(build(parse(graph, w=w))) < 1.1 * w.nbytes
