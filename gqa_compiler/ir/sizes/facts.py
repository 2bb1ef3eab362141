"""What is known about sizes whenever the graph runs, and what each run must be checked for.

A condition is a polynomial that stands for `polynomial >= 0`. A size that is no polynomial, such as
a maximum, gets a symbol of its own, so formulas never nest. Every answer errs one way only:
something true may go unproved, but nothing false is proved.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gqa_compiler.ir.sizes.inequalities import contradictory
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly, Symbol
from gqa_compiler.support.errors import Unproven

# In one proof. Leaving a fact out only makes it weaker, and each disjunction multiplies its cost.
MAX_FACTS, MAX_DISJUNCTIONS = 48, 12
MAX_FACTORS = 32  # in a polynomial, before it gets a symbol of its own
# Inequalities that the searches may look at: for a model, and for each of its nodes. The most that
# an export has needed is 12,000. After that, only what needs no search is proved.
BASE_EFFORT, NODE_EFFORT = 40_000, 20
UNKNOWN = "unknown"  # the scope of the symbols that no file names

Conditions = tuple[Poly, ...]  # all of them hold
Options = tuple[Conditions, ...]  # one of them holds
Operation = Literal["choose", "broadcast", "floor", "truncate", "same"]


class Definition(NamedTuple):
    operation: Operation
    operands: Dims


@dataclass(frozen=True)
class Constraint:
    """What a run must be checked for. Each {} in the message takes one of the values."""

    options: Options
    message: str
    values: Dims
    checker: Hashable = None  # the node, if any, that fails by itself unless it holds


@dataclass(frozen=True, eq=False)
class _Fact:
    options: Options
    defines: Symbol | None = None
    restricts: frozenset[Symbol] = frozenset()

    def bears_on(self, symbols: set[Symbol]) -> bool:
        if self.defines is None:
            return not self.restricts.isdisjoint(symbols)
        return self.defines in symbols or (bool(self.restricts) and self.restricts <= symbols)


def equals(left: Poly, right: Poly | int) -> Conditions:
    return left - right, -(left - right)


def negated(condition: Poly) -> Poly:
    return -condition - 1


def symbols_of(polys: Iterable[Poly]) -> frozenset[Symbol]:
    return frozenset().union(*(poly.symbols for poly in polys))


class Facts:
    def __init__(self, nodes: int = 0, disjunctions: int = MAX_DISJUNCTIONS) -> None:
        self._most_disjunctions = disjunctions
        self.constraints: list[Constraint] = []  # whoever writes a check takes its constraint out
        self.checker: Hashable = None  # of the constraints that are being recorded
        self.meanings: dict[Symbol, Hashable] = {}  # the key or the definition of each unknown
        self.fixed: dict[Poly, int] = {}  # sizes that must equal a constant
        self._effort_left = BASE_EFFORT + NODE_EFFORT * nodes
        self._facts: dict[Symbol, list[_Fact]] = {}  # by the symbols that they may bear on
        self._unknowns: dict[Hashable, Poly] = {}
        self._checked: set[tuple[Options, bool]] = set()
        self._answers: dict[frozenset[Poly], bool] = {}

    # Proofs.

    @property
    def is_exhausted(self) -> bool:
        return self._effort_left < 0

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

    # Constraints.

    def check(self, options: Options, message: str, *values: Poly, own: bool = True) -> None:
        """Has each run checked for one of the options, without using that in proofs.

        `own` is false if the operator's definition allows what the check refuses.
        """
        if all(contradictory(frozenset(option)) for option in options):
            raise Unproven(message.format(*values))
        is_plain = any(all(contradictory(frozenset([negated(c)])) for c in o) for o in options)
        if not is_plain and (options, own) not in self._checked:
            self._checked.add((options, own))
            checker = self.checker if own else None
            self.constraints.append(Constraint(options, message, values, checker))

    def require(self, holds: Conditions, message: str, *values: Poly, own: bool = True) -> None:
        """Has each run checked for the conditions, which are facts from now on."""
        if self.proves(*holds):
            return
        if not self.possible(*holds):
            raise Unproven(message.format(*values))
        self.check((holds,), message, *values, own=own)
        self._add(_Fact((holds,), restricts=symbols_of(holds)))

    def require_equal(self, have: Poly, want: Poly, message: str) -> None:
        if have != want:
            self.require(equals(have, want), message, have, want)
            if have.symbols and want.constant is not None:
                self.fixed[have] = want.constant

    def require_at_most(self, left: Poly, right: Poly, message: str) -> None:
        self.require((right - left,), message, left, right)

    # Derived sizes.

    def unknown(self, key: Hashable, *, signed: bool = False) -> Poly:
        """An integer about which nothing is known. Equal keys give the same one."""
        if key not in self._unknowns:
            symbol = Symbol(f"size{len(self._unknowns)}", UNKNOWN, signed)
            self._unknowns[key], self.meanings[symbol] = Poly.of(symbol), key
        return self._unknowns[key]

    def choose(self, condition: Poly, then: Poly, otherwise: Poly) -> Poly:
        opposite = negated(condition)
        if condition.constant is not None:
            return then if condition.constant >= 0 else otherwise
        if self.equal([then], [otherwise], given=(opposite,)):
            return then
        if self.equal([then], [otherwise], given=(condition,)):
            return otherwise
        cases = ((condition,), then), ((opposite,), otherwise)
        natural = all(self.proves(value, given=given) for given, value in cases)
        return self._define(Definition("choose", (condition, then, otherwise)), natural, cases)

    def flag(self, condition: Poly) -> Poly:
        return self.choose(condition, ONE, ZERO)

    def maximum(self, left: Poly, right: Poly) -> Poly:
        return self.choose(left - right, left, right)

    def minimum(self, left: Poly, right: Poly) -> Poly:
        return self.choose(right - left, left, right)

    def broadcast(self, left: Poly, right: Poly) -> Poly:
        if ONE in (left, right) or self.equal([left], [right]):
            return right if left == ONE or (right != ONE and not right.symbols) else left
        cases = (equals(left, right), left), (equals(right, 1), left), (equals(left, 1), right)
        self.check(tuple(fit for fit, _ in cases), "sizes {} and {} do not broadcast", left, right)
        if not (left.symbols and right.symbols):
            return right if left.symbols else left
        operands = tuple(sorted((left, right), key=lambda size: size.terms))
        return self._define(Definition("broadcast", operands), True, cases, symbols_of(operands))

    def floor_quotient(self, dividend: Poly, divisor: Poly) -> Poly:
        """Whoever divides must refuse a divisor of 0."""
        if divisor == ZERO:
            return ZERO
        whole, rest = dividend.long_division(divisor)
        if rest.constant is not None and (divisor.constant or rest == ZERO):
            return whole + rest.constant // (divisor.constant or 1)
        definition = Definition("floor", (dividend, divisor))
        is_new = definition not in self._unknowns
        result = self._define(definition, self.proves(dividend, divisor))
        if is_new and (divisor.constant or 0) > 0:
            rest = dividend - result * divisor
            self._add(_Fact(((rest, divisor - 1 - rest),), next(iter(result.symbols))))
        return result

    def truncated_quotient(self, dividend: Poly, divisor: Poly) -> Poly:
        if self.proves(dividend, divisor):
            return self.floor_quotient(dividend, divisor)
        if dividend.constant is not None and divisor.constant is not None:
            sign = -1 if (dividend.constant < 0) != (divisor.constant < 0) else 1
            return Poly.of(sign * (abs(dividend.constant) // (abs(divisor.constant) or 1)))
        return self._define(Definition("truncate", (dividend, divisor)), False)

    def short(self, size: Poly) -> Poly:
        """The same size. Products of sums would otherwise grow exponentially."""
        if sum(len(monomial) for monomial, _ in size.terms) <= MAX_FACTORS:
            return size
        return self._define(Definition("same", (size,)), self.proves(size), (((), size),))

    def in_order(self, size: Poly, known: Container[Symbol]) -> list[Symbol]:
        """The other symbols that it takes to compute a size, each after those that it uses."""
        found: dict[Symbol, None] = {}
        pending = sorted(size.symbols)
        while pending:
            meaning = None if pending[-1] in known else self.meanings.get(pending[-1])
            used = symbols_of(meaning.operands if isinstance(meaning, Definition) else ())
            if missing := sorted(s for s in used if s not in known and s not in found):
                pending += missing
            else:
                found[pending.pop()] = None
        return [symbol for symbol in found if symbol not in known]

    def _define(
        self,
        definition: Definition,
        natural: bool,
        cases: Sequence[tuple[Conditions, Poly]] = (),
        restricts: frozenset[Symbol] = frozenset(),
    ) -> Poly:
        """`cases` give the result's value under each set of conditions."""
        is_new = definition not in self._unknowns
        result = self.unknown(definition, signed=not natural)
        if is_new and cases:
            options = tuple((*given, *equals(result, value)) for given, value in cases)
            self._add(_Fact(options, next(iter(result.symbols)), restricts))
        return result

    def _add(self, fact: _Fact) -> None:
        for symbol in sorted(fact.restricts | ({fact.defines} if fact.defines else set())):
            self._facts.setdefault(symbol, []).append(fact)
        if fact.restricts:
            self._answers.clear()

    def _search(self, system: frozenset[Poly]) -> bool:
        if self.is_exhausted:
            return True
        symbols, pending = set(symbols_of(system)), sorted(symbols_of(system))
        relevant: list[_Fact] = []
        while pending and len(relevant) < MAX_FACTS:  # the nearest first
            for fact in self._facts.get(pending.pop(0), [])[:MAX_FACTS]:
                if fact.bears_on(symbols) and fact not in relevant:
                    relevant.append(fact)
                    new = symbols_of(c for option in fact.options for c in option) - symbols
                    symbols |= new
                    pending += sorted(new)
        certain = [fact.options[0] for fact in relevant if len(fact.options) == 1]
        disjunctions = [fact.options for fact in relevant if len(fact.options) > 1]
        return self._satisfiable(system.union(*certain), disjunctions[: self._most_disjunctions])

    def _satisfiable(self, system: frozenset[Poly], disjunctions: list[Options]) -> bool:
        self._effort_left -= len(system)
        if self.is_exhausted:
            return True
        if contradictory(system):
            return False
        return not disjunctions or any(
            self._satisfiable(system.union(option), disjunctions[1:]) for option in disjunctions[0]
        )
