"""Lowers the blocks that TVM generates for an ordinary operator to loops over pointers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import tvm_ffi
from tvm import IRModule, ir, s_tir, tirx
from tvm.ir import Expr, Var
from tvm.ir.transform import Sequential
from tvm.target import Target
from tvm.tirx import PrimFunc

from gqa_compiler.ir import values
from gqa_compiler.ir.extents import provably_equal
from gqa_compiler.schedules.common.emit import i64, kernel_name
from gqa_compiler.schedules.common.floats import bfloat16_bits, widen


@tirx.transform.prim_func_pass(opt_level=0)
def _hide_backward_indices(function: PrimFunc, *_: object) -> PrimFunc:
    """FlattenBuffer takes (43 - i) // 32 for i // -32 + 1, unless the dividend has a name."""

    def named(x: tirx.FloorDiv | tirx.FloorMod) -> Expr:
        parts: list[Expr] = []
        tvm_ffi.structural_walk(x.a, ((tirx.Sub, tirx.IntImm), parts.append))
        if not any(isinstance(part, tirx.Sub) or part.value < 0 for part in parts):
            return x
        name = Var("backward", x.a.ty)
        return tirx.Let(name, x.a, type(x)(name, x.b))

    def load(x: ir.TensorLoad) -> Expr:
        return tvm_ffi.structural_map(x, ((tirx.FloorDiv, tirx.FloorMod), named))

    return function.with_body(tvm_ffi.structural_map(function.body, (ir.TensorLoad, load)))


_TO_LOOPS = Sequential(
    [
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.StmtSimplify(),
        s_tir.transform.LowerOpaqueBlock(),
        _hide_backward_indices,
        tirx.transform.FlattenBuffer(),
        tirx.transform.StmtSimplify(),
        s_tir.transform.RewriteUnsafeSelect(),
    ]
)
_MOST_INLINED_LOADS, _MOST_INLINED_CALLS = 8, 1


def lowered_loops(
    function: PrimFunc, inputs: int, sizes: Sequence[Var], target: Target, *, serial_axes: int
) -> PrimFunc:
    """Its parameters become: the first `inputs` ones, these sizes, then the outputs.

    Each nest starts with one parallel loop over its spatial axes, less the last `serial_axes`.
    Arithmetic on values stays sealed.
    """
    name = kernel_name("generic", tvm_ffi.structural_hash(function))
    lowered = _TO_LOOPS(_scheduled(values.sealed(function), serial_axes))["main"]
    body = tvm_ffi.structural_map(lowered.body, [(tirx.For, _fused)])
    parameters, prologue = [], []
    for parameter in lowered.params:
        if isinstance(parameter.ty, tirx.BufferType):
            parameters.append(Var(parameter.name, ir.PointerType(parameter.ty.dtype, "global")))
            prologue.append(tirx.DeclBuffer(parameter, data=parameters[-1]))
        else:
            parameters.append(parameter)
    parameters[inputs:inputs] = sizes
    result = PrimFunc(parameters, tirx.SeqStmt([*prologue, body]), ir.PrimType("int32"))
    result = result.with_attr({"global_symbol": name, "s_tir": True, "tirx.noalias": True})
    module = IRModule({name: result.with_attr("target", target)})
    result = tirx.transform.LowerIntrin()(module)[name].without_attr("target")
    return _without_bfloat16(values.sealed(result))  # again, for the formulas of erf and the like


def statements(statement: tirx.Stmt) -> Iterator[tirx.Stmt]:
    if isinstance(statement, tirx.SeqStmt):
        for part in statement.seq:
            yield from statements(part)
    else:
        yield statement


def _without_bfloat16(function: PrimFunc) -> PrimFunc:
    """It becomes its bits. TVM's passes for this skip roundings, and turn some NaNs into zeros."""
    if '"dtype":"bfloat16"' not in ir.save_json(function):
        return function

    def stored(value: Expr) -> Expr:
        bits = values.with_names(bfloat16_bits, value.astype("float32"))
        return tirx.reinterpret("bfloat16", bits)

    def cast(x: tirx.Cast) -> Expr:
        value, dtype = x.value, values.element_type(x)
        if values.element_type(value) == "bfloat16":
            value = widen(tirx.reinterpret("uint16", value), "bfloat16")
        return stored(value) if dtype == "bfloat16" else value.astype(dtype)

    def constant(x: tirx.FloatImm) -> Expr:
        return stored(tirx.const(x.value, "float32")) if str(x.ty.dtype) == "bfloat16" else x

    body = tvm_ffi.structural_map(function.body, [(tirx.Cast, cast), (tirx.FloatImm, constant)])
    return values.with_type_replaced(function.with_body(body), "bfloat16", "uint16")


def _scheduled(function: PrimFunc, serial_axes: int) -> IRModule:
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
        if len(spatial) > serial_axes and len(loops) == len(axes) and not is_empty:
            for loop in spatial[: len(spatial) - serial_axes]:
                schedule.parallel(loop)
        if schedule.get(block).init is not None and len(spatial) < len(loops):
            # Inside the loop, an empty reduction would never set its result.
            schedule.decompose_reduction(block, loops[len(spatial)])
    return schedule.mod


def _fused(outer: tirx.For) -> tirx.For:
    """Two parallel loops as one. Fused any earlier, their indices can crash TVM's simplifier."""
    inner = outer.body
    if not (isinstance(inner, tirx.For) and outer.kind == inner.kind == tirx.ForKind.PARALLEL):
        return outer
    flat, count = Var("flat", "int64"), i64(inner.extent)
    binds = [
        tirx.Bind(loop.loop_var, (index + loop.min).astype(str(loop.loop_var.ty.dtype)))
        for loop, index in [(outer, tirx.Div(flat, count)), (inner, tirx.Mod(flat, count))]
    ]
    body = tirx.SeqStmt([*binds, *getattr(inner.body, "seq", [inner.body])])
    return tirx.For(flat, i64(0), i64(outer.extent) * count, outer.kind, body)


def _is_cheap(body: tirx.Stmt) -> bool:
    """Inlining copies a formula to each use, so a chain of them would grow exponentially."""
    loads: list[Expr] = []
    calls: list[Expr] = []
    tvm_ffi.structural_walk(body, [(ir.TensorLoad, loads.append), (ir.Call, calls.append)])
    functions = [call for call in calls if values.operation_name(call) is None]
    return len(loads) <= _MOST_INLINED_LOADS and len(functions) <= _MOST_INLINED_CALLS
