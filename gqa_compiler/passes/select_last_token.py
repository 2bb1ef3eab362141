"""Lets a call ask for the last position's logits only, which is all that generation needs."""

from __future__ import annotations

from dataclasses import replace

from tvm import relax, te, tirx
from tvm.ir import Expr, Var

from gqa_compiler.ir.dataflow import (
    Dataflow,
    Rewrite,
    dataflow_pass,
)
from gqa_compiler.ir.decoder import LOGITS
from gqa_compiler.ir.extents import expression, shape_of
from gqa_compiler.ir.ops.linear import Product


@dataflow_pass
def select_last_token(flow: Dataflow) -> Rewrite | None:
    names = [info.name for info in flow.interface.outputs]
    if LOGITS not in names:
        return None
    logits = flow.output(LOGITS)
    linear = flow.op(logits)
    if not isinstance(linear, Product) or len(shape_of(logits)) != 3:
        return None
    if any(per_row for _, per_row in linear.operands):
        return None
    wanted = Var("last_token", "int64")
    flow.interface = replace(flow.interface, last_token=wanted)
    batch, sequence, _ = map(expression, shape_of(logits))
    kept = tirx.Select(wanted > 0, tirx.min(sequence, 1), sequence)

    def tail(x: te.Tensor, entry: Expr, row: Expr, channel: Expr) -> Expr:
        return x[entry, sequence - kept + row, channel]

    def rewrite(variable: Var, value: Expr) -> Expr | None:
        if not variable.same_as(flow.result):
            return None
        x, *others = flow.values[logits].args
        last = flow.emit(linear(flow.compute([batch, kept, linear.depth], tail, x), *others))
        flow.merge_origins(last, [logits])
        pairs = zip(names, flow.outputs, strict=True)
        return relax.Tuple([last if name == LOGITS else old for name, old in pairs])

    return rewrite
