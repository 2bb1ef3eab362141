"""Refutes systems of integer inequalities by Fourier-Motzkin elimination."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from gqa_compiler.ir.sizes.polynomial import Monomial, Poly

MAX_ROWS = 400  # elimination can grow exponentially; past this the system counts as solvable


@functools.lru_cache(maxsize=1 << 14)
def contradictory(system: frozenset[Poly]) -> bool:
    """True only if no integers make every polynomial >= 0. A product counts as one unknown."""
    unknowns = {monomial for row in system for monomial, _ in row.terms if monomial}
    natural = (Poly(((m, 1),)) for m in unknowns if not any(symbol.signed for symbol in m))
    rows = _tightest([*system, *natural])
    while len(rows) <= MAX_ROWS:
        if any(row.constant is not None for row in rows):
            return True
        if not rows:
            break
        rows = _tightest(_eliminate_one(rows))
    return False


def _tightest(rows: Iterable[Poly]) -> list[Poly]:
    """Rounds each bound to integers. Drops rows that always hold or that a parallel row implies."""
    bounds: dict[Poly, int] = {}
    for row in rows:
        variable = [(monomial, factor) for monomial, factor in row.terms if monomial]
        divisor = math.gcd(*(factor for _, factor in variable)) or 1
        bound = dict(row.terms).get((), 0) // divisor
        if variable or bound < 0:
            key = Poly(tuple((monomial, factor // divisor) for monomial, factor in variable))
            bounds[key] = min(bound, bounds.get(key, bound))
    return [key + bound for key, bound in bounds.items()]


def _eliminate_one(rows: list[Poly]) -> list[Poly]:
    sides: dict[Monomial, tuple[list[tuple[Poly, int]], list[tuple[Poly, int]]]] = {}
    for row in rows:
        for monomial, factor in row.terms:
            if monomial:
                sides.setdefault(monomial, ([], []))[factor < 0].append((row, abs(factor)))
    cheapest = min(sides, key=lambda m: (len(sides[m][0]) * len(sides[m][1]), m))
    lower, upper = sides[cheapest]
    untouched = [row for row in rows if cheapest not in dict(row.terms)]
    return untouched + [low * b + high * a for low, a in lower for high, b in upper]
