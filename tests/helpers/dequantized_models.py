"""Products whose weights come from DequantizeLinear."""

import ml_dtypes
import numpy as np

from tests.helpers.text_models import normal, parse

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
