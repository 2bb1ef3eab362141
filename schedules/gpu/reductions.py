"""Gives each result of a long sum, maximum or minimum a whole block instead of one thread."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr
from tvm.tirx.script import builder as T

from gqa_compiler.ir.extents import symbols_in
from gqa_compiler.ir.values import operation
from gqa_compiler.schedules.common.emit import branch, i64, let, loop, when
from gqa_compiler.schedules.common.loops import statements
from gqa_compiler.schedules.common.reductions import (
    LEAST_TERMS,
    Reduction,
    long_reduction,
    with_reductions,
)
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.launch import Launcher
from gqa_compiler.schedules.gpu.nest import Nest, by_threads
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, f32

_THREADS = 256
_MOST_RESULTS_PER_TERM = 32  # beyond that, a thread for each result fills the GPU
_TYPES = ("float32", "float64", "int32", "int64")


@dataclass(frozen=True)
class _WholeNest:
    """Its indices, perhaps a first value, then one reduction."""

    indices: list[tirx.Bind]
    first: Expr
    reduction: Reduction


def _whole(nest: Nest) -> _WholeNest | None:
    *before, last = statements(nest.body)
    if (found := long_reduction(last)) is None or found.indices or found.dtype not in _TYPES:
        return None
    first = found.result
    if before and isinstance(start := before[-1], tirx.BufferStore):
        if not tvm_ffi.structural_equal(tirx.BufferLoad(start.buffer, start.indices), first):
            return None
        first = before.pop().value
    sizes = {symbol for own in found.loops for symbol in symbols_in(own.extent)}
    is_regular = all(isinstance(x, tirx.Bind) for x in before) and sizes <= set(nest.parameters)
    return _WholeNest(before, first, found) if is_regular else None


def run_nest(launch: Launcher, nest: Nest) -> None:
    accurate = replace(nest, statement=with_reductions(nest.statement, _compensated))
    if (whole := _whole(nest)) is None:
        by_threads(launch, accurate)
        return
    body, terms = functools.partial(_reduce, nest, whole), whole.reduction.terms
    kernel = threads.kernel(f"{nest.name}_by_blocks", _THREADS, body)
    kernel = kernel.with_body(with_reductions(kernel.body, _compensated))
    branch(
        tirx.all(terms >= LEAST_TERMS, nest.count <= terms * _MOST_RESULTS_PER_TERM),
        lambda: launch(kernel, [nest.count], *nest.arguments),
        lambda: by_threads(launch, accurate),
    )


def _compensated(found: Reduction) -> tirx.Stmt | None:
    """A second sum collects what rounding drops. A GPU's float64 is slow or absent."""
    if (found.combine, found.dtype) != ("Add", "float32"):
        return None
    add, subtract = (functools.partial(operation, name) for name in ("Add", "Sub"))

    def step(term: Expr, total: Expr, lost: Expr) -> list[Expr]:
        new = add(total, term)
        return [new, add(lost, add(subtract(total, new), term))]

    def finish(total: Expr, lost: Expr) -> Expr:
        is_finite = operation("EQ", subtract(lost, lost), f32(0.0))
        return tirx.Select(is_finite, add(total, lost), total)

    return found.in_registers([found.result, f32(0.0)], step, finish)


def _reduce(nest: Nest, whole: _WholeNest) -> None:
    nest.start()
    nest.bind(i64(BLOCK[0]))
    for index in whole.indices:
        T.add_to_parent(index)
    found, first = whole.reduction, let(whole.first)
    combine = functools.partial(operation, found.combine)
    # A maximum or a minimum may take the first value any number of times.
    own = Registers(1, found.dtype, tirx.const(0, found.dtype) if found.combine == "Add" else first)
    with loop(tirx.ceildiv(found.terms - i64(THREAD), _THREADS)) as turn:
        rest = let(turn * _THREADS + i64(THREAD))
        for inner in reversed(found.loops):
            index = rest if inner is found.loops[0] else rest % i64(inner.extent)
            T.Bind((index + inner.min).astype(str(inner.loop_var.ty.dtype)), var=inner.loop_var)
            rest = rest // i64(inner.extent)
        own[0] = combine(own[0], found.term)
    total = threads.across_threads(own[0], combine, _THREADS)
    with when(THREAD == 0):
        T.add_to_parent(found.stored(combine(first, total)))
