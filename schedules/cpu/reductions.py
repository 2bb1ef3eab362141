"""Long reductions of floats, in forms that LLVM can vectorise without changing their results."""

from __future__ import annotations

import functools
from dataclasses import replace

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, Var

from gqa_compiler.schedules.common.emit import i64
from gqa_compiler.schedules.common.reductions import Reduction

_LANES = 8
_MOST_PLAIN_TERMS = 64  # of a sum that is left as it is
_EXTREMES = {"Max": "llvm.maximum", "Min": "llvm.minimum"}  # they keep a NaN


def vectorizable(found: Reduction) -> tirx.Stmt | None:
    if "float" not in found.dtype or found.indices:
        return None
    if found.combine == "Add":
        is_short = isinstance(found.terms, tirx.IntImm) and found.terms.value <= _MOST_PLAIN_TERMS
        return None if is_short else _sum(found)
    name = _EXTREMES[found.combine]
    return found.in_registers(
        [found.result],
        lambda term, extreme: [tirx.call_llvm_pure_intrin(term.ty, name, extreme, term)],
        lambda extreme: extreme,
    )


def _sum(found: Reduction) -> tirx.Stmt:
    """In float64, because a float32 stops growing at 2**24 ones. Each lane has its own sum."""
    *outer, inner = found.loops
    turn, rest, turns = Var("turn", "int64"), Var("rest", "int64"), i64(inner.extent) // _LANES
    sums = tirx.decl_buffer((_LANES,), "float64", "sums", scope="local", layout=None)
    lanes = [tirx.BufferLoad(sums, [lane]) for lane in range(_LANES)]

    def add(lane: int, position: Expr) -> tirx.Stmt:
        index = (position + inner.min).astype(str(inner.loop_var.ty.dtype))
        term = tvm_ffi.structural_map(
            found.term, (Var, lambda x: index if x.same_as(inner.loop_var) else x)
        )
        return tirx.BufferStore(sums, tirx.Add(lanes[lane], term.astype("float64")), [lane])

    whole = tirx.SeqStmt([add(lane, turn * _LANES + lane) for lane in range(_LANES)])
    serial, left = tirx.ForKind.SERIAL, i64(inner.extent) - turns * _LANES
    loops = tirx.SeqStmt([
        tirx.For(turn, i64(0), turns, serial, whole),
        tirx.For(rest, i64(0), left, serial, add(0, turns * _LANES + rest)),
    ])  # fmt: skip
    total = functools.reduce(tirx.Add, lanes, found.result.astype("float64"))
    return tirx.SeqStmt([
        tirx.AllocBuffer(sums),
        *(tirx.BufferStore(sums, tirx.const(0, "float64"), [lane]) for lane in range(_LANES)),
        replace(found, loops=outer).around(loops),
        found.stored(total.astype(found.dtype)),
    ])  # fmt: skip
