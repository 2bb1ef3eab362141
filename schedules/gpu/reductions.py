"""Gives each result of a long sum, maximum or minimum a whole block instead of one thread."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.emit import branch, i64, let, loop, when
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.launch import Launcher
from gqa_compiler.schedules.gpu.nest import Nest, by_threads, statements
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers
from gqa_compiler.shapes import symbols_in

_THREADS = 256
_LEAST_TERMS = 32
_MOST_RESULTS_PER_TERM = 32  # beyond that, a thread for each result fills the GPU
_TYPES = ("float32", "float64", "int32", "int64")


@dataclass(frozen=True)
class _Reduction:
    """Its indices, perhaps a first value, then loops around `result = combine(result, term)`."""

    indices: list[tirx.Bind]
    first: Expr
    loops: list[tirx.For]
    store: tirx.BufferStore

    @property
    def terms(self) -> Expr:
        return functools.reduce(operator.mul, (i64(own.extent) for own in self.loops))


def _reduction_in(nest: Nest) -> _Reduction | None:
    *before, store = statements(nest.body)
    loops = []
    while isinstance(store, tirx.For):
        loops.append(store)
        store = store.body
    if not (loops and isinstance(store, tirx.BufferStore)):
        return None
    result, value = tirx.BufferLoad(store.buffer, store.indices), store.value
    if not (
        isinstance(value, tirx.Add | tirx.Max | tirx.Min)
        and str(value.ty.dtype) in _TYPES
        and tvm_ffi.structural_equal(value.a, result)
    ):
        return None
    if before and isinstance(last := before[-1], tirx.BufferStore):
        if not tvm_ffi.structural_equal(tirx.BufferLoad(last.buffer, last.indices), result):
            return None
        result = before.pop().value
    loads: list[ir.TensorLoad] = []
    tvm_ffi.structural_walk(value.b, [(ir.TensorLoad, loads.append)])
    sizes = {symbol for own in loops for symbol in symbols_in(own.extent)}
    place = {symbol for index in store.indices for symbol in symbols_in(index)}
    is_regular = (
        all(isinstance(statement, tirx.Bind) for statement in before)
        and sizes <= set(nest.parameters)
        and place.isdisjoint(own.loop_var for own in loops)
        and not any(load.source.same_as(store.buffer) for load in loads)
    )
    return _Reduction(before, result, loops, store) if is_regular else None


def run_nest(launch: Launcher, nest: Nest) -> None:
    found = _reduction_in(nest)
    if found is None or (isinstance(found.terms, tirx.IntImm) and found.terms.value < _LEAST_TERMS):
        by_threads(launch, nest)
        return
    body = functools.partial(_reduce, nest, found)
    kernel = threads.kernel(f"{nest.name}_by_blocks", _THREADS, body)
    branch(
        tirx.all(found.terms >= _LEAST_TERMS, nest.count <= found.terms * _MOST_RESULTS_PER_TERM),
        lambda: launch(kernel, [nest.count], *nest.arguments),
        lambda: by_threads(launch, nest),
    )


def _reduce(nest: Nest, found: _Reduction) -> None:
    nest.start()
    nest.bind(i64(BLOCK[0]))
    for index in found.indices:
        T.add_to_parent(index)
    value, first = found.store.value, let(found.first)
    combine, dtype = type(value), str(value.ty.dtype)
    # A maximum or a minimum may take the first value any number of times.
    own = Registers(1, dtype, tirx.const(0, dtype) if combine is tirx.Add else first)
    with loop(tirx.ceildiv(found.terms - i64(THREAD), _THREADS)) as turn:
        rest = let(turn * _THREADS + i64(THREAD))
        for inner in reversed(found.loops):
            index = rest if inner is found.loops[0] else rest % i64(inner.extent)
            T.Bind((index + inner.min).astype(str(inner.loop_var.ty.dtype)), var=inner.loop_var)
            rest = rest // i64(inner.extent)
        own[0] = combine(own[0], value.b)
    total = threads.across_threads(own[0], combine, _THREADS)
    with when(THREAD == 0):
        T.buffer_store(found.store.buffer, combine(first, total), list(found.store.indices))
