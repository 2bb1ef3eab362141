"""Attention without tensor cores: float32, unusual head sizes and the output of scores.

A warp takes one query and one split of its keys. Its lanes divide the keys to find the weights,
and the channels to apply them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import quantization
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.attention.query_block import QueryBlock
from gqa_compiler.schedules.common.attention.running_state import RunningState
from gqa_compiler.schedules.common.emit import kernel_name, let, when
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import CudaOperands, span
from gqa_compiler.schedules.cuda.attention.split_kv import Split, SplitKv
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import Registers, f32, i32


@dataclass(frozen=True)
class PlainKnobs:
    rows: int = 4  # warps in a block
    blocks_per_multiprocessor: int = 8  # the keys are split until there are this many


def shared_bytes(spec: AttentionSpec, knobs: PlainKnobs) -> int:
    return 4 * spec.head_size * knobs.rows


def plain(spec: AttentionSpec, knobs: PlainKnobs) -> PrimFunc:
    """Scores can be an output only if the keys are not split."""

    def body() -> None:
        operands = CudaOperands(spec)
        cache, splits = KvCache.parameter(operands), SplitKv(operands, knobs.rows)
        split = splits.own()
        staged = let(memory.shared_memory() + WARP_INDEX * (4 * spec.head_size))
        threads.await_inputs()
        with when(split.first + WARP_INDEX < operands.sequence * spec.group):
            _Warp(operands, cache, split, staged).run(splits)

    name = kernel_name("attend_plain", spec, knobs)
    return device.kernel(name, knobs.rows * WARP, body, shared_bytes=shared_bytes(spec, knobs))


class _Warp:
    def __init__(self, operands: CudaOperands, cache: KvCache, split: Split, staged: Expr) -> None:
        spec = self.spec = operands.spec
        self.operands, self.split, self.staged = operands, split, staged
        entry, kv_head = operands.entry(split.entry), split.kv_head
        query = self.query = QueryBlock(operands, entry, kv_head, split.first, 1).query(WARP_INDEX)
        self.cached, self.hook = cache.head(entry, kv_head), operands.logits_of(query)
        seen = operands.visible_keys(query)
        stop = tirx.Select(query.is_real, seen.stop, seen.start)
        self.visible = Interval(seen.start, stop).named(let)
        key_scale = operands.key_scale(kv_head)
        factor = let(operands.score_factor(key_scale))
        for piece in heads.scaled_query(operands, query, key_scale):
            with when(tirx.all(piece.is_own, heads.lanes_per_head(spec) > LANE)):
                memory.store_shared(staged + 4 * piece.channel, [x * factor for x in piece.values])
        device.sync_warp()

    def run(self, splits: SplitKv) -> None:
        spec, softmax = self.spec, self.operands.softmax
        keys = self.split.share(self.visible).named(let)
        pieces, lanes = heads.pieces(spec), heads.lanes_per_head(spec)
        zeros = [f32(0.0)] * (len(pieces) * span(spec))
        running = RunningState(softmax, softmax.empty(f32(0.0), zeros))
        with threads.strided(keys.start, keys.stop, WARP) as first:
            logit = self._logit(let(tirx.min(first + LANE, keys.stop - 1)))
            logit = let(softmax.masked(logit, first + LANE < keys.stop))
            state, _ = softmax.raised(running.get(), device.across(logit, tirx.Max))
            weights, added = (
                softmax.weight(logit, state.row_max),
                Registers(len(zeros), initial=f32(0.0)),
            )
            row_sum = state.row_sum + device.across(weights, tirx.Add)
            # Where a head needs only part of the warp, the parts take different keys.
            with threads.loop(lanes) as step:
                lane = let(step * (WARP // lanes) + LANE // lanes)
                weight, key = device.from_lane(weights, lane), tirx.min(first + lane, keys.stop - 1)
                for i, value in enumerate(x for p in pieces for x in self._read(1, key, p.channel)):
                    added[i] = added[i] + weight * value
            running.set(State(state.row_max, row_sum, [*map(tirx.Add, state.sums, added)]))
        state = running.get()
        for i, piece in enumerate(pieces):
            sums = state.sums[i * span(spec) : (i + 1) * span(spec)]
            merged = replace(state, sums=[device.across(x, tirx.Add, apart=lanes) for x in sums])
            with when(tirx.all(piece.is_own, lanes > LANE)):
                splits.write(self.split, self.query, piece.channel, merged)
        if spec.qk_output != "none":
            self._write_qk_output(state)

    def _read(self, side: int, key: Expr, channel: Expr) -> list[Expr]:
        """A piece of a key (side 0) or a value, without the scale of a quantized cache."""
        spec, row = self.spec, self.cached.at(key)[side]
        if not spec.quantized:
            return memory.load(row + channel, span(spec))
        bits = spec.cache_bits
        codes = memory.load_fields(row + channel // (8 // bits), span(spec), bits)
        return [let(quantization.decode(spec, code.astype("int8"))) for code in codes]

    def _logit(self, key: Expr) -> Expr:
        count, dot = span(self.spec), Registers(1, initial=f32(0.0))
        with threads.loop(self.spec.head_size // count) as step:
            query = memory.load_shared(self.staged + step * (4 * count), count)
            pairs = zip(query, self._read(0, key, step * count), strict=True)
            dot[0] = dot[0] + sum(a * b for a, b in pairs)
        return let(self.hook(dot[0], key))

    def _write_qk_output(self, state: State) -> None:
        """Hidden keys and padding rows become zero."""
        operands, row = self.operands, self.operands.qk_row(self.query)
        factor = operands.final_factor(self.query.head, state)
        with threads.strided(LANE, i32(operands.sizes["total"]), WARP) as key:
            shown = Registers(1, initial=f32(0.0))
            with when(self.visible.contains(key)):
                shown[0] = operands.softmax.shown(self._logit(key), state.row_max, factor)
            memory.store(row + key, shown)
