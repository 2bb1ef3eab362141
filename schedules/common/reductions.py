"""Finds the sums and extremes among an ordinary operator's loops, and keeps long sums accurate."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr

from gqa_compiler.ir import values
from gqa_compiler.ir.extents import symbols_in
from gqa_compiler.schedules.common.emit import i64
from gqa_compiler.schedules.common.loops import statements

LEAST_TERMS = 32  # of a long reduction


@dataclass(frozen=True)
class Reduction:
    """Loops around `result = combine(result, term)`."""

    loops: list[tirx.For]
    indices: list[tirx.Bind]  # inside the innermost loop
    result: ir.TensorLoad
    combine: str  # a sealed operation
    term: Expr

    @property
    def terms(self) -> Expr:
        return functools.reduce(operator.mul, (i64(own.extent) for own in self.loops))

    @property
    def dtype(self) -> str:
        return values.element_type(self.result)

    def around(self, body: tirx.Stmt) -> tirx.Stmt:
        for loop in reversed(self.loops):
            body = tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, body)
        return body

    def stored(self, result: Expr) -> tirx.Stmt:
        return tirx.BufferStore(self.result.source, result, self.result.indices)

    def in_registers(
        self,
        first: Sequence[Expr],
        step: Callable[..., Sequence[Expr]],
        finish: Callable[..., Expr],
    ) -> tirx.Stmt:
        """The same loops over another state. `step` gets a term, and then the state so far."""
        kind = first[0].ty.dtype
        registers = tirx.decl_buffer((len(first),), kind, "running", scope="local", layout=None)
        state = [tirx.BufferLoad(registers, [i]) for i in range(len(first))]

        def stores(new: Sequence[Expr]) -> list[tirx.Stmt]:
            return [tirx.BufferStore(registers, x, [i]) for i, x in enumerate(new)]

        term, before = ir.Var("term", self.term.ty), [ir.Var("before", x.ty) for x in state]
        named = map(tirx.Bind, [term, *before], [self.term, *state])
        body = self.around(tirx.SeqStmt([*self.indices, *named, *stores(step(term, *before))]))
        last = self.stored(finish(*state))
        return tirx.SeqStmt([tirx.AllocBuffer(registers), *stores(first), body, last])


def long_reduction(statement: tirx.Stmt) -> Reduction | None:
    loops: list[tirx.For] = []
    indices: list[tirx.Stmt] = []
    while isinstance(statement, tirx.For) and not indices:
        loops.append(statement)
        *indices, statement = statements(statement.body)
    if not (loops and isinstance(statement, tirx.BufferStore)):
        return None
    combine = values.operation_name(statement.value)
    if combine not in ("Add", "Max", "Min") or not all(isinstance(x, tirx.Bind) for x in indices):
        return None
    result, term = values.operands_of(statement.value)
    loads: list[ir.TensorLoad] = []
    tvm_ffi.structural_walk(term, [(ir.TensorLoad, loads.append)])
    changing = {*(own.loop_var for own in loops), *(index.var for index in indices)}
    found = Reduction(loops, indices, result, combine, term)
    is_long = (
        tvm_ffi.structural_equal(result, tirx.BufferLoad(statement.buffer, statement.indices))
        and changing.isdisjoint(symbols_in(result))
        and not any(load.source.same_as(statement.buffer) for load in loads)
        and not (isinstance(found.terms, tirx.IntImm) and found.terms.value < LEAST_TERMS)
    )
    return found if is_long else None


def with_reductions(body: tirx.Stmt, rewrite: Callable[[Reduction], tirx.Stmt | None]) -> tirx.Stmt:
    """Replaces the long reductions for which `rewrite` returns a statement."""

    def replaced(loop: tirx.For) -> tirx.Stmt:
        new = rewrite(found) if (found := long_reduction(loop)) else None
        return loop if new is None else new

    return tvm_ffi.structural_map(body, (tirx.For, replaced), order="pre")
