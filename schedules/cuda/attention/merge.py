"""Merges the results of the splits of the keys into the output."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import Lengths
from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import kernel_name, let, size_parameter, when
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention.operands import Operands
from gqa_compiler.schedules.cuda.attention.splits import Splits
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.attention.operands import Entry, Query
from gqa_compiler.schedules.gpu.threads import BLOCK, Registers, f32, i32

_WARPS = 4
_CHANNEL_LANES, _SPLIT_LANES = 4, 8  # how a warp's lanes divide the work
_BATCH = 5  # splits whose loads a thread has in flight at once


def combined(
    softmax: Softmax, states: Sequence[State], sums: Sequence[Sequence[Expr]]
) -> tuple[State, list[Expr]]:
    """The state and the weighted sums of several sets of keys together."""
    state, factors = softmax.merge_all(states)
    columns = (zip(column, factors, strict=True) for column in zip(*sums, strict=True))
    return state, [let(sum(x * factor for x, factor in column)) for column in columns]


def _count(spec: AttentionSpec) -> int:
    """The channels of a thread."""
    return math.gcd(spec.head_size, 4)


def blocks_per_head(spec: AttentionSpec) -> int:
    return -(-spec.head_size // (_WARPS * _CHANNEL_LANES * _count(spec)))


def merge(spec: AttentionSpec) -> PrimFunc:
    """Grid: (tokens x heads, blocks_per_head, batch)."""
    kernel = device.kernel(kernel_name("merge", spec), _WARPS * WARP, lambda: _merge(spec))
    return device.resident(kernel, 1)  # short of registers, ptxas would issue the loads in turns


def _merge(spec: AttentionSpec) -> None:
    operands, size, count = Operands(spec), spec.head_size, _count(spec)
    splits, softmax = Splits(operands, let(i32(size_parameter("rows")))), operands.softmax
    device.admit_next()  # so that it can prefetch
    # The splits of padding rows are empty, so the real lengths need not be read.
    entry = Entry(BLOCK[2], Lengths(operands.sequence, operands.sequence))
    query = Query(entry, BLOCK[0] // spec.heads, BLOCK[0] % spec.heads)
    warp, own = BLOCK[1] * _WARPS + WARP_INDEX, let(LANE // _CHANNEL_LANES)
    channel = let((warp * _CHANNEL_LANES + LANE % _CHANNEL_LANES) * count)
    made, (rows, states) = splits.count(splits.units.of(query)), splits.results(query)
    column, states = (rows + tirx.min(channel, size - count)).rebased(), states.rebased()
    with when(made > 0):  # so that all this is computed before the wait
        for place in (states, column, operands.output_row(query)):
            memory.prefetch(place)
    device.await_inputs_only()
    empty = softmax.empty(f32(0.0))
    peak, total = Registers(1, initial=empty.peak), Registers(1, initial=empty.total)
    sums = Registers(count, initial=f32(0.0))
    with threads.strided(own, made, _SPLIT_LANES * _BATCH, unroll=False) as first:
        known, values = [State(peak[0], total[0])], [[*sums]]
        for wanted in (first + i * _SPLIT_LANES for i in range(_BATCH)):
            split = let(tirx.min(wanted, made - 1))
            part = State(*memory.load(states + split * 2, 2))
            known.append(State(softmax.masked(part.peak, wanted < made), part.total))
            values.append(memory.load(column + split * size, count))
        state, merged = combined(softmax, known, values)
        peak[0], total[0] = state.peak, state.total
        for i, value in enumerate(merged):
            sums[i] = value
    highest = device.across(peak[0], tirx.Max, apart=_CHANNEL_LANES)
    state, factor = softmax.raised(State(peak[0], total[0]), highest)
    shares = [state.total, *(x * factor for x in sums)]
    whole, *merged = (device.across(x, tirx.Add, apart=_CHANNEL_LANES) for x in shares)
    with when(tirx.all(own == 0, channel < size)):
        operands.write_output(query, channel, merged, State(state.peak, whole))
