"""Stores each Linear's weights in the target's panels. A tied embedding reads the same panels."""

from __future__ import annotations

from dataclasses import replace

from tvm import IRModule
from tvm.ir import Expr, Var

from gqa_compiler import ops
from gqa_compiler.passes.dataflow import Dataflow
from gqa_compiler.program import Program
from gqa_compiler.shapes import dtype_of, tensor_type


def pack_weights(program: Program, panel: int) -> IRModule:
    flow = Dataflow(program.module)
    multiplied = {
        flow.op(weight)
        for value in flow.values.values()
        if isinstance(op := ops.op_of(value), ops.Linear)
        for weight in ops.arguments_of(value)[1 : 1 + op.products]
    }

    def packed(weight: ops.Weight, depth: int, width: int, dtype: str) -> Var:
        stored = tensor_type([-(-width // panel), depth, panel], dtype)
        return flow.emit(ops.call(replace(weight, panel=panel), [], stored))

    def rewrite(variable: Var, value: Expr) -> Expr | None:
        op = ops.op_of(value)
        if isinstance(op, ops.Linear):
            arguments = ops.arguments_of(value)
            for i in range(1, 1 + op.products):
                weight = flow.op(arguments[i])
                assert isinstance(weight, ops.Weight)
                arguments[i] = packed(weight, op.depth, op.width, dtype_of(arguments[i]))
            return ops.call(replace(op, panel=panel), arguments, variable.ty)
        if isinstance(op, ops.Lookup):
            table, *others = ops.arguments_of(value)
            weight = flow.op(table)
            if isinstance(weight, ops.Weight):
                tied = replace(weight, transposed=not weight.transposed)
                if tied in multiplied:
                    table = packed(tied, op.width, op.rows, op.dtype)
                    return ops.call(replace(op, panel=panel), [table, *others], variable.ty)
        return None

    return flow.rewritten(rewrite)
