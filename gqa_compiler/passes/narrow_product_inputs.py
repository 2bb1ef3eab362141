"""Gives a product with 16-bit weights a 16-bit input, where the target needs that."""

from __future__ import annotations

import functools
from dataclasses import replace

from tvm import IRModule, relax
from tvm.ir import Expr, Var
from tvm.ir.transform import PassContext, module_pass

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.shapes import shape_of, tensor_type

_PEAK = 2.0**15  # of a row of float16, once it is scaled
_LEAST, _MOST = 2.0**-100, 2.0**113  # the factors of a row of zeros, and of one with an infinity


@module_pass(opt_level=0)
class NarrowProductInputs:
    """Each row is scaled into float16's range, and its products are scaled back."""

    def __init__(self, is_needed: bool) -> None:
        self._is_needed = is_needed

    def transform_module(self, module: IRModule, _: PassContext) -> IRModule:
        if not self._is_needed:
            return module
        flow = Dataflow(module)
        scaled = functools.cache(functools.partial(_scaled, flow))
        calls: dict[Expr, Expr] = {}

        @functools.cache
        def narrowed(x: Expr, dtype: str) -> Expr:
            call = calls.get(x, flow.values.get(x))
            if not isinstance(op := ops.op_of(call), ops.Product):
                return flow.emit(relax.op.astype(x, dtype))
            result = tensor_type(shape_of(x), dtype)
            return flow.emit(
                ops.call(replace(op, output_dtype=dtype), ops.arguments_of(call), result)
            )

        def rewrite(variable: Var, value: Expr) -> Expr | None:
            if not (isinstance(op := ops.op_of(value), ops.Product) and op.wide_input):
                return None
            x, *others, rows = ops.arguments_of(value)
            op = replace(op, wide_input=False)
            if op.dtype == "bfloat16" or _is_inside_a_fused_layer(flow, x):
                arguments = [narrowed(x, op.dtype), *others, rows]
            else:
                x, factors = scaled(x)
                formula = _scaled_back(op.formula, ("operand", len(op.operands)))
                operands = (*op.operands, ("float32", True))
                op = replace(op, formula=formula, operands=operands, row_factors=True)
                arguments = [x, *others, factors, rows]
            calls[variable] = ops.call(op, arguments, variable.ty)
            return calls[variable]

        return flow.rewritten(rewrite)


def _is_inside_a_fused_layer(flow: Dataflow, x: Expr) -> bool:
    """Whether a product made it from a 16-bit norm. Scaling would add two kernels to each layer."""
    if not isinstance(op := flow.op(x), ops.Product) or op.wide_input:
        return False
    source = ops.arguments_of(flow.values[x])[0]
    norm = getattr(flow.values.get(source), "tuple_value", source)
    return isinstance(flow.op(norm), ops.RmsNorm)


def _scaled(flow: Dataflow, x: Expr) -> tuple[Expr, Expr]:
    """The float16 rows, and what each was divided by."""
    op = relax.op
    needed = flow.emit(op.abs(x))  # by each element; before the maximum, this fuses with it
    for combine, operand in [(op.multiply, 1 / _PEAK), (op.maximum, _LEAST), (op.minimum, _MOST)]:
        needed = flow.emit(combine(needed, relax.const(operand, "float32")))
    factors = flow.emit(op.max(needed, axis=-1, keepdims=True))
    return flow.emit(op.astype(flow.emit(op.divide(x, factors)), "float16")), factors


def _scaled_back(formula: ops.Formula, factor: ops.Formula) -> ops.Formula:
    if formula[0] == "product":
        return ("multiply", formula, factor)
    return tuple(_scaled_back(x, factor) if isinstance(x, tuple) else x for x in formula)
