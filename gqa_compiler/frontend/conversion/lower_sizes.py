"""Writes sizes as the TIR extents of Relax types, and reads them back."""

from __future__ import annotations

import functools
import operator

from tvm import tirx
from tvm.ir import Expr, Var

from gqa_compiler.ir.extents import Extent, expression, truth
from gqa_compiler.ir.interface import Interface, Requirement, too_large
from gqa_compiler.ir.sizes.facts import Constraint, Definition, Facts
from gqa_compiler.ir.sizes.polynomial import Poly, Symbol
from gqa_compiler.ir.sizes.tensors import Element
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.faults import Fault


class SizeLowering:
    """Tells the interface how a run computes each symbol, once that symbol is used."""

    def __init__(self, facts: Facts, interface: Interface) -> None:
        self._facts, self._interface = facts, interface
        self._variables: dict[Symbol, Var] = {}
        self._symbols: dict[Var, Symbol] = {}
        self._extents: dict[Poly, Extent] = {}
        symbol = Symbol(interface.copies_cache.name, "flags")
        self._variables[symbol], self.copies_cache = interface.copies_cache, Poly.of(symbol)

    def variable(self, size: Poly) -> Var | None:
        """If the size is one symbol that has been used."""
        return next((self._variables.get(s) for s in size.symbols if size == Poly.of(s)), None)

    def extent(self, size: Poly, what: str = "its sizes") -> Extent:
        if size not in self._extents:
            for symbol in self._facts.in_order(size, self._variables):
                self._bind(symbol, what)
            terms = (
                functools.reduce(operator.mul, [self._variables[s] for s in monomial], factor)
                for monomial, factor in size.terms
            )
            self._extents[size] = functools.reduce(operator.add, terms, 0)
        return self._extents[size]

    def size(self, extent: Extent) -> Poly:
        if isinstance(extent, int | tirx.IntImm):
            return Poly.of(int(extent))
        if isinstance(extent, Var):
            return Poly.of(self._symbols[extent])
        combine = {
            tirx.Add: operator.add, tirx.Sub: operator.sub, tirx.Mul: operator.mul,
            tirx.Min: self._facts.minimum, tirx.Max: self._facts.maximum,
            tirx.FloorDiv: self._facts.floor_quotient,
        }[type(extent)]  # fmt: skip
        return self._facts.short(combine(self.size(extent.a), self.size(extent.b)))

    def fault(self, constraint: Constraint) -> Fault:
        broken = (
            tirx.any(*(self._expression(condition) < 0 for condition in option))
            for option in constraint.options
        )
        values = tuple(map(self._expression, constraint.values))
        return Fault(tirx.all(*broken), constraint.message, values)

    def _expression(self, size: Poly) -> Expr:
        return expression(self.extent(size))

    def _bind(self, symbol: Symbol, what: str) -> None:
        variable, interface = Var(symbol.name, "int64"), self._interface
        match self._facts.meanings.get(symbol):
            case Definition(operation, operands):
                interface.formulas[variable] = _formula(operation, *map(self._expression, operands))
                if operation == "same":  # products saturate
                    interface.requirements.append(Requirement("A size", too_large(variable)))
            case Element(tensor, offset):
                if (producer := tensor.producer()) is not None:
                    raise GqaError(
                        f"{what} must follow from constants, shapes or small integer inputs, so "
                        f"that sizes are known before a run, but {tensor.name!r} is computed from "
                        f"data by {producer.op_type}"
                    )
                names = [info.name for info in interface.inputs]
                interface.elements[variable] = names.index(tensor.name or ""), offset
        self._variables[symbol], self._symbols[variable] = variable, symbol


def _formula(operation: str, first: Expr, *rest: Expr) -> Expr:
    match operation:
        case "choose":
            return tirx.Select(first >= 0, *rest)
        case "broadcast":
            return tirx.Select(truth(first == 1), *rest, first)
        case "floor":
            return tirx.FloorDiv(first, *rest)
        case "truncate":
            return tirx.Div(first, *rest)
    return first
