"""RMS normalisation with the residual sum fused in."""

from __future__ import annotations

from tvm import tirx
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ir.ops import RmsNorm
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    blocks,
    function,
    kernel_name,
    let,
    size_parameter,
)
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.machine import Machine
from gqa_compiler.schedules.cpu.simd import Simd


def rms_norm(op: RmsNorm, machine: Machine) -> PrimFunc:
    simd = Simd(machine.lanes)

    def body() -> None:
        per_row = [Memory.parameter(name, op.dtype) for name in ["x", "skip"][: 1 + op.skip]]
        shared = [Memory.parameter("bias", op.dtype)] if op.bias else []
        weight, rows = Memory.parameter("weight", op.weight_dtype), size_parameter("rows")
        output = Memory.parameter("output", op.output_dtype)
        kept = Memory.parameter("sum", op.dtype) if op.keeps_sum else None
        with host.parallel(rows, rows * op.width // host.TASK_ELEMENTS) as row:
            start = let(row * op.width)
            addends = [memory + start for memory in per_row] + shared

            def summed(at: Index, live: int) -> tirx.Expr:
                first, *others = (simd.load(memory, at, live) for memory in addends)
                return let(sum(others, first))

            squares = Variable(simd.zero)
            for at, live in blocks(op.width, simd.lanes):
                x = summed(at, live)
                simd.accumulate(squares, x, x)
            factor = let(inverse_rms(simd.across(squares.get(), tirx.Add), op.width, op.epsilon))
            for at, live in blocks(op.width, simd.lanes):
                x = summed(at, live)
                simd.store(output, start + at, x * factor * simd.load(weight, at, live), live)
                if kept is not None:
                    simd.store(kept, start + at, x, live)

    return function(kernel_name("rms_norm", op, machine), body)
