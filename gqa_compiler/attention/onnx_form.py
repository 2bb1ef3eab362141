"""Writes a spec as an ONNX model that holds one GroupQueryAttention or PagedAttention node."""

from __future__ import annotations

from typing import Literal

import ml_dtypes  # noqa: F401  (teaches NumPy the names bfloat16 and float8_e4m3fn)
import numpy as np
import onnx
from onnx import helper

from gqa_compiler.attention.spec import AttentionSpec

# Ours, not ONNX Runtime's: set on nodes that absorbed a RotaryEmbedding with its position_ids.
EXACT_POSITIONS = "gqac_exact_positions"
POOL = "gqac_pool"  # also ours: the order of the axes of a pool
QK_OUTPUT_MODES: tuple[Literal["none", "scores", "weights"], ...] = ("none", "scores", "weights")


def attributes(spec: AttentionSpec) -> dict[str, int | float | str]:
    """The attributes that differ from the operator's defaults."""
    granularity = "PER_CHANNEL" if spec.per_channel else "PER_TENSOR"
    optional: dict[str, int | float | str] = {
        "scale": spec.scale,
        "softcap": spec.softcap,
        "local_window_size": spec.window,
        "sliding_window_cache": int(spec.window_cache),
        "do_rotary": int(spec.rotary_size > 0),
        "rotary_interleaved": int(spec.interleaved),
        "smooth_softmax": int(spec.sink == "zero"),
        "qk_output": QK_OUTPUT_MODES.index(spec.qk_output),
        EXACT_POSITIONS: int(spec.positions == "exact"),
        POOL: "" if spec.pool in ("none", "rows_first") else spec.pool,
    }
    result: dict[str, int | float | str] = {"num_heads": spec.heads, "kv_num_heads": spec.kv_heads}
    result |= {name: value for name, value in optional.items() if value}
    if not spec.causal:
        result["is_causal" if spec.paged else "causal"] = 0
    if spec.quantized:
        result |= {"k_quant_type": granularity, "v_quant_type": granularity}
        if not spec.paged:
            result["kv_cache_bit_width"] = spec.cache_bits
        elif spec.quantization == "int4":
            result |= {"k_cache_dtype": "int4", "v_cache_dtype": "int4"}
    if spec.q_norm_epsilon is not None and spec.k_norm_epsilon is not None:
        result |= {"q_norm_epsilon": spec.q_norm_epsilon, "k_norm_epsilon": spec.k_norm_epsilon}
    return result


def attention_model(spec: AttentionSpec) -> onnx.ModelProto:
    """Inputs and outputs carry the operator's own names, and every length is symbolic."""
    sizes = {name: name for name in spec.size_names} | {"past_rows": "present_rows"}
    shapes = spec.input_shapes | spec.output_shapes(sizes, lambda rows, _: rows)

    def declare(types: dict[str, str]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shapes[name]
            )
            for name, dtype in types.items()
        ]

    wired = spec.input_types
    inputs = [name if name in wired else "" for name in spec.input_names]
    while not inputs[-1]:
        inputs.pop()
    node = helper.make_node(
        spec.op_type, inputs, list(spec.output_types), "attention", domain="com.microsoft"
    )
    node.attribute.extend(helper.make_attribute(*item) for item in attributes(spec).items())
    graph = helper.make_graph([node], "attention", declare(wired), declare(spec.output_types))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
