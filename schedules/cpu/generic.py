"""Schedules the loops that TVM generates for ordinary operators, and gives them C linkage."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Sequence

import tvm_ffi
from tvm import IRModule, ir, s_tir, tirx
from tvm.ir import Expr, Var
from tvm.ir.transform import Sequential
from tvm.target import Target
from tvm.tirx import PrimFunc

from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.emit import i64, kernel_name
from gqa_compiler.shapes import provably_equal

_TO_LOOPS = Sequential(
    [
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.StmtSimplify(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
        tirx.transform.BF16ComputeLegalize(),
        tirx.transform.StmtSimplify(),
        s_tir.transform.RewriteUnsafeSelect(),
    ]
)
_TO_MACHINE_TYPES = Sequential([tirx.transform.BF16StorageLegalize(), tirx.transform.LowerIntrin()])
_MOST_INLINED_LOADS, _MOST_INLINED_CALLS = 8, 1
_RETURN = tirx.Return(tirx.const(0, "int32"))


def generic_kernel(function: PrimFunc, inputs: int, sizes: Sequence[Var]) -> PrimFunc:
    """Its parameters become: the first `inputs` ones, these sizes, then the outputs."""
    name = kernel_name("generic", tvm_ffi.structural_hash(function))
    lowered = _TO_LOOPS(_scheduled(function))["main"]
    parameters, prologue = [], []
    for parameter in lowered.params:
        if isinstance(parameter.ty, tirx.BufferType):
            parameters.append(Var(parameter.name, ir.PointerType(parameter.ty.dtype, "global")))
            prologue.append(tirx.DeclBuffer(parameter, data=parameters[-1]))
        else:
            parameters.append(parameter)
    parameters[inputs:inputs] = sizes
    result = PrimFunc(
        parameters, tirx.SeqStmt([*prologue, lowered.body, _RETURN]), ir.PrimType("int32")
    )
    result = result.with_attr({"global_symbol": name, "s_tir": True, "tirx.noalias": True})
    result = _TO_MACHINE_TYPES(IRModule({name: result.with_attr("target", Target("llvm"))}))[name]
    body = tvm_ffi.structural_map(
        result.body, [(tirx.For, _announced), (tirx.AllocBuffer, _on_heap)]
    )
    return result.with_body(body).without_attr("target")


def _scheduled(function: PrimFunc) -> IRModule:
    schedule = s_tir.Schedule(IRModule({"main": function}))
    root = schedule.get_sblock("root")
    for block in schedule.get_child_blocks(root):
        if schedule.get_consumers(block) and _is_cheap(schedule.get(block).body):
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
    for block in schedule.get_child_blocks(root):
        loops, axes = list(schedule.get_loops(block)), schedule.get(block).iter_vars
        spatial = [
            loop
            for loop, axis in zip(loops, axes, strict=False)
            if axis.iter_type == tirx.IterVar.DataPar
        ]
        is_empty = any(provably_equal(schedule.get(loop).extent, 0) for loop in loops)
        if len(spatial) > 1 and len(loops) == len(axes) and not is_empty:
            # LLVM vectorises the innermost loop.
            schedule.parallel(schedule.fuse(*spatial[:-1]))
        if schedule.get(block).init is not None and len(spatial) < len(loops):
            # Inside the loop, an empty reduction would never set its result.
            schedule.decompose_reduction(block, loops[len(spatial)])
    return schedule.mod


def _is_cheap(body: tirx.Stmt) -> bool:
    """Inlining copies a formula to each use, so a chain of them would grow exponentially."""
    loads: list[Expr] = []
    calls: list[Expr] = []
    tvm_ffi.structural_walk(body, [(ir.TensorLoad, loads.append), (ir.Call, calls.append)])
    return len(loads) <= _MOST_INLINED_LOADS and len(calls) <= _MOST_INLINED_CALLS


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
