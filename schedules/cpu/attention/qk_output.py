"""Turns the logits that the tiled kernels recorded into the output_qk tensor."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.common.emit import Memory, Variable, let, loop
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.operands import CpuOperands


def write_qk_output(operands: CpuOperands, recorded: Memory) -> None:
    """Only visible keys were recorded. The others, and padding rows, become zero."""
    heads, total = operands.spec.heads, operands.sizes["total"]
    rows = let(operands.batch * heads * operands.sequence)
    with host.parallel(rows, rows * total // host.TASK_ELEMENTS) as row:
        token, head = let(row % operands.sequence), let(row // operands.sequence)
        query = TokenHead(operands.entry(let(head // heads)), token, let(head % heads))
        visible, output = operands.visible_keys(query), operands.qk_row(query)
        start, count = let(query.if_real(visible.start)), let(query.if_real(visible.size))
        _show(operands, output + start, operands.qk_row(query, recorded) + start, count, query.head)
        host.clear(output, start)
        host.clear(output + (start + count), total - start - count)


def _show(operands: CpuOperands, output: Memory, logits: Memory, count: Expr, head: Expr) -> None:
    simd, softmax, lanes = operands.simd, operands.softmax, operands.simd.lanes
    steps = let(tirx.ceildiv(count, lanes))

    def load(step: Expr) -> Expr:
        live = simd.positions(step * lanes) < simd.splat(count.astype("int32"))
        return softmax.masked(simd.load_some(logits, step * lanes, count - step * lanes), live)

    # With scores as the output, nothing uses these two passes, and LLVM drops them.
    empty = softmax.empty(simd.zero)
    highest, row_sum, line = Variable(empty.row_max), Variable(empty.row_sum), host.stack(lanes)
    with loop(steps) as step:
        highest.set(tirx.Max(load(step), highest.get()))
    row_max = simd.across(highest.get(), tirx.Max)
    with loop(steps) as step:
        row_sum.set(row_sum.get() + softmax.weight(load(step), row_max))
    factor = operands.final_factor(head, State(row_max, simd.across(row_sum.get(), tirx.Add)))
    with loop(steps) as step:
        line[0] = softmax.shown(load(step), row_max, factor)
        simd.convert(output + step * lanes, line, tirx.min(count - step * lanes, lanes))
