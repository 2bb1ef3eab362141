"""Turns each product with a constant matrix into a Linear call."""

from __future__ import annotations

from tvm.ir import Expr, Var

from gqa_compiler.ir.dataflow import (
    Dataflow,
    Rewrite,
    dataflow_pass,
)
from gqa_compiler.ir.extents import dtype_of, shape_of
from gqa_compiler.ir.ops.linear import Linear
from gqa_compiler.ir.ops.memory import Weight
from gqa_compiler.ir.ops.operator import operator_name
from gqa_compiler.support.dtypes import FLOAT_TYPES


@dataflow_pass
def match_linear(flow: Dataflow) -> Rewrite:
    def rewrite(variable: Var, value: Expr) -> Expr | None:
        if operator_name(value) != "relax.matmul":
            return None
        x, weight = value.args
        dtype, shape = dtype_of(x), shape_of(weight)
        if not isinstance(flow.op(weight), Weight) or len(shape) != 2 or dtype not in FLOAT_TYPES:
            return None
        return Linear(shape[0], shape[1], dtype, dtype)(x, weight)

    return rewrite
