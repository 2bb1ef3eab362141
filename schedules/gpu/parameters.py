"""Declares the parameters of a call, in the order that gqa_compiler/ops.py gives."""

from __future__ import annotations

from typing import Any

from gqa_compiler.ops import RmsNorm
from gqa_compiler.schedules.emit import Memory, size_parameter


def norm_parameters(op: RmsNorm) -> list[Any]:
    addends = ["x", *["skip"] * op.skip, *["bias"] * op.bias]
    inputs = [Memory.parameter(name, op.dtype) for name in addends]
    weight, rows = Memory.parameter("weight", op.weight_dtype), size_parameter("rows")
    types = [op.output_dtype, *[op.dtype] * op.keeps_sum]
    return [*inputs, weight, rows, *(Memory.parameter("output", dtype) for dtype in types)]
