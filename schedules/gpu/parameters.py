"""Declares the parameters of a call, in the order that gqa_compiler/ir/ops.py gives."""

from __future__ import annotations

from typing import Any

from tvm.ir import Expr

from gqa_compiler.ir.ops import Experts, Product, RmsNorm
from gqa_compiler.schedules.common.emit import Memory, size_parameter

Layer = list[list[Memory]]  # each product's weights, then each one's bias


def norm_parameters(op: RmsNorm) -> list[Any]:
    addends = ["x", *["skip"] * op.skip, *["bias"] * op.bias]
    inputs = [Memory.parameter(name, op.dtype) for name in addends]
    weight, rows = Memory.parameter("weight", op.weight_dtype), size_parameter("rows")
    types = [op.output_dtype, *[op.dtype] * op.keeps_sum]
    return [*inputs, weight, rows, *(Memory.parameter("output", dtype) for dtype in types)]


def experts_parameters(op: Experts) -> tuple[Memory, Memory, list[Layer], Expr, Memory]:
    """The input, the logits, both layers, the number of rows and the output."""
    x, logits = (Memory.parameter(name, op.up.dtype) for name in ("x", "logits"))
    layers = [_layer(op.up), _layer(op.down)]
    return x, logits, layers, size_parameter("rows"), Memory.parameter("output", op.up.dtype)


def _layer(op: Product) -> Layer:
    kinds = [("weights", op.weight_dtype), ("bias", op.dtype)]
    return [[Memory.parameter(*kind) for _ in range(op.products)] for kind in kinds]
