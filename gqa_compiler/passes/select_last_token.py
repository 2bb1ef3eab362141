"""Lets a call ask for the last position's logits only, which is all that generation needs."""

from __future__ import annotations

from tvm import IRModule, relax, te, tirx
from tvm.ir import Expr, Var

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.program import Program
from gqa_compiler.ir.shapes import dtype_of, expression, shape_of, tensor_type

LOGITS = "logits"


def select_last_token(program: Program) -> IRModule:
    flow, names = Dataflow(program.module), [info.name for info in program.interface.outputs]
    if LOGITS not in names:
        return program.module
    logits = flow.outputs[names.index(LOGITS)]
    linear = flow.op(logits)
    if not isinstance(linear, ops.Linear | ops.QuantizedLinear) or len(shape_of(logits)) != 3:
        return program.module
    if any(per_row for _, per_row in linear.operands):
        return program.module
    program.interface.last_token = wanted = Var("last_token", "int64")
    batch, sequence, width = map(expression, shape_of(logits))
    kept = tirx.Select(wanted > 0, tirx.min(sequence, 1), sequence)

    def tail(x: te.Tensor, entry: Expr, row: Expr, channel: Expr) -> Expr:
        return x[entry, sequence - kept + row, channel]

    def rewrite(variable: Var, value: Expr) -> Expr | None:
        if not variable.same_as(flow.function.body.body):
            return None
        x, *others, _ = ops.arguments_of(flow.values[logits])
        arguments = [flow.compute([batch, kept, linear.depth], tail, x), *others, batch * kept]
        new = flow.emit(
            ops.call(linear, arguments, tensor_type([batch, kept, width], dtype_of(logits)))
        )
        return relax.Tuple(
            [new if n == LOGITS else old for n, old in zip(names, flow.outputs, strict=True)]
        )

    return flow.rewritten(rewrite)
