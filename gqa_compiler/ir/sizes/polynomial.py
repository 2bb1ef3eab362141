"""Integer polynomials over sizes and indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gqa_compiler.support.fork_safe import cached_property


class Symbol(NamedTuple):
    name: str
    scope: str = ""  # tells apart symbols of one name
    signed: bool = False  # sizes and indices are never negative


Monomial = tuple[Symbol, ...]


@dataclass(frozen=True)
class Poly:
    terms: tuple[tuple[Monomial, int], ...]  # leading term first; no zero coefficient

    @staticmethod
    def of(value: Poly | Symbol | int) -> Poly:
        if isinstance(value, Poly):
            return value
        return Poly.sum([((value,), 1) if isinstance(value, Symbol) else ((), int(value))])

    @staticmethod
    def sum(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        totals: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            totals[monomial] = totals.get(monomial, 0) + coefficient
        kept = (term for term in totals.items() if term[1])
        return Poly(tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0]))))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(symbol for monomial, _ in self.terms for symbol in monomial)

    @property
    def constant(self) -> int | None:
        """The value, if it depends on no symbol."""
        return None if self.symbols else dict(self.terms).get((), 0)

    def __add__(self, other: Poly | int) -> Poly:
        return Poly.sum(self.terms + Poly.of(other).terms)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __neg__(self) -> Poly:
        return Poly(tuple((monomial, -coefficient) for monomial, coefficient in self.terms))

    def __mul__(self, other: Poly | int) -> Poly:
        return Poly.sum(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in Poly.of(other).terms
        )

    def long_division(self, divisor: Poly) -> tuple[Poly, Poly]:
        """`quotient * divisor + rest == self`. Nothing is promised about the rest's range."""
        lead, factor = divisor.terms[0]
        for monomial, coefficient in self.terms:
            if coefficient % factor == 0 and Counter(lead) <= Counter(monomial):
                others = tuple((Counter(monomial) - Counter(lead)).elements())
                part = Poly(((others, coefficient // factor),))
                quotient, rest = (self - part * divisor).long_division(divisor)
                return quotient + part, rest
        return ZERO, self

    def __str__(self) -> str:
        def show(monomial: Monomial, coefficient: int) -> str:
            factor = [] if coefficient == 1 and monomial else [str(coefficient)]
            return "*".join(factor + [symbol.name for symbol in monomial])

        return " + ".join(show(*term) for term in self.terms) or "0"


ZERO = Poly.of(0)
ONE = Poly.of(1)
Dims = tuple[Poly, ...]  # a shape, or an index into one


def product(factors: Iterable[Poly]) -> Poly:
    result = ONE
    for factor in factors:
        result *= factor
    return result
