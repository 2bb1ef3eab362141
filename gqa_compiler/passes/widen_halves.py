"""Keeps what 16-bit operators pass to each other in float32, as ONNX Runtime does on a CPU.

A computed 16-bit tensor gets a twin that was never rounded. Arithmetic reads the twins. Outputs,
attention and experts read the rounded tensors, and whichever nothing reads is dropped. So weights
and caches, and all that is only moved from them, keep their 16 bits.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from tvm import IRModule, ir, relax
from tvm.ir import Expr, Var

from gqa_compiler.ir.dataflow import (
    Dataflow,
    Rewrite,
    operands,
    rewritten,
    tvm_pass,
)
from gqa_compiler.ir.extents import dtype_of, tensor_type
from gqa_compiler.ir.ops.linear import Product
from gqa_compiler.ir.ops.memory import View
from gqa_compiler.ir.ops.operator import op_of, operator_name
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.ir.values import with_type_replaced
from gqa_compiler.support.dtypes import HALVES

# These round nothing, or only as their converter chose to.
_MOVING = ("relax.call_tir", "relax.concat", "relax.permute_dims", "relax.where")


@tvm_pass
def widen_halves(module: IRModule) -> IRModule:
    def plan(flow: Dataflow) -> Rewrite | None:
        has_halves = any(map(_is_half, [*flow.function.params, *flow.values]))
        return _Widener(flow).rewrite if has_halves else None

    widened = rewritten(module, plan)
    return module if widened is module else relax.transform.CanonicalizeBindings()(widened)


def _is_half(x: Expr) -> bool:
    return isinstance(x.ty, relax.TensorType) and dtype_of(x) in HALVES


def _wide_type(ty: ir.Type) -> ir.Type | list[ir.Type]:
    if isinstance(ty, ir.TupleType):
        return list(map(_wide_type, ty.fields))
    return tensor_type(ty.shape.values, "float32") if str(ty.dtype) in HALVES else ty


class _Widener:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._twins: dict[Expr, Expr] = {}

    def rewrite(self, variable: Var, value: Expr) -> Expr | None:
        name, op = operator_name(value), op_of(value)
        has_twins = any(x in self._twins for x in operands(value))
        if isinstance(value, ir.TupleGetItem) and has_twins:
            return self._beside(
                variable, relax.TupleGetItem(self._twins[value.tuple_value], value.index)
            )
        if name is None:
            return None
        if op is not None:
            if isinstance(op, Product) and _is_half(variable):
                return self._instead(variable, self._product(op, value))
            if isinstance(op, View) and has_twins:
                twin = op.typed(_wide_type(value.ty), self._wide(value.args[0]))
                return self._beside(variable, twin)
            if isinstance(op, RmsNorm) and has_twins and not self._is_beside_a_norm(variable):
                return self._beside(variable, self._norm(op, value))
            return None
        if name == "relax.astype":
            return self._cast(variable, *value.args)
        if name in _MOVING:
            return self._beside(variable, self._operator(value)) if has_twins else None
        if _is_half(variable):
            return self._instead(variable, self._operator(value))
        return self._operator(value) if any(map(_is_half, value.args)) else None

    def _beside(self, variable: Var, twin: Expr) -> Expr | None:
        """The original stays, so that 16 bits that are only moved are never widened."""
        if isinstance(variable.ty, relax.TensorType) and not _is_half(variable):
            return twin
        self._twins[variable] = self._flow.emit(twin)
        return None

    def _instead(self, variable: Var, twin: Expr) -> Expr:
        self._twins[variable] = self._flow.emit(twin)
        return relax.op.astype(self._twins[variable], dtype_of(variable))

    def _wide(self, x: Expr) -> Expr:
        if isinstance(x, ir.Tuple):
            return relax.Tuple(list(map(self._wide, x.fields)))
        if x in self._twins or not _is_half(x):
            return self._twins.get(x, x)
        if isinstance(x, ir.GenericConst):
            return relax.const(x.value.numpy().astype(np.float32), "float32")
        return self._flow.emit(relax.op.astype(x, "float32"))  # for each reader, to fuse with it

    def _cast(self, variable: Var, source: Expr) -> Expr | None:
        dtype = dtype_of(variable)
        if dtype == dtype_of(source):  # it was `rounded`, and so has no twin
            return source
        unrounded = self._twins.get(source, source)
        wanted = "float32" if dtype in HALVES else dtype
        if dtype_of(unrounded) != wanted:
            unrounded = relax.op.astype(unrounded, wanted)
        if dtype not in HALVES:
            return unrounded
        self._twins[variable] = self._flow.emit(unrounded)
        return relax.op.astype(self._twins.get(source, source), dtype)

    def _operator(self, call: ir.Call) -> Expr:
        if operator_name(call) != "relax.call_tir":
            return ir.Call(call.op, list(map(self._wide, call.args)), call.attrs)
        name, arguments = call.args
        function = self._flow.module[name]
        for half in HALVES:
            function = with_type_replaced(function, half, "float32")
        name = self._flow.add_function(function, name.name_hint)
        return relax.call_tir(name, self._wide(arguments), _wide_type(call.ty))

    def _product(self, op: Product, call: Expr) -> Expr:
        x, *others = call.args
        wide = replace(op, output_dtype="float32", wide_input=x in self._twins)
        return wide(self._twins.get(x, x), *others)

    def _norm(self, op: RmsNorm, call: Expr) -> Expr:
        *addends, weight = call.args
        wide = replace(op, dtype="float32", output_dtype="float32")
        return wide(*map(self._wide, addends), weight)

    def _is_beside_a_norm(self, norm: Var) -> bool:
        """Then ONNX Runtime runs it in 16 bits too, as in the residual stream of fused exports."""
        flow = self._flow

        def is_item(x: Expr) -> bool:
            return isinstance(flow.values.get(x), ir.TupleGetItem)

        before = [
            flow.values[x].tuple_value if is_item(x) else x for x in operands(flow.values[norm])
        ]
        after = [y for x in flow.users[norm] for y in (flow.users[x] if is_item(x) else [x])]
        return any(isinstance(flow.op(x), RmsNorm) for x in [*before, *after])
