"""What is known about sizes whenever the graph runs, and proofs by cases from it.

A condition is a polynomial that stands for `polynomial >= 0`. Every answer errs one way only:
something true may go unproved, but nothing false is proved.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gqa_compiler.frontend.rewrites.analysis.inequalities import contradictory
from gqa_compiler.frontend.rewrites.analysis.polynomial import ONE, ZERO, Dims, Poly, Symbol

MAX_CASES = 256
# In one proof. Leaving a fact out only makes it weaker.
MAX_FACTS, MAX_DISJUNCTIONS = 48, 12
MAX_FACTORS = 32  # in a polynomial, before it gets a symbol of its own
# Inequalities that the searches may look at: for a model, and for each of its nodes. The most that
# an export has needed is 12,000. After that, only what needs no search is proved.
BASE_EFFORT, NODE_EFFORT = 40_000, 20

Conditions = tuple[Poly, ...]
Result = TypeVar("Result")


class Unproven(Exception):
    """The analysis cannot show what a rewrite needs. The message is the reason for the user."""


def equals(left: Poly, right: Poly | int) -> Conditions:
    return left - right, -(left - right)


def negated(condition: Poly) -> Poly:
    return -condition - 1


def _broadcasts(left: Poly, right: Poly) -> tuple[Conditions, ...]:
    return equals(left, right), equals(right, 1), equals(left, 1)


def _is_plain(condition: Poly) -> bool:
    """It holds whatever the facts are."""
    return contradictory(frozenset([negated(condition)]))


def _symbols(polys: Iterable[Poly]) -> frozenset[Symbol]:
    return frozenset().union(*(poly.symbols for poly in polys))


@dataclass(frozen=True, eq=False)
class _Fact:
    options: tuple[Conditions, ...]  # one of them holds
    defines: Symbol | None = None
    restricts: frozenset[Symbol] = frozenset()

    def bears_on(self, symbols: set[Symbol]) -> bool:
        if self.defines is None:
            return not self.restricts.isdisjoint(symbols)
        return self.defines in symbols or (bool(self.restricts) and self.restricts <= symbols)


@dataclass(frozen=True)
class Requirement:
    """What a run must be checked for. Each {} in the message takes one of the values."""

    options: tuple[Conditions, ...]  # one of them must hold
    message: str
    values: Dims
    checker: Hashable  # the node that fails by itself unless it holds, if any


class Facts:
    def __init__(self, nodes: int = 0) -> None:
        self._effort_left = BASE_EFFORT + NODE_EFFORT * nodes
        self._facts: dict[Symbol, list[_Fact]] = {}  # by the symbols that they may bear on
        self.requirements: list[Requirement] = []
        self.checker: Hashable = None  # of the requirements that are being recorded
        # Each derived symbol's operation and operands, after those of the symbols that it uses.
        self.definitions: dict[Symbol, tuple[str, Dims]] = {}
        self._symbols: dict[Hashable, Symbol] = {}
        self._answers: dict[frozenset[Poly], bool] = {}

    @property
    def is_exhausted(self) -> bool:
        return self._effort_left < 0

    def unknown(self, key: Hashable, *, signed: bool = False) -> Poly:
        """An integer about which nothing is known. Equal keys give the same one."""
        return Poly.of(self._symbols.setdefault(key, Symbol(f"#{len(self._symbols)}", signed)))

    def key_of(self, symbol: Symbol) -> Hashable:
        return next((key for key, known in self._symbols.items() if known == symbol), None)

    def check(self, options: tuple[Conditions, ...], message: str, *values: Poly) -> None:
        """Has each run checked for one of the options, without using that in proofs."""
        if not any(all(map(_is_plain, option)) for option in options):
            self.requirements.append(Requirement(options, message, values, self.checker))

    def require(self, conditions: Conditions, message: str, *values: Poly) -> None:
        """Has each run checked for the conditions, which are facts from now on."""
        if self.proves(*conditions):
            return
        if not self.possible(*conditions):
            raise Unproven(message.format(*values))
        self.requirements.append(Requirement((conditions,), message, values, self.checker))
        self._add(_Fact((conditions,), restricts=_symbols(conditions)))

    def require_equal(self, left: Poly, right: Poly, message: str) -> None:
        self.require(equals(left, right), message, left, right)

    def require_at_most(self, left: Poly, right: Poly, message: str) -> None:
        self.require((right - left,), message, left, right)

    def possible(self, *conditions: Poly) -> bool:
        system = frozenset(conditions)
        if system not in self._answers:
            self._answers[system] = not contradictory(system) and self._search(system)
        return self._answers[system]

    def proves(self, *conditions: Poly, given: Conditions = ()) -> bool:
        return not any(self.possible(*given, negated(condition)) for condition in conditions)

    def equal(self, left: Sequence[Poly], right: Sequence[Poly], given: Conditions = ()) -> bool:
        return len(left) == len(right) and all(
            a == b or self.proves(*equals(a, b), given=given)
            for a, b in zip(left, right, strict=True)
        )

    def choose(self, condition: Poly, then: Poly, otherwise: Poly) -> Poly:
        opposite = negated(condition)
        if self.equal([then], [otherwise], given=(opposite,)):
            return then
        if self.equal([then], [otherwise], given=(condition,)):
            return otherwise
        return self._define(
            ("choose", (condition, then, otherwise)),
            lambda x: ((condition, *equals(x, then)), (opposite, *equals(x, otherwise))),
            natural=self.proves(then, given=(condition,))
            and self.proves(otherwise, given=(opposite,)),
        )

    def maximum(self, left: Poly, right: Poly) -> Poly:
        return self.choose(left - right, left, right)

    def minimum(self, left: Poly, right: Poly) -> Poly:
        return self.choose(right - left, left, right)

    def broadcast(self, left: Poly, right: Poly) -> Poly:
        if left == ONE or right == ONE:
            return right if left == ONE else left
        if left.constant is not None and right.constant is not None and left != right:
            raise Unproven(f"the sizes {left} and {right} do not broadcast")
        if self.equal([left], [right]):
            return left if right.constant is None else right
        self.check(_broadcasts(left, right), "sizes {} and {} do not broadcast", left, right)
        if left.constant is not None or right.constant is not None:
            return right if left.constant is None else left
        left, right = sorted((left, right), key=lambda size: size.terms)
        return self._define(
            ("broadcast", (left, right)),
            lambda x: tuple(
                (*equals(x, size), *fit)
                for size, fit in zip((left, left, right), _broadcasts(left, right), strict=True)
            ),
            natural=True,
            restricts=left.symbols | right.symbols,
        )

    def short(self, size: Poly) -> Poly:
        """The same size. Products of sums would otherwise grow exponentially."""
        if sum(len(monomial) for monomial, _ in size.terms) <= MAX_FACTORS:
            return size
        return self._define(("same", (size,)), lambda x: (equals(x, size),), self.proves(size))

    def floor_quotient(self, dividend: Poly, divisor: int) -> Poly:
        if dividend.constant is not None:
            return Poly.of(dividend.constant // divisor)
        return self._define(
            ("quotient", (dividend, Poly.of(divisor))),
            lambda x: ((dividend - x * divisor, x * divisor + divisor - 1 - dividend),),
            natural=self.proves(dividend),
        )

    def _define(
        self,
        key: tuple[str, Dims],
        options: Callable[[Poly], tuple[Conditions, ...]],
        natural: bool,
        restricts: frozenset[Symbol] = frozenset(),
    ) -> Poly:
        is_new = key not in self._symbols
        result = self.unknown(key, signed=not natural)
        if is_new:
            self.definitions[self._symbols[key]] = key
            self._add(_Fact(options(result), self._symbols[key], restricts))
        return result

    def _add(self, fact: _Fact) -> None:
        for symbol in sorted(fact.restricts | ({fact.defines} if fact.defines else set())):
            self._facts.setdefault(symbol, []).append(fact)
        if fact.restricts:
            self._answers.clear()

    def _search(self, system: frozenset[Poly]) -> bool:
        if self.is_exhausted:
            return True
        symbols, pending = set(_symbols(system)), sorted(_symbols(system))
        relevant: list[_Fact] = []
        while pending and len(relevant) < MAX_FACTS:  # the nearest first
            for fact in self._facts.get(pending.pop(0), [])[:MAX_FACTS]:
                if fact.bears_on(symbols) and fact not in relevant:
                    relevant.append(fact)
                    new = _symbols(c for option in fact.options for c in option) - symbols
                    symbols |= new
                    pending += sorted(new)
        certain = [fact.options[0] for fact in relevant if len(fact.options) == 1]
        disjunctions = [fact.options for fact in relevant if len(fact.options) > 1]
        return self._satisfiable(system.union(*certain), disjunctions[:MAX_DISJUNCTIONS])

    def _satisfiable(
        self, system: frozenset[Poly], disjunctions: list[tuple[Conditions, ...]]
    ) -> bool:
        self._effort_left -= len(system)
        if self.is_exhausted:
            return True
        if contradictory(system):
            return False
        return not disjunctions or any(
            self._satisfiable(system.union(option), disjunctions[1:]) for option in disjunctions[0]
        )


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

    def is_zero(self, value: Poly) -> bool:
        return all(self.holds(condition) for condition in equals(value, ZERO))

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
        carry = self.facts.floor_quotient(rest, divisor.constant)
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
