"""Arithmetic on a graph's values, sealed in calls that TVM cannot see into.

TVM simplifies as if every number were an index: real, finite and never overflowing. A sealed
operation keeps its NaN, infinity, signed zero, rounding and wraparound until a target opens it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var

from gqa_compiler.support.dtypes import HALVES

LITERAL = "Literal"
COMPARISONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_SEALED = ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max", *COMPARISONS)
_PREFIX = "value."

Root = TypeVar("Root")
Apply = Callable[..., Expr]  # takes an operation's name, then its operands


def element_type(x: Expr) -> str:
    return str(x.ty.dtype).partition("x")[0]


def plain(name: str, *operands: Expr) -> Expr:
    """The TIR node of that name. Unlike Python's operators, it folds nothing."""
    return operands[0] if name == LITERAL else getattr(tirx, name)(*operands)


def operation(name: str, *operands: Expr) -> Expr:
    result = plain(name, *operands).ty
    if name != LITERAL and element_type(operands[0]) in HALVES:
        wide = operation(name, *(tirx.Cast("float32", x) for x in operands))
        return wide if name in COMPARISONS else tirx.Cast(result, wide)
    return tirx.call_pure_extern(result, _PREFIX + name, *operands)


def literal(value: float, dtype: str) -> Expr:
    if dtype == "uint64" and value >= 2**63:  # the code generators take only what int64 holds
        return tirx.Cast(dtype, literal(value - 2**64, "int64"))
    return operation(LITERAL, tirx.const(value, dtype))


def operation_name(x: Expr) -> str | None:
    """None unless it is sealed."""
    if not (isinstance(x, ir.Call) and x.args and isinstance(x.args[0], ir.StringImm)):
        return None
    name = str(x.args[0].value)
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None


def operands_of(x: Expr) -> list[Expr]:
    return list(x.args)[1:]


def _is_value(x: Expr) -> bool:
    """Whether it depends on more than indices and sizes."""
    found: list[Expr] = []
    tvm_ffi.structural_walk(x, ((ir.TensorLoad, ir.Call), found.append))
    return "float" in element_type(x) or any(
        isinstance(part, ir.TensorLoad) or not part.op.name.endswith("if_then_else")
        for part in found
    )


def sealed(root: Root, *, sizes_too: bool = False) -> Root:
    def seal(x: Expr) -> Expr:
        is_sealed = sizes_too or _is_value(x.a) or _is_value(x.b)
        return operation(type(x).__name__, x.a, x.b) if is_sealed else x

    kinds = tuple(getattr(tirx, name) for name in _SEALED)
    result: Root = tvm_ffi.structural_map(root, (kinds, seal))
    return result


def opened(call: ir.Call, apply: Apply) -> Expr:
    """A call in terms of `apply`, which need not know floored division, NE or a float's Max."""
    if (name := operation_name(call)) is None:
        return call
    operands = operands_of(call)
    if name == "NE":
        return tirx.Not(apply("EQ", *operands))
    if name in ("Min", "Max") and "float" in element_type(call):
        return with_names(lambda a, b: _extreme(name, a, b, apply), *operands)
    if name in ("FloorDiv", "FloorMod"):
        return with_names(lambda a, b: _floored(name, a, b, apply), *operands)
    return apply(name, *operands)


def with_names(formula: Callable[..., Expr], *operands: Expr) -> Expr:
    """Computes each operand once, however often the formula uses it."""
    names = [x if isinstance(x, Var) else Var("value", x.ty) for x in operands]
    result = formula(*names)
    for name, x in zip(names, operands, strict=True):
        result = result if name is x else tirx.Let(name, x, result)
    return result


def _extreme(name: str, a: Expr, b: Expr, apply: Apply) -> Expr:
    """A NaN on either side wins."""
    beyond = apply("GT" if name == "Max" else "LT", b, a)
    return tirx.Select(apply("EQ", b, b), tirx.Select(beyond, b, a), b)


def _floored(name: str, a: Expr, b: Expr, apply: Apply) -> Expr:
    zero, one = (tirx.const(n, element_type(a)) for n in range(2))

    def corrected(rest: Expr) -> Expr:
        above, below = (
            tirx.And(apply(sign, rest, zero), apply(sign, zero, b)) for sign in ("GT", "LT")
        )
        is_inexact = tirx.Or(above, below)
        if name == "FloorMod":
            return tirx.Select(is_inexact, apply("Add", rest, b), rest)
        return apply("Sub", apply("Div", a, b), tirx.Select(is_inexact, one, zero))

    return with_names(corrected, apply("Mod", a, b))


def with_type_replaced(function: tirx.PrimFunc, old: str, new: str) -> tirx.PrimFunc:
    """Through JSON, because TVM's own maps leave each expression the type that it had."""
    return ir.load_json(ir.save_json(function).replace(f'"dtype":"{old}"', f'"dtype":"{new}"'))
