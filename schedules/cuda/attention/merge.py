"""Merges the results of the splits of the keys into the output."""

from __future__ import annotations

from tvm import tirx
from tvm.tirx import PrimFunc

from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention.operands import Operands, Partials, Query
from gqa_compiler.schedules.cuda.device import BLOCK, LANE, THREAD, Registers, f32
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.emit import kernel_name, let, when

CHANNELS = 64  # of a block, one for each thread


def merge(spec: AttentionSpec) -> PrimFunc:
    """Grid: (tokens x heads, head size / CHANNELS, batch)."""

    def body() -> None:
        operands, partials = Operands(spec), Partials.parameter()
        softmax, splits = operands.softmax, partials.splits
        device.await_inputs()
        query = Query(operands.entry(BLOCK[2]), BLOCK[0] // spec.heads, BLOCK[0] % spec.heads)
        channel = let(BLOCK[1] * CHANNELS + THREAD)
        slot = let(operands.flat_index(query) * splits)
        states = partials.states + slot * 2
        column = partials.sums + (slot * spec.head_size + tirx.min(channel, spec.head_size - 1))
        empty = softmax.empty(f32(0.0))
        peak, total, result = (Registers(1, initial=x) for x in (empty.peak, empty.total, f32(0.0)))
        with device.loop(tirx.ceildiv(splits, WARP)) as step:
            first = let(step * WARP)
            own = State(*memory.load(states + tirx.min(first + LANE, splits - 1) * 2, 2))
            rows = (column + first * spec.head_size).rebased()
            sums = [
                let(tirx.if_then_else(i < splits - first, rows[i * spec.head_size], f32(0.0)))
                for i in range(WARP)
            ]
            state, earlier = softmax.raised(
                State(peak[0], total[0]), device.across(own.peak, tirx.Max)
            )
            weight = softmax.weight(softmax.masked(own.peak, first + LANE < splits), state.peak)
            weighted = (x * device.from_lane(weight, i) for i, x in enumerate(sums))
            result[0] = sum(weighted, result[0] * earlier)
            peak[0], total[0] = (
                state.peak,
                state.total + device.across(own.total * weight, tirx.Add),
            )
        with when(channel < spec.head_size):
            operands.write_output(query, channel, result, State(peak[0], total[0]))

    return device.kernel(kernel_name("merge", spec), CHANNELS, body)
