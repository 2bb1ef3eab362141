"""How the attention kernels read new heads, find logits and write results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import mask, norm, quantization, score
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, Variable, let
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.attention import heads
from gqa_compiler.schedules.gpu.attention.operands import Cache, CheckedOperands, Entry, Query
from gqa_compiler.schedules.gpu.threads import f32, i32, loop
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention.rows import (
    LANES,
    Piece,
    Rows,
    piece_vectors,
    times,
    vectors_of,
)
from gqa_compiler.schedules.webgpu.device import ARITHMETIC

# With these in one buffer, no kernel needs more than a default device's eight.
_SMALL = [
    "seqlens_k", "query_seqlens", "head_sink", "q_norm_weight", "k_norm_weight", "k_scale",
    "v_scale", "position_ids",
]  # fmt: skip


def kernel(name: str, count: int, body: Callable[[], None]) -> PrimFunc:
    return threads.kernel(name, count, body).with_attr("small", _SMALL)


def _scalars(memory: Memory, count: int) -> list[Expr]:
    return device.lanes(device.load(memory, 0, count))


class Operands(CheckedOperands):
    def __init__(self, spec: AttentionSpec, *, reports: bool = False) -> None:
        self.outputs, self.cached = Rows(spec, spec.dtype), Rows(spec, spec.cache_dtype)
        super().__init__(spec, {"output": self.outputs.storage}, reports=reports)
        self.softmax = Softmax(spec, ARITHMETIC)
        self._run = math.gcd(spec.head_size, LANES)  # channels in an aligned load

    def cache_parameter(self) -> Cache:
        return Cache.parameter(self.cached.storage)

    def _piece(self, piece: Expr, read: Callable[[Expr, int], Sequence[Expr]]) -> Piece:
        """`read` gives some channels, from the given one on."""
        size, run, span = self.spec.head_size, self._run, LANES * piece_vectors(self.spec)
        starts = (let(tirx.min(piece * span + i, size - run)) for i in range(0, span, run))
        return vectors_of([x for start in starts for x in read(start, run)])

    def new_piece(self, name: str, query: Query, piece: Expr) -> Piece:
        """Of a query or key, normalised and rotated, or of a value."""
        spec, head = self.spec, heads.new_head(self, name, query)
        epsilon = {"query": spec.q_norm_epsilon, "key": spec.k_norm_epsilon}.get(name)
        factor = None if epsilon is None else self._inverse_rms(head, epsilon)

        def read(channel: Expr, count: int) -> list[Expr]:
            values = device.load(head, channel, count)
            if factor is not None:
                weights = device.load(self.tensors[f"{name[0]}_norm_weight"], channel, count)
                values = let(times(values, factor) * weights)
            return device.lanes(values)

        if name == "value" or not spec.rotary_size:
            return self._piece(piece, read)
        tables = heads.angles(self, query)
        return self._piece(
            piece,
            lambda at, count: heads.rotated(spec, at, read(at, count), tables, _scalars, read),
        )

    def _inverse_rms(self, head: Memory, epsilon: float) -> Expr:
        """Each thread sums the whole head, which costs less than two barriers."""
        size, run, squares = self.spec.head_size, self._run, Variable(f32(0.0))
        together = math.gcd(size // run, 8)
        with loop(size // run // together) as step:
            parts = [device.load(head, (step * together + i) * run, run) for i in range(together)]
            squares.set(sum((device.dot(x, x) for x in parts), squares.get()))
        return let(norm.inverse_rms(squares.get(), size, epsilon))

    def _scales(self, name: str, kv_head: Expr, piece: Expr) -> Piece:
        spec, scales = self.spec, self.tensors[name]
        if not spec.per_channel:
            return [let(device.splat(scales[0], LANES))] * piece_vectors(spec)
        own = scales + kv_head * spec.head_size
        return self._piece(piece, lambda channel, count: _scalars(own + channel, count))

    def _dequantizing(self, name: str, kv_head: Expr, piece: Expr, values: Piece) -> Piece:
        if not self.spec.quantized:
            return values
        pairs = zip(values, self._scales(name, kv_head, piece), strict=True)
        return [x * quantization.step(self.spec, scale) for x, scale in pairs]

    def append(self, cache: Cache, new: Query, piece: Expr) -> None:
        """Stores a piece of the key and of the value of `new`, whose head is a kv head."""
        row = let(self.cache_row(cache, new.entry, new.head) + new.position)
        sides = {"key": cache.keys, "value": cache.values}
        for name, values in [(name, self.new_piece(name, new, piece)) for name in sides]:
            if self.spec.quantized:
                pairs = zip(values, self._scales(f"{name[0]}_scale", new.head, piece), strict=True)
                values = [quantization.encode(self.spec, ARITHMETIC, *pair) for pair in pairs]
            self.cached.write(sides[name], row, piece, values)

    def scaled_query(self, values: Piece, kv_head: Expr, piece: Expr, padded: int) -> Piece:
        """With all that its dot products need. Of `padded` pieces, those past the head are zero."""
        spec, span = self.spec, LANES * len(values)
        scaled = [x * score.query_factor(spec) for x in values]
        scaled = self._dequantizing("k_scale", kv_head, piece, scaled)
        if padded * span == spec.head_size:
            return scaled
        size, zero = device.splat(i32(spec.head_size), LANES), device.splat(f32(0.0), LANES)
        channels = (tirx.Ramp(piece * span + i, i32(1), LANES) for i in range(0, span, LANES))
        return [tirx.Select(at < size, x, zero) for at, x in zip(channels, scaled, strict=True)]

    def keys_of_block(self, first: Query, last: Query, tile: int, splits: Expr) -> Interval:
        """What split BLOCK[1] of a block of queries reads. All but the last are whole tiles."""
        queries = Interval(first.position, last.position + 1)
        seen = mask.visible_to_any(self.spec, queries, first.entry.lengths.total)
        seen = Interval(seen.start, tirx.Select(first.is_real, seen.stop, seen.start)).named(let)
        size = let(tirx.ceildiv(tirx.ceildiv(seen.size, tile), splits) * tile)
        return seen.piece(threads.BLOCK[1], size).named(let)

    def logits(self, dots: Expr, queries: Sequence[Query], key: Expr) -> Expr:
        """Each lane has its own query."""
        values = score.capped(self.spec, ARITHMETIC, dots)
        if not self.spec.bias:
            return values
        bias, column = self.tensors["attention_bias"], let(self.bias_column(key))
        biases = [device.load(bias, self.bias_offset(query) + column) for query in queries]
        return score.biased(self.spec, values, device.joined(biases))

    def visible(self, entry: Entry, queries: Sequence[Query], stop: Expr) -> Interval:
        """The keys below `stop` that each lane's query sees."""
        seen = [mask.visible_keys(self.spec, q.position, entry.lengths.total) for q in queries]
        starts, stops = [x.start for x in seen], [tirx.min(x.stop, stop) for x in seen]
        return Interval(device.joined(starts), device.joined(stops)).named(let)

    def final_factor(self, query: Query, state: State) -> Expr:
        sink = self.tensors.get("head_sink")
        return self.softmax.finish(state, sink and device.load(sink, query.head))

    def write_output(self, query: Query, piece: Expr, state: State, sums: Piece) -> None:
        factor, zero = self.final_factor(query, state), device.splat(f32(0.0), LANES)
        values = [times(x, factor) for x in sums]
        values = self._dequantizing("v_scale", query.head // self.spec.group, piece, values)
        values = [tirx.Select(query.is_real, x, zero) for x in values]
        self.outputs.write(self.tensors["output"], let(self.flat_index(query)), piece, values)
