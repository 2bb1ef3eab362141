"""Turns each product with a constant matrix into a Linear call."""

from __future__ import annotations

from tvm import IRModule
from tvm.ir import Expr, Var

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.program import Program
from gqa_compiler.ir.shapes import dtype_of, expression, product, shape_of
from gqa_compiler.support.dtypes import FLOAT_TYPES


def match_linear(program: Program) -> IRModule:
    flow = Dataflow(program.module)

    def rewrite(variable: Var, value: Expr) -> Expr | None:
        if ops.operator_name(value) != "relax.matmul":
            return None
        x, weight = value.args
        dtype, shape = dtype_of(x), shape_of(weight)
        if (
            not isinstance(flow.op(weight), ops.Weight)
            or len(shape) != 2
            or dtype not in FLOAT_TYPES
        ):
            return None
        rows = expression(product(shape_of(x)[:-1]))
        return ops.call(
            ops.Linear(shape[0], shape[1], dtype, dtype), [x, weight, rows], variable.ty
        )

    return flow.rewritten(rewrite)
