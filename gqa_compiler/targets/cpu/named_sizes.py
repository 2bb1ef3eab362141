"""Hides long size formulas from TVM's simplifier, which can take minutes to reason about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var
from tvm.tirx import PrimFunc

from gqa_compiler.schedules.emit import kernel_name
from gqa_compiler.shapes import symbols_in

_CHOICES = (tirx.Min, tirx.Max, tirx.Select)
_MOST_CHOICES = 4  # in a formula that TVM may see


def with_named_sizes(
    lower: Callable[[PrimFunc, int, Sequence[Var]], PrimFunc],
    function: PrimFunc,
    inputs: int,
    sizes: Sequence[Var],
) -> PrimFunc:
    """As `lower`, which gets each such formula as one more size. The kernel then computes them."""
    known = {*sizes, *(p for p in function.params if not isinstance(p.ty, tirx.BufferType))}
    formulas: dict[Var, Expr] = {}

    def named(formula: Expr) -> Expr:
        choices: list[Expr] = []
        tvm_ffi.structural_walk(formula, (_CHOICES, choices.append))
        is_size = known.issuperset(symbols_in(formula)) and not _reads_data(formula)
        if len(choices) <= _MOST_CHOICES or not is_size:
            return formula
        same = (name for name, held in formulas.items() if tvm_ffi.structural_equal(held, formula))
        name = next(same, Var("formula", formula.ty))
        formulas[name] = formula
        return name

    short = tvm_ffi.structural_map(function, (_CHOICES, named), order="pre")
    if not formulas:
        return lower(function, inputs, sizes)
    declared = [*short.params[:inputs], *formulas, *short.params[inputs:]]
    short = PrimFunc(declared, short.body, short.ret_type, short.attrs)
    kernel = lower(short, inputs + len(formulas), sizes)
    binds = [tirx.Bind(name, _without_floors(formula)) for name, formula in formulas.items()]
    parameters = [p for p in kernel.params if p not in formulas]
    result = PrimFunc(
        parameters, tirx.SeqStmt([*binds, kernel.body]), kernel.ret_type, kernel.attrs
    )
    name = kernel_name("generic", tvm_ffi.structural_hash(function))
    return result.with_attr("global_symbol", name)


def _reads_data(formula: Expr) -> bool:
    found: list[Expr] = []
    tvm_ffi.structural_walk(formula, ((ir.TensorLoad, ir.Call), found.append))
    return bool(found)


def _without_floors(formula: Expr) -> Expr:
    """The toolchain divides as if nothing were negative, and parts of a formula may be."""

    def modulo(x: Expr) -> Expr:
        return tirx.Mod(tirx.Mod(x.a, x.b) + x.b, x.b)

    return tvm_ffi.structural_map(
        formula,
        [(tirx.FloorMod, modulo), (tirx.FloorDiv, lambda x: tirx.Div(x.a - modulo(x), x.b))],
    )
