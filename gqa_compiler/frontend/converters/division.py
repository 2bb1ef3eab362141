"""Div and Mod. A processor traps on an integer divisor of 0, and on the lowest integer over -1."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import aligned, cast, widened
from gqa_compiler.ir.extents import dtype_of
from gqa_compiler.support.errors import GqaError


def refuse_zero_divisor(context: Context, node: ir.Node) -> None:
    """For any node, before it is folded or converted."""
    if node.domain or node.op_type not in ("Div", "Mod") or "int" not in context.dtype(node, 1):
        return
    if isinstance(divisor := context.value(node, 1), np.ndarray):
        if not divisor.all():
            raise GqaError("it divides by zero")
        return
    for size in context.sizes_in(node, 1, "an integer divisor"):
        context.facts.check(((size - 1,), (-size - 1,)), "it divides by zero")


def _float_operands(context: Context, node: ir.Node) -> list[Expr]:
    return aligned(context, [context.tensor(node, 0), context.tensor(node, 1)])


def _integer_operands(context: Context, node: ir.Node) -> list[Expr]:
    """The dividend and a divisor that cannot trap. If -1 was made 1, the quotient's sign too."""
    dividend, known, dtype = context.tensor(node, 0), context.value(node, 1), context.dtype(node, 1)
    if isinstance(known, np.ndarray):
        if not (known == -1).any():
            return aligned(context, [dividend, context.tensor(node, 1)])
        parts = np.where(known == -1, 1, known), np.where(known == -1, -1, 1)
        return aligned(context, [dividend, *(context.materialized(x.astype(dtype)) for x in parts)])
    op, given = relax.op, context.tensor(node, 1)
    one, minus_one = (relax.const(n, dtype) for n in (1, -1))
    flips = context.emit(op.equal(given, minus_one))
    traps = op.logical_or(flips, op.equal(given, relax.const(0, dtype)))
    divisor, sign = op.where(traps, one, given), op.where(flips, minus_one, one)
    return aligned(context, [dividend, context.emit(divisor), context.emit(sign)])


@converts("Div")
def _quotient(context: Context, node: ir.Node) -> Value:
    if "float" in context.dtype(node, 1):
        return relax.op.divide(*_float_operands(context, node))
    dividend, divisor, *sign = _integer_operands(context, node)
    quotient = relax.op.divide(dividend, divisor)
    return relax.op.multiply(quotient, *sign) if sign else quotient


@converts("Mod")
def _remainder(context: Context, node: ir.Node) -> Value:
    op, dtype, truncates = relax.op, context.dtype(node, 1), node.attributes.get_int("fmod", 0)
    if truncates not in (0, 1):
        raise GqaError(f"fmod={truncates} is neither 0 nor 1")
    operands = (_float_operands if "float" in dtype else _integer_operands)(context, node)
    dividend, divisor = (widened(context, tensor) for tensor in operands[:2])
    rest = context.emit(op.mod(dividend, divisor))
    if not truncates and not dtype.startswith("uint"):
        # TVM's floor_mod divides first, which loses large quotients and infinite divisors.
        zero = relax.const(0, dtype_of(divisor))
        wrong_sign = op.logical_or(
            op.logical_and(op.less(rest, zero), op.greater(divisor, zero)),
            op.logical_and(op.greater(rest, zero), op.less(divisor, zero)),
        )
        rest = context.emit(op.where(wrong_sign, op.add(rest, divisor), rest))
    return cast(context, rest, dtype)
