"""Proves a claim about every element of a tensor, by cases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gqa_compiler.ir.sizes.facts import Conditions, Facts, negated
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly
from gqa_compiler.support.errors import Unproven

MAX_CASES = 256

Result = TypeVar("Result")


@dataclass
class Case:
    """One branch of a proof: the facts, and what the branch assumes on top."""

    facts: Facts
    given: Conditions = ()
    untried: list[Conditions] | None = field(default=None, repr=False)  # None forbids branching

    def proves(self, *conditions: Poly) -> bool:
        return self.facts.proves(*conditions, given=self.given)

    def equal(self, left: Sequence[Poly], right: Sequence[Poly]) -> bool:
        return self.facts.equal(left, right, self.given)

    def holds(self, condition: Poly) -> bool:
        """Where it may go either way, assumes that it holds and queues the other branch."""
        if self.proves(condition):
            return True
        if self.proves(negated(condition)):
            return False
        if self.untried is None:
            raise Unproven("a size depends on a comparison that can go either way")
        self.untried.append((*self.given, negated(condition)))
        self.given += (condition,)
        return True

    def flag(self, condition: Poly) -> Poly:
        return ONE if self.holds(condition) else ZERO

    def divmod(self, dividend: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        if divisor == ZERO:
            raise Unproven("a size is divided by zero")
        quotient, rest = dividend.long_division(divisor)
        for borrow in (0, 1):
            remainder = rest + divisor * borrow
            if self.proves(remainder, divisor - 1 - remainder):
                return quotient - borrow, remainder
        if divisor.constant is None or divisor.constant < 0:
            raise Unproven("an index is divided by a size that is not constant")
        carry = self.facts.floor_quotient(rest, divisor)
        return quotient + carry, rest - carry * divisor


def any_index(facts: Facts, rank: int) -> Dims:
    return tuple(facts.unknown(("index", axis)) for axis in range(rank))


def for_every_index(
    facts: Facts, shape: Dims, visit: Callable[[Case, Dims], Result]
) -> list[tuple[Case, Result]]:
    """Calls `visit` on cases that together cover every index of every possible shape."""
    index = any_index(facts, len(shape))
    untried = [tuple(size - 1 - at for size, at in zip(shape, index, strict=True))]
    results: list[tuple[Case, Result]] = []
    while untried:
        if len(results) == MAX_CASES or facts.is_exhausted:
            raise Unproven("there are too many cases to check")
        case = Case(facts, untried.pop(), untried)
        results.append((case, visit(case, index)))
    return results


def holds_at_every_index(facts: Facts, shape: Dims, check: Callable[[Case, Dims], bool]) -> bool:
    def insist(case: Case, index: Dims) -> None:
        if not check(case, index):
            raise Unproven("the check fails in one case")

    try:
        for_every_index(facts, shape, insist)
    except Unproven:
        return False
    return True
