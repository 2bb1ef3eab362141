"""Turns each ordinary operator into TVM's loops, without showing TVM the graph's constants."""

from __future__ import annotations

from tvm import IRModule, ir, relax, topi
from tvm.ir import Expr

from gqa_compiler.ir import values
from gqa_compiler.ir.dataflow import (
    tvm_pass,
)
from gqa_compiler.ir.extents import dtype_of, shape_of

# TVM would write a scalar operand of these into the formula, and then drop the x of x * 0.
_BINARY = (
    "add", "subtract", "multiply", "divide", "floor_divide", "mod", "floor_mod", "power",
    "minimum", "maximum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
)  # fmt: skip


@tvm_pass
def legalize_ops(module: IRModule) -> IRModule:
    return relax.transform.LegalizeOps({f"relax.{name}": _binary for name in _BINARY})(module)


def _binary(builder: relax.BlockBuilder, call: ir.Call) -> Expr:
    name, (left, right) = call.op.name.removeprefix("relax."), call.args
    formula = getattr(topi, name)
    if (known := _literal(right)) is not None:
        return builder.call_te(lambda x: formula(x, known), left, primfunc_name_hint=name)
    if (known := _literal(left)) is not None:
        return builder.call_te(lambda x: formula(known, x), right, primfunc_name_hint=name)
    return builder.call_te(formula, left, right)


def _literal(tensor: Expr) -> Expr | None:
    if not isinstance(tensor, ir.GenericConst) or shape_of(tensor):
        return None
    return values.literal(tensor.value.numpy().item(), dtype_of(tensor))
