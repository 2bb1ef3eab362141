"""The arguments of the attention kernels, and how their elements are found and read."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import norm, quantization, rotary, score
from gqa_compiler.attention.arithmetic import constant_like, retyped
from gqa_compiler.attention.lengths import Lengths, oldest_position
from gqa_compiler.attention.softmax import Softmax
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Index, Memory, choose, i64, let, size_parameter
from gqa_compiler.schedules.common.floats import widen
from gqa_compiler.schedules.cpu.machine import Machine
from gqa_compiler.schedules.cpu.simd import Simd, resized


class Operands:
    """Declares the current function's parameters: input tensors, sizes, then output tensors."""

    def __init__(self, spec: AttentionSpec, machine: Machine) -> None:
        self.spec, self.machine, self.simd = spec, machine, Simd(machine.lanes)
        self.softmax = Softmax(spec, self.simd)
        inputs = {name: Memory.parameter(name, t) for name, t in spec.tensor_types.items()}
        self.sizes = {name: size_parameter(name) for name in spec.size_names}
        outputs = {name: Memory.parameter(name, t) for name, t in spec.output_types.items()}
        self.tensors = inputs | outputs
        self.batch, self.sequence = self.sizes["batch"], self.sizes["sequence"]
        self.arguments = [
            *(tensor.address for tensor in inputs.values()),
            *self.sizes.values(),
            *(tensor.address for tensor in outputs.values()),
        ]

    def lengths(self, entry: Expr) -> Lengths:
        given = i64(self.tensors["query_seqlens"][entry]) if self.spec.query_lengths else None
        lengths = Lengths.of(self.sequence, i64(self.tensors["seqlens_k"][entry]), given)
        return Lengths(let(lengths.new), let(lengths.total))

    def table_row(self, entry: Expr, lengths: Lengths, token: Expr) -> Expr:
        def position_id(element: Expr) -> Expr:
            return self.tensors["position_ids"][element]

        return let(rotary.table_row(self.spec, self.sizes, position_id, entry, lengths, token))

    def _new_head(self, name: str, entry: Expr, token: Expr, head: Expr) -> list[Expr]:
        spec = self.spec
        if spec.packed or name == "query":
            first = {"query": 0, "key": spec.heads, "value": spec.heads + spec.kv_heads}[name]
            source, width, head = self.tensors["query"], spec.query_width, head + first
        else:
            source, width = self.tensors[name], spec.kv_heads * spec.head_size
        source += (entry * self.sequence + token) * width + head * spec.head_size
        return self._channels(source, spec.head_size)

    def _channels(self, source: Memory, width: int) -> list[Expr]:
        return [let(self.simd.load(source, *span)) for span in self.simd.spans(width)]

    def _normalized(self, head: list[Expr], weight: str, epsilon: float | None) -> list[Expr]:
        if epsilon is None:
            return head
        simd, size = self.simd, self.spec.head_size
        squares = simd.across(sum(x * x for x in head), tirx.Add)
        factor = let(norm.inverse_rms(squares, size, epsilon))
        weights = self._channels(self.tensors[weight], size)
        return [let(x * factor * w) for x, w in zip(head, weights, strict=True)]

    def _rotated(self, head: list[Expr], entry: Expr, lengths: Lengths, token: Expr) -> list[Expr]:
        spec, simd, pairs = self.spec, self.simd, self.spec.rotary_size // 2
        if not pairs:
            return head
        row = self.table_row(entry, lengths, token)
        tables = [self._channels(self.tensors[t] + row * pairs, pairs) for t in _TABLES]
        result = list(head)
        for i, (start, live) in enumerate(simd.spans(spec.rotary_size)):
            channels = [start + min(lane, live - 1) for lane in range(simd.lanes)]
            other = simd.gather(head, [rotary.partner(spec, c) for c in channels])
            direction = simd.constants([rotary.sign(spec, c) for c in channels])
            cos, sin = (
                simd.gather(t, [rotary.table_column(spec, c) for c in channels]) for t in tables
            )
            turned = rotary.rotate(head[i], other, direction, cos, sin)
            blend = [lane + simd.lanes * (lane >= live) for lane in range(simd.lanes)]
            result[i] = let(tirx.Shuffle([turned, head[i]], blend))
        return result

    def query(self, entry: Expr, lengths: Lengths, token: Expr, head: Expr) -> list[Expr]:
        """One head, with every factor folded in that its dot products with the cache need."""
        spec = self.spec
        vectors = self._new_head("query", entry, token, head)
        vectors = self._normalized(vectors, "q_norm_weight", spec.q_norm_epsilon)
        vectors = self._rotated(vectors, entry, lengths, token)
        return [
            self.dequantized(x * score.query_factor(spec), "k_scale", head // spec.group, *span)
            for x, span in zip(vectors, self.simd.spans(spec.head_size), strict=True)
        ]

    def key(self, entry: Expr, lengths: Lengths, token: Expr, head: Expr) -> list[Expr]:
        vectors = self._new_head("key", entry, token, head)
        vectors = self._normalized(vectors, "k_norm_weight", self.spec.k_norm_epsilon)
        return self._rotated(vectors, entry, lengths, token)

    def value(self, entry: Expr, token: Expr, head: Expr) -> list[Expr]:
        return self._new_head("value", entry, token, head)

    def _scale(self, name: str, kv_head: Expr, channel: Index, live: int) -> Expr:
        if not self.spec.per_channel:
            return self.simd.splat(self.tensors[name][0])
        return self.simd.load(self.tensors[name], kv_head * self.spec.head_size + channel, live)

    def dequantized(self, x: Expr, scale: str, kv_head: Expr, channel: Index, live: int) -> Expr:
        if not self.spec.quantized:
            return x
        return x * quantization.step(self.spec, self._scale(scale, kv_head, channel, live))

    def read_cache(self, row: Memory, channel: Index, live: int) -> Expr:
        """A vector of a cached row, without the scale of a quantized cache."""
        spec, lanes = self.spec, self.simd.lanes
        if not spec.quantized:
            return self.simd.load(row, channel, live)
        if spec.quantization == "int4":
            pairs = resized(row.read(channel // 2, live // 2), lanes // 2)
            both = tirx.Shuffle([pairs, pairs], [i // 2 for i in range(lanes)])
            words = both.astype(retyped(both, "int32"))
            shifts = self.simd.constants([4 * (i % 2) for i in range(lanes)], "int32")
            return quantization.decode(spec, (words >> shifts) & constant_like(words, 15))
        return quantization.decode(spec, resized(row.read(channel, live), lanes))

    def write_cache(self, row: Memory, head: list[Expr], scale: str, kv_head: Expr) -> None:
        spec, simd = self.spec, self.simd
        for value, (channel, live) in zip(head, simd.spans(spec.head_size), strict=True):
            if not spec.quantized:
                simd.store(row, channel, value, live)
                continue
            step = self._scale(scale, kv_head, channel, live)
            codes = let(quantization.encode(spec, simd, value, step))
            if spec.quantization == "int4":
                low, high = (tirx.Shuffle([codes], list(range(i, live, 2))) for i in (0, 1))
                row[channel // 2] = (low + high * 16).astype(retyped(low, "uint8"))
            else:
                row[channel] = resized(codes.astype(retyped(codes, "int8")), live)

    def head_sink(self, head: Expr) -> Expr | None:
        if self.spec.sink != "per_head":
            return None
        return self.simd.splat(widen(self.tensors["head_sink"][head], self.spec.dtype))

    def qk_row(self, memory: Memory, entry: Expr, head: Expr, token: Expr) -> Memory:
        """A query's row in memory that has the shape of output_qk."""
        row = (entry * self.spec.heads + head) * self.sequence + token
        return memory + row * self.sizes["total"]


_TABLES = ("cos_cache", "sin_cache")


@dataclass(frozen=True)
class Cache:
    """Keys and values shaped (batch, kv heads, rows, width)."""

    operands: Operands
    keys: Memory
    values: Memory
    rows: Expr
    # A window cache starts at a later position once it has been appended to. The past does
    # not, nor does the longer copy that a chunk reads when it would evict keys that it needs.
    before_append: Expr

    @property
    def sides(self) -> tuple[Memory, Memory]:
        return self.keys, self.values

    def oldest(self, lengths: Lengths) -> Expr:
        spec = self.operands.spec
        if not spec.window_cache:
            return i64(0)
        tokens = choose(self.before_append, lengths.past, lengths.total)
        return let(oldest_position(spec, tokens, self.operands.sizes["past_rows"]))

    def at(
        self, entry: Expr, head: Expr, lengths: Lengths, position: Index
    ) -> tuple[Memory, Memory]:
        spec = self.operands.spec
        row = (entry * spec.kv_heads + head) * self.rows + position - self.oldest(lengths)
        offset = let(row * spec.cache_width)
        return self.keys + offset, self.values + offset
