"""Hides long size formulas from TVM's simplifier, which can take minutes to reason about them."""

from __future__ import annotations

from collections.abc import Mapping

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var
from tvm.tirx import PrimFunc

from gqa_compiler.ir.shapes import symbols_in

_CHOICES = (tirx.Min, tirx.Max, tirx.Select)
_MOST_CHOICES = 4  # in a formula that TVM may see


def with_named_sizes(
    function: PrimFunc, inputs: int, sizes: Mapping[Var, Expr]
) -> tuple[PrimFunc, list[Expr]]:
    """Each long formula becomes a parameter after the first `inputs`. Also returns the arguments.

    `sizes` has the caller's value for each of the function's symbols.
    """
    formulas: dict[Var, Expr] = {}

    def named(formula: Expr) -> Expr:
        choices: list[Expr] = []
        tvm_ffi.structural_walk(formula, (_CHOICES, choices.append))
        if len(choices) <= _MOST_CHOICES or not _is_size(formula, sizes):
            return formula
        same = (name for name, held in formulas.items() if tvm_ffi.structural_equal(held, formula))
        name = next(same, Var("formula", formula.ty))
        formulas[name] = formula
        return name

    short = tvm_ffi.structural_map(function, (_CHOICES, named), order="pre")
    if not formulas:
        return function, []
    declared = [*short.params[:inputs], *formulas, *short.params[inputs:]]
    arguments = [tvm_ffi.structural_map(x, (Var, sizes.__getitem__)) for x in formulas.values()]
    return PrimFunc(declared, short.body, short.ret_type, short.attrs), arguments


def _is_size(formula: Expr, sizes: Mapping[Var, Expr]) -> bool:
    others: list[Expr] = []
    tvm_ffi.structural_walk(formula, ((ir.TensorLoad, ir.Call, tirx.FloatImm), others.append))
    known = all(symbol in sizes for symbol in symbols_in(formula))
    return known and not others and str(formula.ty.dtype) == "int64"
