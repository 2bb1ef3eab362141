"""Attention without tensor cores: float32, unusual head sizes and the output of scores.

A warp takes one query and one split of its keys. Its lanes divide the keys to find the weights,
and the channels to apply them.
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import mask, quantization, score
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, i64, kernel_name, let, when
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import Operands, span
from gqa_compiler.schedules.cuda.attention.splits import Split, Splits
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.attention.operands import Cache, cache_bits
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
        operands, cache = Operands(spec), Cache.parameter(spec.cache_dtype)
        splits = Splits(operands, knobs.rows)
        split, staged = (
            splits.own(),
            let(memory.shared_memory() + WARP_INDEX * (4 * spec.head_size)),
        )
        threads.await_inputs()
        with when(split.first + WARP_INDEX < operands.sequence * spec.group):
            _Warp(operands, cache, split, staged).run(splits)

    name = kernel_name("attend_plain", spec, knobs)
    return device.kernel(name, knobs.rows * WARP, body, shared_bytes=shared_bytes(spec, knobs))


class _Warp:
    def __init__(self, operands: Operands, cache: Cache, split: Split, staged: Expr) -> None:
        spec = self.spec = operands.spec
        self.operands, self.split, self.staged = operands, split, staged
        entry, kv_head = operands.entry(split.entry), split.kv_head
        query = self.query = operands.packed_query(entry, kv_head, let(split.first + WARP_INDEX))
        self.keys, self.values = operands.cached(cache, entry, kv_head)
        self.bias = operands.bias_row(query) if spec.bias else None
        seen = mask.visible_keys(spec, query.position, entry.lengths.total)
        stop = tirx.Select(query.is_real, seen.stop, seen.start)
        self.visible = Interval(seen.start, stop).named(let)
        key_step = operands.key_step(kv_head)
        factor = let(operands.score_factor(key_step))
        for piece in heads.scaled_query(operands, query, key_step):
            with when(tirx.all(piece.is_own, heads.lanes_per_head(spec) > LANE)):
                memory.store_shared(staged + 4 * piece.channel, [x * factor for x in piece.values])
        device.sync_warp()

    def run(self, splits: Splits) -> None:
        spec, softmax = self.spec, self.operands.softmax
        keys = self.split.share(self.visible)
        pieces, lanes = heads.pieces(spec), heads.lanes_per_head(spec)
        empty = softmax.empty(f32(0.0))
        peak, total = Registers(1, initial=empty.peak), Registers(1, initial=empty.total)
        sums = [Registers(span(spec), initial=f32(0.0)) for _ in pieces]
        with threads.strided(keys.start, keys.stop, WARP) as first:
            logit = self._logit(let(tirx.min(first + LANE, keys.stop - 1)))
            logit = let(softmax.masked(logit, first + LANE < keys.stop))
            state, earlier = softmax.raised(
                State(peak[0], total[0]), device.across(logit, tirx.Max)
            )
            weights = softmax.weight(logit, state.peak)
            peak[0], total[0] = state.peak, state.total + device.across(weights, tirx.Add)
            tile = [Registers(span(spec), initial=f32(0.0)) for _ in pieces]
            # Where a head needs only part of the warp, the parts take different keys.
            with threads.loop(lanes) as step:
                lane = let(step * (WARP // lanes) + LANE // lanes)
                weight, key = device.from_lane(weights, lane), tirx.min(first + lane, keys.stop - 1)
                for own, piece in zip(tile, pieces, strict=True):
                    for i, value in enumerate(self._read(self.values, key, piece.channel)):
                        own[i] = own[i] + weight * value
            for own, new in zip(sums, tile, strict=True):
                for i in range(len(own)):
                    own[i] = own[i] * earlier + new[i]
        state = State(peak[0], total[0])
        for own, piece in zip(sums, pieces, strict=True):
            merged = [device.across(x, tirx.Add, apart=lanes) for x in own]
            with when(tirx.all(piece.is_own, lanes > LANE)):
                splits.write(self.split, self.query, piece.channel, merged, state)
        if spec.qk_output != "none":
            self._write_scores(state)

    def _read(self, side: Memory, key: Expr, channel: Expr) -> list[Expr]:
        """A piece of a cached row, without the scale of a quantized cache."""
        spec, row = self.spec, side + i64(key) * self.spec.cache_width
        if not spec.quantized:
            return memory.load(row + channel, span(spec))
        bits = cache_bits(spec)
        codes = memory.load_fields(row + channel // (8 // bits), span(spec), bits)
        return [let(quantization.decode(spec, code.astype("int8"))) for code in codes]

    def _logit(self, key: Expr) -> Expr:
        count, dot = span(self.spec), Registers(1, initial=f32(0.0))
        with threads.loop(self.spec.head_size // count) as step:
            query = memory.load_shared(self.staged + step * (4 * count), count)
            pairs = zip(query, self._read(self.keys, key, step * count), strict=True)
            dot[0] = dot[0] + sum(a * b for a, b in pairs)
        return let(self.operands.logit(dot[0], self.bias, key))

    def _write_scores(self, state: State) -> None:
        """Hidden keys and padding rows become zero."""
        operands, query, total = self.operands, self.query, self.operands.sizes["total"]
        row = operands.shown_scores(query)
        factor = operands.final_factor(query, state)
        with threads.strided(LANE, i32(total), WARP) as key:
            shown = Registers(1, initial=f32(0.0))
            with when(self.visible.contains(key)):
                shown[0] = self._logit(key)
                if self.spec.qk_output == "weights":
                    shown[0] = operands.softmax.weight(shown[0], state.peak) * factor
                else:
                    shown[0] = shown[0] * (1 / score.unit(self.spec))
            memory.store(row + key, shown)
