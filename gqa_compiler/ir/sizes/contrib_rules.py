"""The output shapes of ONNX Runtime's own operators, which ONNX cannot infer."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.attention.linear_spec import PACKED_WIDTHS
from gqa_compiler.ir.onnx_nodes import DELTA_NET, GQA, PAGED, operand, optional
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly, product
from gqa_compiler.ir.sizes.rules import Rule, static
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven


def _like_input(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [tensors.shape(operand(node, 0))]


def _skip_norm(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape = tensors.shape(operand(node, 0))
    statistics = (*shape[:-1], ONE)
    return [shape, statistics, statistics, shape]


def _quantized_matmul(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [(*tensors.shape(operand(node, 0))[:-1], Poly.of(node.attributes.get_int("N", 0)))]


def _quantized_gather(tensors: Tensors, node: ir.Node) -> list[Dims]:
    table = tensors.shape(operand(node, 0), 2)
    if node.attributes.get_int("gather_axis", 0) != 0:
        raise Unproven("columns are gathered")
    in_bytes = tensors.dtype(node.inputs[0]) == ir.DataType.UINT8
    per_element = 8 // max(node.attributes.get_int("bits", 4), 1) if in_bytes else 1
    return [(*tensors.shape(operand(node, 1)), table[1] * per_element)]


def _multi_head(tensors: Tensors, node: ir.Node) -> list[Dims]:
    batch, rows, _ = tensors.shape(operand(node, 0), 3)
    value = tensors.shape(operand(node, 2))
    return [(batch, rows, value[1] * value[3] if len(value) == 4 else product(value[2:]))]


def _heads(node: ir.Node, query_width: Poly) -> tuple[int, int, int]:
    """Of queries, of keys, and their size."""
    heads, kv_heads = (node.attributes.get_int(n, 0) for n in ("num_heads", "kv_num_heads"))
    if min(heads, kv_heads) < 1:
        raise Unproven("the head counts are missing")
    size = static(query_width) // (heads + 2 * kv_heads * (optional(node, 1) is None))
    return heads, kv_heads, size


def _paged(tensors: Tensors, node: ir.Node) -> list[Dims]:
    tokens, width = tensors.shape(operand(node, 0), 2)
    heads, _, size = _heads(node, width)
    return [(tokens, Poly.of(heads * size)), *(tensors.shape(operand(node, i)) for i in (3, 4))]


def _group_query(tensors: Tensors, node: ir.Node) -> list[Dims]:
    batch, rows, width = tensors.shape(operand(node, 0), 3)
    heads, kv_heads, size = _heads(node, width)
    output = (batch, rows, Poly.of(heads * size))
    if node.attributes.keys() & {"sliding_window_cache", "kv_cache_bit_width"}:
        return [output]
    past, total = optional(node, 3), sum(tensors.sizes(operand(node, 6)), ZERO)
    capacity = total if past is None else tensors.facts.maximum(total, tensors.shape(past, 4)[2])
    present = (batch, Poly.of(kv_heads), capacity, Poly.of(size))
    return [output, present, present]


def _linear_attention(tensors: Tensors, node: ir.Node) -> list[Dims]:
    batch, rows, _ = tensors.shape(operand(node, 0), 3)
    packed = node.attributes.get_ints(PACKED_WIDTHS)
    width = Poly.of(packed[-1]) if packed else tensors.shape(operand(node, 2), 3)[2]
    heads, kv_heads = (node.attributes.get_int(n, 0) for n in ("q_num_heads", "kv_num_heads"))
    return [(batch, rows, width * max(heads // max(kv_heads, 1), 1))]


def _delta_net(tensors: Tensors, node: ir.Node) -> list[Dims]:
    if (value := optional(node, 2)) is not None:
        return [tensors.shape(value)]
    return [(*tensors.shape(operand(node, 0))[:-1], *tensors.shape(operand(node, 6), 4)[1:3])]


_LIKE_INPUT = (
    "BiasGelu", "CausalConvWithState", "FastGelu", "GatedAdd", "GatedRMSNorm", "Gelu",
    "MoE", "MRotaryEmbedding", "QMoE", "QuickGelu", "RotaryEmbedding",
)  # fmt: skip

CONTRIB_RULES: dict[str, Rule] = {
    **{f"com.microsoft.{name}": _like_input for name in _LIKE_INPUT},
    "LayerNormalization": _like_input,
    "SimplifiedLayerNormalization": _like_input,
    "com.microsoft.GatherBlockQuantized": _quantized_gather,
    DELTA_NET: _delta_net,
    GQA: _group_query,
    "com.microsoft.LinearAttention": _linear_attention,
    "com.microsoft.LinearAttentionGate": lambda tensors, node: _like_input(tensors, node) * 2,
    PAGED: _paged,
    "com.microsoft.MatMulBnb4": _quantized_matmul,
    "com.microsoft.MatMulNBits": _quantized_matmul,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
