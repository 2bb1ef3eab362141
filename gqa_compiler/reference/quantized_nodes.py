"""Finds the products with quantized weights in a graph, and says how runtimes treat each."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.cuda_layout import is_prepacked
from gqa_compiler.reference.precision import graph_precisions
from gqa_compiler.rewrites.analysis.nodes import made_by, optional

LONGEST_BLOCK = 128  # of the input, that shares a scale
EXPERTS = ("MoE", "QMoE")
# How far rounding can move a router's logit, as a share of its largest.
_ROUTER_ERRORS = {"float16": 2.0**-8, "bfloat16": 2.0**-5, "int8 activations": 2.0**-6}


def weight_source(node: ir.Node) -> ir.Node | None:
    """The DequantizeLinear that gives a MatMul its constant weights."""
    weight = optional(node, 1) if node.op_type == "MatMul" else None
    turn = made_by(weight, "Transpose")
    source = made_by(optional(turn, 0) if turn else weight, "DequantizeLinear")
    codes = optional(source, 0) if source else None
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
        if is_prepacked(node):
            return "weights that are prepacked for CUDA"
        if node.attributes.get_int("use_sparse_mixer", 0):
            return "the sparse mixer"
        if node.op_type == "MatMulNBits" and optional(node, 3) and optional(node, 4):
            return "g_idx with zero points"
    return None
