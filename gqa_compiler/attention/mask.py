"""The mask, as the interval of key positions that a query sees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.spec import AttentionSpec


@dataclass(frozen=True)
class Interval:
    """Positions from start up to, but not including, stop."""

    start: Expr
    stop: Expr

    @property
    def size(self) -> Expr:
        return self.stop - self.start

    def contains(self, position: Expr) -> Expr:
        return tirx.And(self.start <= position, position < self.stop)

    def covers(self, other: Interval) -> Expr:
        return tirx.And(self.start <= other.start, other.stop <= self.stop)

    def named(self, let: Callable[[Expr], Expr]) -> Interval:
        """With its ends computed once."""
        return Interval(let(self.start), let(self.stop))

    def part(self, index: Expr, size: Expr | int) -> Interval:
        """A tile or a split. Parts past the end are empty."""
        start = tirx.min(self.start + index * size, self.stop)
        return Interval(start, tirx.min(start + size, self.stop))


def visible_keys(spec: AttentionSpec, position: Expr, total: Expr) -> Interval:
    start = tirx.max(position + 1 - spec.window, 0) if spec.window else position * 0
    return Interval(start, position + 1 if spec.causal else total)


def visible_to_any(spec: AttentionSpec, queries: Interval, total: Expr) -> Interval:
    """Keys outside it are skipped."""
    first, last = (visible_keys(spec, p, total) for p in (queries.start, queries.stop - 1))
    return Interval(first.start, last.stop)


def visible_to_all(spec: AttentionSpec, queries: Interval, total: Expr) -> Interval:
    """Keys inside it need no mask."""
    first, last = (visible_keys(spec, p, total) for p in (queries.start, queries.stop - 1))
    return Interval(last.start, first.stop)
