"""The arguments of the attention kernels, and the lengths and positions that follow from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention import rotary, score
from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.attention.lengths import Lengths
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, i64, let, size_parameter, when
from gqa_compiler.schedules.gpu.launch import Argument
from gqa_compiler.schedules.gpu.threads import i32, report
from gqa_compiler.support.faults import Fault

SUBJECT = "GroupQueryAttention"


def element_bits(dtype: str) -> int:
    """Of one channel. A 4-bit cache is uint8."""
    return {"float32": 32, "uint8": 4, "int8": 8, "float8_e4m3fn": 8}.get(dtype, 16)


def cache_bits(spec: AttentionSpec) -> int:
    return element_bits(spec.cache_dtype)


def row_bytes(spec: AttentionSpec) -> int:
    return spec.head_size * cache_bits(spec) // 8


class Parameters:
    """Declares the current function's parameters: input tensors, sizes, then output tensors."""

    def __init__(self, spec: AttentionSpec, retyped: Mapping[str, str] = {}) -> None:
        def declare(types: Mapping[str, str]) -> dict[str, Memory]:
            return {name: Memory.parameter(name, retyped.get(name, t)) for name, t in types.items()}

        self.spec, inputs = spec, declare(spec.tensor_types)
        self.sizes = {name: size_parameter(name) for name in spec.size_names}
        outputs = declare(spec.output_types)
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
    def parameter(dtype: str) -> Cache:
        keys, values = (Memory.parameter(name, dtype) for name in ("keys", "values"))
        return Cache(keys, values, size_parameter("rows"), size_parameter("before_append"))

    @property
    def arguments(self) -> list[Argument]:
        return [self.keys, self.values, self.rows, self.before_append]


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

    def if_real(self, value: Expr) -> Expr:
        """Zero for a padding row."""
        return tirx.Select(self.is_real, value, constant_like(value, 0))

    @property
    def real_token(self) -> Expr:
        """The nearest token that is safe to read."""
        return tirx.max(tirx.min(self.token, self.entry.lengths.new - 1), 0)

    @property
    def position(self) -> Expr:
        return self.entry.lengths.past + self.real_token


class CheckedOperands(Parameters):
    """A kernel's view of them. Of the kernels of one call, at least one reports what is wrong."""

    def __init__(
        self, spec: AttentionSpec, retyped: Mapping[str, str] = {}, *, reports: bool = False
    ) -> None:
        super().__init__(spec, retyped)
        self.sequence = let(i32(self.sizes["sequence"]))
        self._reports = reports

    def _any_of(self, faults: Sequence[Fault], *, silent: bool = False) -> Expr:
        wrong = let(tirx.any(*(fault.condition for fault in faults)))
        if self._reports and not silent:
            with when(wrong):
                report(faults, SUBJECT)
        return wrong

    def entry(self, index: Expr, guess: Callable[[Memory], Expr] | None = None) -> Entry:
        """An entry with bad lengths has no tokens, so nothing of it is read or appended.

        Lengths that are read with `guess` may be stale: they are kept in bounds, but not reported.
        """
        spec, sizes, wide = self.spec, self.sizes, i64(index)

        def length(name: str) -> Expr:
            tensor = self.tensors[name]
            return let(i64(guess(tensor + index) if guess else tensor[index]))

        total, new = length("seqlens_k"), length("query_seqlens") if spec.query_lengths else None
        given = Lengths.of(sizes["sequence"], total, new)
        faults = length_rules.entry_faults(spec, sizes, wide, given)
        if spec.rotary_size and spec.positions == "implicit":
            last = rotary.row_fault(sizes, wide, given.total - 1)
            faults.append(Fault(tirx.all(given.new > 0, last.condition), last.message, last.values))
        wrong = self._any_of(faults, silent=guess is not None)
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

    def oldest(self, before_append: Expr, entry: Entry) -> Expr:
        """The position in a cache's first row."""
        if not self.spec.window_cache:
            return i32(0)
        tokens = tirx.Select(before_append > 0, entry.lengths.past, entry.lengths.total)
        return let(length_rules.oldest_position(self.spec, tokens, i32(self.sizes["past_rows"])))

    def cache_row(self, cache: Cache, entry: Entry, kv_head: Expr) -> Expr:
        """The row that holds position 0 of a head's keys and values, or would."""
        row = (i64(entry.index) * self.spec.kv_heads + kv_head) * cache.rows
        return row - self.oldest(cache.before_append, entry)

    def stored(self, entry: Entry, appended: Expr) -> Expr:
        """The tokens that a cache has been given, before or after this call's."""
        before = length_rules.stored_before(self.spec, self.sizes, entry.lengths)
        return tirx.Select(appended > 0, entry.lengths.total, before)

    def is_left_alone(self, entry: Entry, appended: Expr) -> Expr:
        """The copy back into a window cache must not clear an entry with bad lengths."""
        return tirx.all(tirx.const(self.spec.window_cache), appended > 0, entry.lengths.total == 0)

    def bias_offset(self, query: Query) -> Expr:
        indices = map(i64, (query.entry.index, query.head, query.real_token))
        return score.bias_offset(self.sizes, *indices)

    def bias_column(self, key: Expr) -> Expr:
        """The key may be any number if it is masked afterwards."""
        return tirx.max(tirx.min(key, i32(self.sizes["total"]) - 1), 0)

    def flat_index(self, query: Query) -> Expr:
        tokens = i64(query.entry.index) * self.sizes["sequence"] + query.token
        return tokens * self.spec.heads + query.head

    def shown_scores(self, query: Query) -> Memory:
        """The query's row of output_qk."""
        head = i64(query.entry.index) * self.spec.heads + query.head
        row = head * self.sequence + query.token
        return self.tensors["output_qk"] + row * self.sizes["total"]
