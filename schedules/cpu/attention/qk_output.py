"""Turns the scores that the tiled kernels recorded into the output_qk tensor."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import mask, score
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.common.emit import Memory, Variable, choose, let, loop, when
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.operands import Operands


def write_qk_output(operands: Operands, recorded: Memory) -> None:
    """Only visible keys were recorded. The others, and padding rows, become zero."""
    spec, total = operands.spec, operands.sizes["total"]
    rows = let(operands.batch * spec.heads * operands.sequence)
    with host.parallel(rows, rows * total // host.TASK_ELEMENTS) as row:
        token, flat_head = let(row % operands.sequence), let(row // operands.sequence)
        entry, head = let(flat_head // spec.heads), let(flat_head % spec.heads)
        lengths = operands.lengths(entry)
        visible = mask.visible_keys(spec, lengths.past + token, lengths.total)
        start = choose(token < lengths.new, visible.start, 0)
        count = choose(token < lengths.new, visible.size, 0)
        output = operands.qk_row(operands.tensors["output_qk"], entry, head, token)
        scores = operands.qk_row(recorded, entry, head, token) + start
        if spec.qk_output == "weights":
            _normalize(operands, scores, count, head)
        else:
            with loop(count) as key:
                scores[key] = scores[key] * (1 / score.unit(spec))
        with when(scores.number != (output + start).number):
            operands.simd.convert(output + start, scores, count)
        host.clear(output, start)
        host.clear(output + (start + count), total - start - count)


def _normalize(operands: Operands, scores: Memory, count: Expr, head: Expr) -> None:
    simd, softmax, lanes = operands.simd, operands.softmax, operands.simd.lanes
    steps = let(tirx.ceildiv(count, lanes))

    def load(step: Expr) -> Expr:
        live = simd.positions(step * lanes) < simd.splat(count.astype("int32"))
        return softmax.masked(simd.load_some(scores, step * lanes, count - step * lanes), live)

    empty = softmax.empty(simd.zero)
    highest, total, line = Variable(empty.peak), Variable(empty.total), host.stack(lanes)
    with loop(steps) as step:
        highest.set(tirx.Max(load(step), highest.get()))
    peak = simd.across(highest.get(), tirx.Max)
    with loop(steps) as step:
        total.set(total.get() + softmax.weight(load(step), peak))
    state = State(peak, simd.across(total.get(), tirx.Add))
    factor = softmax.finish(state, operands.head_sink(head))
    with loop(steps) as step:
        line[0] = softmax.weight(load(step), peak) * factor
        simd.convert(scores + step * lanes, line, tirx.min(count - step * lanes, lanes))
