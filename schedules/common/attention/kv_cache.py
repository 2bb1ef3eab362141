"""The one view of the KV cache: from a batch entry, a kv head and a position to an address.

Kernels know no layout. They ask a `CachedHead` for each row, and take rows to be evenly spaced only
within one of its `tiles`. So a cache in blocks, as paged attention has, can be another such view.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx.script import builder as T

from gqa_compiler.attention.lengths import BatchEntry, oldest_position, stored_before
from gqa_compiler.attention.mask import Interval
from gqa_compiler.schedules.common.attention.operands import Operands
from gqa_compiler.schedules.common.emit import Index, Memory, i64, let, size_parameter


@dataclass(frozen=True)
class KvCache:
    """Keys and values shaped (batch, kv heads, rows, width)."""

    operands: Operands
    keys: Memory
    values: Memory
    rows: Expr
    before_append: Expr  # 1 if a window cache starts at the position where it did before this call

    @staticmethod
    def parameter(operands: Operands, dtype: str | None = None) -> KvCache:
        keys, values = (
            Memory.parameter(n, dtype or operands.spec.cache_dtype) for n in ("keys", "values")
        )
        return KvCache(
            operands, keys, values, size_parameter("rows"), size_parameter("before_append")
        )

    @property
    def arguments(self) -> list[Memory | Expr]:
        return [*self.sides, self.rows, self.before_append]

    @property
    def sides(self) -> tuple[Memory, Memory]:
        return self.keys, self.values

    @property
    def shape(self) -> tuple[Expr, Expr, int]:
        """Of a side as a tensor of rank 3, such as a TMA descriptor takes."""
        spec = self.operands.spec
        return self.operands.batch * spec.kv_heads, self.rows, spec.cache_width

    def shared_with(self, other: KvCache) -> list[Expr]:
        """Whether each side is the other cache's buffer."""
        return [a.number == b.number for a, b in zip(self.sides, other.sides, strict=True)]

    def held(self, entry: BatchEntry, appended: Index = 1) -> Interval:
        """The positions that have a row, after this call's append or before it."""
        spec, sizes = self.operands.spec, self.operands.sizes
        tokens = tirx.Select(self.before_append > 0, entry.past, entry.total)
        capacity = sizes.get("past_rows", self.rows).astype(str(tokens.ty.dtype))
        stop = tirx.Select(i64(appended) > 0, entry.total, stored_before(spec, sizes, entry))
        return Interval(let(oldest_position(spec, tokens, capacity)), stop)

    def head(self, entry: BatchEntry, kv_head: Expr) -> CachedHead:
        return CachedHead(self, entry, kv_head)


class CachedHead:
    def __init__(self, cache: KvCache, entry: BatchEntry, kv_head: Expr) -> None:
        spec, self._sides, self._oldest = cache.operands.spec, cache.sides, cache.held(entry).start
        self.stride = spec.cache_width  # elements between neighbouring rows of a tile
        self._matrix = let(entry.index * spec.kv_heads + kv_head)
        self._origin = let((i64(entry.index) * spec.kv_heads + kv_head) * cache.rows - self._oldest)

    def row(self, position: Expr) -> Expr:
        """Among all the rows of a side."""
        return self._origin + position

    def at(self, position: Expr) -> list[Memory]:
        """The key and the value."""
        return [start + i64(position) * self.stride for start in self._starts()]

    def following(self, position: Expr, byte: Expr) -> Callable[[Index], list[Memory]]:
        """A byte of the key and the value some positions later, in any tile."""
        size = self.stride * self._sides[0].itemsize
        firsts = [(x.as_bytes() + (i64(position) * size + byte)).rebased() for x in self._starts()]
        return lambda later: [first + later * size for first in firsts]

    def _starts(self) -> list[Memory]:
        return [(side + self._origin * self.stride).rebased() for side in self._sides]

    def coordinates(self, position: Expr) -> tuple[Index, Expr, Expr]:
        """In the cache's `shape`, innermost first."""
        return 0, position - self._oldest, self._matrix

    @contextmanager
    def tiles(self, keys: Interval, most: int) -> Iterator[Interval]:
        """Loops over parts of up to this many positions, each with its rows `stride` apart."""
        count = let(tirx.max(keys.size + (most - 1), 0) // most)
        with T.serial(count * 0, count, unroll=False) as index:
            start = let(keys.start + index * most)
            yield Interval(start, start + let(tirx.min(keys.stop - start, most)))
