"""The arguments of the attention kernels, and how their elements are found, read and written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention import quantization, rotary, score
from gqa_compiler.attention.lengths import Fault, Lengths
from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.device import ARITHMETIC, LANE, f32, i32
from gqa_compiler.schedules.cuda.launch import Argument
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.emit import Index, Memory, branch, i64, let, size_parameter, when

SUBJECT = "GroupQueryAttention"
_SMALLEST_STEP = 1e-30


def span(spec: AttentionSpec) -> int:
    """Neighbouring channels that one thread loads or stores at once."""
    return math.gcd(spec.head_size, 8)


def cache_bits(spec: AttentionSpec) -> int:
    return {"float32": 32, "uint8": 4, "int8": 8, "float8_e4m3fn": 8}.get(spec.cache_dtype, 16)


def row_bytes(spec: AttentionSpec) -> int:
    return spec.head_size * cache_bits(spec) // 8


class Parameters:
    """Declares the current function's parameters: input tensors, sizes, then output tensors."""

    def __init__(self, spec: AttentionSpec) -> None:
        self.spec = spec
        inputs = {name: Memory.parameter(name, t) for name, t in spec.tensor_types.items()}
        self.sizes = {name: size_parameter(name) for name in spec.size_names}
        outputs = {name: Memory.parameter(name, t) for name, t in spec.output_types.items()}
        self.tensors = inputs | outputs
        self.arguments: list[Argument] = [*inputs.values(), *self.sizes.values(), *outputs.values()]


@dataclass(frozen=True)
class Cache:
    """Keys and values shaped (batch, kv heads, rows, width)."""

    keys: Memory
    values: Memory
    rows: Expr
    before_append: Expr  # 1 if a window cache starts where it did before this call

    @staticmethod
    def parameter(spec: AttentionSpec) -> Cache:
        keys, values = (Memory.parameter(name, spec.cache_dtype) for name in ("keys", "values"))
        return Cache(keys, values, size_parameter("rows"), size_parameter("before_append"))

    @property
    def arguments(self) -> list[Argument]:
        return [self.keys, self.values, self.rows, self.before_append]


@dataclass(frozen=True)
class Partials:
    """For each query and each split of the keys: a weighted sum, and its peak and total."""

    sums: Memory
    states: Memory
    splits: Expr

    @staticmethod
    def parameter() -> Partials:
        sums, states = (Memory.parameter(name, "float32") for name in ("sums", "states"))
        return Partials(sums, states, let(i32(size_parameter("splits"))))


@dataclass(frozen=True)
class Entry:
    index: Expr
    lengths: Lengths


@dataclass(frozen=True)
class Query:
    entry: Entry
    token: Expr  # may lie past the entry's tokens, and past the tensor's
    head: Expr

    @property
    def is_real(self) -> Expr:
        return self.token < self.entry.lengths.new

    @property
    def real_token(self) -> Expr:
        """The nearest token that is safe to read."""
        return tirx.max(tirx.min(self.token, self.entry.lengths.new - 1), 0)

    @property
    def position(self) -> Expr:
        return self.entry.lengths.past + self.real_token


