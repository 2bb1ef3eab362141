"""Models of one MoE or QMoE node."""

import numpy as np

from tests.helpers.text_models import normal, parse

WIDTH, INNER = 40, 24


def experts_model(settings, count, inner_rows, dtype="float32"):
    element = {"float32": "float"}.get(dtype, dtype)
    arrays = {
        "w1": normal(count, inner_rows, WIDTH) / 4,
        "b1": normal(count, inner_rows),
        "w2": normal(count, WIDTH, INNER) / 4,
        "b2": normal(count, WIDTH),
    }
    arrays = {name: array.astype(dtype) for name, array in arrays.items()}
    rows = f"{element}[r, {WIDTH}]"
    graph = f"""({rows} x, {element}[r, {count}] logits) => ({rows} y) {{
        y = com.microsoft.MoE <{settings}> (x, logits, w1, b1, w2, b2)
    }}"""
    return parse(graph, **arrays), arrays


def quantized_experts_model(bits, block, zero_points, dtype="float32", count=3, extra="", inner=96):
    width, rng, arrays = 64, np.random.default_rng(bits), {}
    for name, columns, depth in [("1", 2 * inner, width), ("2", width, inner)]:
        blocks = (count, columns, depth // block) if block else (count, columns)
        zeros = (*blocks[:-1], -(-blocks[-1] * bits // 8))
        arrays |= {
            f"w{name}": rng.integers(0, 256, (count, columns, depth * bits // 8), np.uint8),
            f"s{name}": (normal(*blocks) / 2**bits / 4).astype(dtype),
            f"b{name}": normal(count, columns, dtype=dtype),
            f"z{name}": rng.integers(0, 256, zeros, np.uint8) if zero_points else None,
        }
    element = {"float32": "float"}.get(dtype, dtype)
    settings = f"""k=2, activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1,
        expert_weight_bits={bits}{f", block_size={block}" * bool(block)}{extra}"""
    inputs = "x, logits, w1, s1, b1, w2, s2, b2" + ', "", "", "", z1, z2' * zero_points
    graph = f"""({element}[r, {width}] x, {element}[r, {count}] logits) => ({element}[r, 64] y) {{
        y = com.microsoft.QMoE <{settings}> ({inputs})
    }}"""
    return parse(graph, **{name: array for name, array in arrays.items() if array is not None})
