"""RMS normalisation with the residual sum fused in."""

from __future__ import annotations

from tvm import tirx
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.schedules.common.emit import (
    Index,
    Variable,
    blocks,
    function,
    kernel_name,
    let,
)
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.simd import Simd


@kernel_for(RmsNorm, "cpu")
def rms_norm(op: RmsNorm, codegen: Codegen) -> list[PrimFunc]:
    (machine,) = codegen.machines
    simd = Simd(machine.lanes)

    def body() -> None:
        given = Parameters(op)
        weight, rows, output, kept = (
            given["weight"],
            given["rows"],
            given["output"],
            given.get("sum"),
        )
        with host.parallel(rows, rows * op.width // host.TASK_ELEMENTS) as row:
            start = let(row * op.width)
            addends = [given[name] + (0 if name == "bias" else start) for name in op.addends]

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

    return [function(kernel_name("rms_norm", op, machine), body)]
