"""Schedules the loops that TVM generates for ordinary operators, and gives them C linkage."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var
from tvm.target import Target
from tvm.tirx import PrimFunc

from gqa_compiler.schedules.common.emit import i64
from gqa_compiler.schedules.common.loops import lowered_loops
from gqa_compiler.schedules.common.reductions import with_reductions
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.reductions import vectorizable

_RETURN = tirx.Return(tirx.const(0, "int32"))


def generic_kernel(function: PrimFunc, inputs: int, sizes: Sequence[Var]) -> list[PrimFunc]:
    # LLVM vectorises the innermost loop.
    result = lowered_loops(function, inputs, sizes, Target("llvm"), serial_axes=1)
    body = tvm_ffi.structural_map(
        result.body, [(tirx.For, _announced), (tirx.AllocBuffer, _on_heap)]
    )
    return [result.with_body(tirx.SeqStmt([with_reductions(body, vectorizable), _RETURN]))]


def _announced(loop: tirx.For) -> tirx.Stmt:
    if loop.kind != tirx.ForKind.PARALLEL:
        return loop
    extents: list[Expr] = []
    tvm_ffi.structural_walk(loop, (tirx.For, lambda inner: extents.append(i64(inner.extent))))
    tasks = tirx.min(functools.reduce(operator.mul, extents) // host.TASK_ELEMENTS, extents[-1])
    return tirx.SeqStmt([tirx.Evaluate(host.announcement(tasks)), loop])


def _on_heap(allocation: tirx.AllocBuffer) -> tirx.Stmt:
    buffer = allocation.buffer
    size = functools.reduce(
        operator.mul, map(i64, buffer.ty.shape), i64(buffer.ty.dtype.dtype.itemsize)
    )
    data = Var("scratch", ir.PointerType(buffer.ty.dtype, "global"))
    address, failed = host.allocation(data, size)
    return tirx.SeqStmt(
        [
            tirx.Bind(data, address),
            tirx.IfThenElse(failed, _RETURN, None),
            tirx.DeclBuffer(buffer, data=data),
        ]
    )
