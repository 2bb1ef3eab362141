"""Stores each Linear's weights in the target's panels. A tied embedding reads the same panels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tvm import IRModule
from tvm.ir import Expr, Var

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.program import Program
from gqa_compiler.ir.shapes import dtype_of, tensor_type
from gqa_compiler.targets.common.backend import Backend


def pack_weights(program: Program, backend: Backend) -> IRModule:
    flow = Dataflow(program.module)
    multiplied = {
        flow.op(ops.arguments_of(value)[i])
        for value in flow.values.values()
        if isinstance(op := ops.op_of(value), ops.Linear)
        for i in _matrices(op)
    }

    def packed(weight: ops.Stored, dtype: str, panel: int) -> Var:
        # Only kernels read it, through a pointer, so its shape no longer matters.
        return flow.emit(ops.call(replace(weight, panel=panel), [], tensor_type([], dtype)))

    def rewrite(variable: Var, value: Expr) -> Expr | None:
        op = ops.op_of(value)
        kind = op.up if isinstance(op, ops.Experts) else op
        is_quantized = isinstance(kind, ops.QuantizedLinear | ops.QuantizedLookup)
        panel = backend.quantized_panel if is_quantized else backend.panel
        if op is not None and (matrices := _matrices(op)):
            arguments = ops.arguments_of(value)
            for i in matrices:
                weight = flow.op(arguments[i])
                assert isinstance(weight, ops.Stored)
                arguments[i] = packed(weight, dtype_of(arguments[i]), panel)
            return ops.call(_with_panel(op, panel), arguments, variable.ty)
        if isinstance(op, ops.Lookup):
            table, *others = ops.arguments_of(value)
            weight = flow.op(table)
            if isinstance(weight, ops.Weight):
                tied = replace(weight, transposed=not weight.transposed)
                if tied in multiplied:
                    table = packed(tied, op.dtype, panel)
                    return ops.call(replace(op, panel=panel), [table, *others], variable.ty)
        return None

    return flow.rewritten(rewrite)


def _matrices(op: ops.Op) -> list[int]:
    """The arguments that are stored in panels."""
    if isinstance(op, ops.Product):
        return list(range(1, 1 + op.products))
    if isinstance(op, ops.Experts):
        return [*range(2, 2 + op.up.products), 2 + 2 * op.up.products]
    return [0] if isinstance(op, ops.QuantizedLookup) else []


def _with_panel(op: Any, panel: int) -> ops.Op:
    if isinstance(op, ops.Experts):
        return replace(op, up=replace(op.up, panel=panel), down=replace(op.down, panel=panel))
    return replace(op, panel=panel)