class Operands(Parameters):
    """A kernel's view of them. Of the kernels of one call, one reports what is wrong."""

    def __init__(self, spec: AttentionSpec, *, reports: bool = False) -> None:
        super().__init__(spec)
        self.sequence = let(i32(self.sizes["sequence"]))
        self.softmax = Softmax(spec, ARITHMETIC)
        self._reports = reports

    def _any_of(self, faults: Sequence[Fault]) -> Expr:
        wrong = let(tirx.any(*(fault.condition for fault in faults)))
        if self._reports:
            with when(wrong):
                device.report(faults, SUBJECT)
        return wrong

    def entry(self, index: Expr) -> Entry:
        """An entry with bad lengths has no tokens, so nothing of it is read or appended."""
        spec, sizes, wide = self.spec, self.sizes, i64(index)
        total = let(i64(self.tensors["seqlens_k"][index]))
        new = let(i64(self.tensors["query_seqlens"][index])) if spec.query_lengths else None
        given = Lengths.of(sizes["sequence"], total, new)
        faults = length_rules.entry_faults(spec, sizes, wide, given)
        if spec.rotary_size and spec.positions == "implicit":
            last = rotary.row_fault(sizes, wide, given.total - 1)
            faults.append(Fault(tirx.all(given.new > 0, last.condition), last.message, last.values))
        wrong = self._any_of(faults)
        lengths = (let(tirx.Select(wrong, i32(0), i32(n))) for n in (given.new, given.total))
        return Entry(index, Lengths(*lengths))

    def table_row(self, query: Query) -> Expr:
        """Row 0 stands in for a position outside the tables."""
        entry = query.entry
        if self.spec.positions == "implicit":
            return let(tirx.Select(query.is_real, query.position, i32(0)))
        index, ids = i64(entry.index), self.tensors["position_ids"]
        token = i64(query.real_token)
        row = rotary.table_row(self.spec, self.sizes, ids.__getitem__, index, entry.lengths, token)
        row = let(tirx.Select(query.is_real, row, i64(0)))
        wrong = self._any_of([rotary.row_fault(self.sizes, index, row)])
        return let(tirx.Select(wrong, i32(0), i32(row)))

    def packed_query(self, entry: Entry, kv_head: Expr, row: Expr) -> Query:
        """The heads of a group are neighbouring rows of one matrix, token after token."""
        group = self.spec.group
        return Query(entry, let(row // group), let(kv_head * group + row % group))

    def oldest(self, cache: Cache, entry: Entry) -> Expr:
        """The position in the cache's first row."""
        if not self.spec.window_cache:
            return i32(0)
        tokens = tirx.Select(cache.before_append > 0, entry.lengths.past, entry.lengths.total)
        return let(length_rules.oldest_position(self.spec, tokens, i32(self.sizes["past_rows"])))

    def cached(self, cache: Cache, entry: Entry, kv_head: Expr) -> tuple[Memory, Memory]:
        """Where position 0 of a head's keys and values is, or would be."""
        row = (i64(entry.index) * self.spec.kv_heads + kv_head) * cache.rows
        offset = (row - self.oldest(cache, entry)) * self.spec.cache_width
        keys, values = ((side + offset).rebased() for side in (cache.keys, cache.values))
        return keys, values

    def scales(self, name: str, kv_head: Expr, channel: Index, count: int) -> list[Expr]:
        if not self.spec.per_channel:
            return [let(self.tensors[name][0])] * count
        return memory.load(self.tensors[name] + (kv_head * self.spec.head_size + channel), count)

    def key_step(self, kv_head: Expr) -> Expr:
        """The largest step of a head's keys, which scales the scores. A whole warp must ask.

        Folded into a 16-bit query instead, it could leave only subnormal numbers.
        """
        spec = self.spec
        if not spec.quantized:
            return f32(1.0)
        largest = f32(_SMALLEST_STEP)
        for first in range(0, spec.head_size if spec.per_channel else 1, WARP):
            channel = tirx.min(LANE + first, spec.head_size - 1)
            step = let(quantization.step(spec, *self.scales("k_scale", kv_head, channel, 1)))
            largest = tirx.Max(largest, tirx.Max(step, step * -1.0))
        return device.across(largest, tirx.Max, WARP if spec.per_channel else 1)

    def score_factor(self, key_step: Expr) -> Expr:
        """Multiplies dot products. It is positive: the query carries the sign."""
        return key_step * abs(score.query_factor(self.spec))

    def bias_row(self, query: Query) -> Memory:
        indices = map(i64, (query.entry.index, query.head, query.real_token))
        return (self.tensors["attention_bias"] + score.bias_offset(self.sizes, *indices)).rebased()

    def logit(self, scaled_dot: Expr, bias_row: Memory | None, key: Expr) -> Expr:
        """The key may be any number if it is masked afterwards."""
        value = score.capped(self.spec, ARITHMETIC, scaled_dot)
        if bias_row is None:
            return value
        column = tirx.max(tirx.min(key, i32(self.sizes["total"]) - 1), 0)
        return score.biased(self.spec, value, memory.load_one(bias_row + column))

    def flat_index(self, query: Query) -> Expr:
        tokens = i64(query.entry.index) * self.sizes["sequence"] + query.token
        return tokens * self.spec.heads + query.head

    def final_factor(self, query: Query, state: State) -> Expr:
        sink = self.tensors.get("head_sink")
        return self.softmax.finish(state, sink and memory.load_one(sink + query.head))

    def output_row(self, query: Query) -> Memory:
        return self.tensors["output"] + self.flat_index(query) * self.spec.head_size

    def write_output(self, query: Query, channel: Expr, sums: Sequence[Expr], state: State) -> None:
        spec, factor = self.spec, self.final_factor(query, state)
        values = [x * factor for x in sums]
        if spec.quantized:
            scales = self.scales("v_scale", query.head // spec.group, channel, len(sums))
            values = [x * quantization.step(spec, s) for x, s in zip(values, scales, strict=True)]
        values = [tirx.Select(query.is_real, x, f32(0.0)) for x in values]
        memory.store(self.output_row(query) + channel, values)

    def write_split(
        self, partials: Partials, query: Query, channel: Expr, sums: Sequence[Expr], state: State
    ) -> None:
        """The result of split BLOCK[1]. If it is the only one, that is the output."""

        def write_partial() -> None:
            slot = let(self.flat_index(query) * partials.splits + device.BLOCK[1])
            memory.store(partials.sums + (slot * self.spec.head_size + channel), sums)
            with when(channel == 0):
                memory.store(partials.states + slot * 2, [state.peak, state.total])

        branch(
            partials.splits > 1,
            write_partial,
            lambda: self.write_output(query, channel, sums, state),
        )
