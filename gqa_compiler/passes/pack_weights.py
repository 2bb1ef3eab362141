"""Stores constant matrices in the target's panels. A tied embedding reads the same panels."""

from __future__ import annotations

from dataclasses import replace

from tvm.ir import Expr, Var

from gqa_compiler.ir.dataflow import (
    Dataflow,
    Rewrite,
    dataflow_pass,
)
from gqa_compiler.ir.extents import dtype_of, tensor_type
from gqa_compiler.ir.ops.lookup import Lookup
from gqa_compiler.ir.ops.memory import QuantizedWeight, Stored, Weight
from gqa_compiler.ir.ops.operator import Panels, op_of, operands_of


@dataflow_pass
def pack_weights(flow: Dataflow, panels: Panels) -> Rewrite:
    multiplied = {flow.op(x) for call in flow.values.values() for x in _matrices(call).values()}

    def packed(weight: Stored, dtype: str) -> Var:
        panel = panels.quantized if isinstance(weight, QuantizedWeight) else panels.dense
        # Only kernels read it, through a pointer, so its shape no longer matters.
        return flow.emit(replace(weight, panel=panel).typed(tensor_type([], dtype)))

    def rewrite(_: Var, call: Expr) -> Expr | None:
        if (op := op_of(call)) is None:
            return None
        if isinstance(op, Lookup) and isinstance(table := flow.op(call.args[0]), Weight):
            tied = replace(table, transposed=not table.transposed)
            if tied in multiplied:
                return replace(op, panel=panels.dense)(packed(tied, op.table_dtype), call.args[1])
        stored = {
            name: packed(weight, dtype_of(x))
            for name, x in _matrices(call).items()
            if isinstance(weight := flow.op(x), Stored)
        }
        return op.packed(panels)(**operands_of(call) | stored) if stored else None

    return rewrite


def _matrices(call: Expr) -> dict[str, Expr]:
    inputs = op.inputs if (op := op_of(call)) else {}
    return {name: operands_of(call)[name] for name, x in inputs.items() if x and x.in_panels}
