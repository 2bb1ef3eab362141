"""Finds the products with quantized weights in a graph, and says how runtimes treat each."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.reference.precision import graph_precisions

LONGEST_BLOCK = 128  # of the input, that shares a scale
EXPERTS = ("MoE", "QMoE")
_ROUTER_WEIGHTS = 14  # among QMoE's inputs
# How far rounding can move a router's logit, as a share of its largest.
_ROUTER_ERRORS = {"float16": 2.0**-8, "bfloat16": 2.0**-5, "int8 activations": 2.0**-6}


def weight_source(node: ir.Node) -> ir.Node | None:
    """The DequantizeLinear that gives a MatMul its constant weights."""
    source = _producer(node, 1) if node.op_type == "MatMul" else None
    if source and (source.domain, source.op_type) == ("", "Transpose"):
        source = _producer(source, 0)
    if not source or (source.domain, source.op_type) != ("", "DequantizeLinear"):
        return None
    codes = _input(source, 0)
    return source if codes is not None and codes.const_value is not None else None


def rounded_block(node: ir.Node) -> int:
    """In blocks of how many elements a runtime may round the node's input to int8, or 0."""
    source, given = weight_source(node), node.attributes
    rounds = source is not None or given.get_int("accuracy_level", 0) == 4
    block = (source or node).attributes.get_int("block_size", 0)
    if node.op_type == "QMoE" and block and given.get_int("expert_weight_bits", 4) == 8:
        rounds = True  # ONNX Runtime has no other kernel for these
    return (block or LONGEST_BLOCK) * rounds


def close_call(graph: ir.Graph) -> float:
    """The margin within which correct runs may send a token to different experts."""
    if all(node.op_type not in EXPERTS for node in graph):
        return 0.0
    return max(_ROUTER_ERRORS.get(precision, 0.0) for precision in graph_precisions(graph))


def rounding_decides(graph: ir.Graph) -> bool:
    """Whether a last bit can decide an activation's int8 code, or a token's experts."""
    rounds = (node.op_type == "DynamicQuantizeLinear" or rounded_block(node) for node in graph)
    return any(rounds) or close_call(graph) > 0


def misread_by_ort(graph: ir.Graph) -> str | None:
    """What the graph has that ONNX Runtime's CPU kernels would take for something else."""
    for node in graph:
        stated = node.attributes.get_int
        if stated("weight_prepacked", 0) or stated("weights_prepacked", 0) == 1:
            return "weights that are prepacked for CUDA"
        if stated("use_sparse_mixer", 0):
            return "use_sparse_mixer=1"
        normalized = stated("normalize_routing_weights", 0) == 1
        if node.op_type == "QMoE" and not normalized and not _input(node, _ROUTER_WEIGHTS):
            return "normalize_routing_weights=0 in QMoE"
        if node.op_type == "MatMulNBits" and _input(node, 3) and _input(node, 4):
            return "g_idx with zero points"
    return None


def _input(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def _producer(node: ir.Node, position: int) -> ir.Node | None:
    value = _input(node, position)
    return None if value is None else value.producer()
