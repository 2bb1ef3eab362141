"""The views of the KV cache: from a batch entry, a kv head and a position to an address.

Kernels know no layout. They ask a `CachedHead` for each row. A `PagedHead` is the same for a pool
of blocks, where a position may also have no row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx.script import builder as T

from gqa_compiler.attention import paging
from gqa_compiler.attention.lengths import BatchEntry, oldest_position, stored_before
from gqa_compiler.attention.mask import Interval
from gqa_compiler.schedules.common.attention.operands import Operands, Reader
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    i64,
    let,
    size_parameter,
    when,
)
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.faults import Fault


@dataclass(frozen=True)
class KvCache:
    """Keys and values shaped (batch, kv heads, rows, width), or a pool of blocks of `rows`."""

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
        spec, count = self.operands.spec, self.operands.sizes.get("blocks", self.operands.batch)
        if spec.pool == "rows_first":
            return count, self.rows, spec.kv_heads * spec.cache_width
        return count * spec.kv_heads, self.rows, spec.cache_width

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
        return (PagedHead if self.operands.spec.paged else CachedHead)(self, entry, kv_head)


class CachedHead:
    def __init__(self, cache: KvCache, entry: BatchEntry, kv_head: Expr) -> None:
        spec, self._sides, self._oldest = cache.operands.spec, cache.sides, cache.held(entry).start
        self.stride = spec.cache_width  # elements between neighbouring rows
        self._matrix = let(entry.index * spec.kv_heads + kv_head)
        self._origin = let((i64(entry.index) * spec.kv_heads + kv_head) * cache.rows - self._oldest)

    def has(self, position: Expr) -> Expr:
        """Whether a position of the entry has a row. If not, it is hidden and never written."""
        return tirx.const(True)

    def row(self, position: Expr) -> Expr:
        """Among all the rows of a side."""
        return self._origin + position

    def at(self, position: Expr) -> list[Memory]:
        """The key and the value."""
        return [start + i64(position) * self.stride for start in self._starts()]

    def following(self, position: Expr, byte: Expr) -> Callable[[Index], list[Memory]]:
        """A byte of the key and the value some positions later."""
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
        """Loops over parts of up to this many positions, all of which have rows."""
        count = let(tirx.ceildiv(keys.size, most))
        with T.serial(count * 0, count, unroll=False) as index:
            # With a shorter formula, LLVM spills the sums of some of the CPU's decode kernels.
            yield keys.part(index, most).named(let)


class BlockTable:
    """One batch entry's row of it. Indices have the type of the entry's lengths."""

    def __init__(self, operands: Operands, entry: BatchEntry, read: Reader | None = None) -> None:
        self._read = read or (lambda place: place[0])
        self._operands, self._entry, dtype = operands, entry, str(entry.total.ty.dtype)
        columns, self.block_size = (
            let(operands.sizes[name].astype(dtype)) for name in ("max_blocks", "block_size")
        )
        exponent = tirx.reinterpret("int32", self.block_size.astype("float32")) >> 23
        self._shift = let((exponent - 127).astype(dtype))
        self._first, self._last = let(entry.index * columns), let(columns - 1)

    def column(self, position: Expr) -> Expr:
        return position >> self._shift

    def columns(self, positions: Interval) -> Interval:
        stop = self.column(positions.stop + (self.block_size - 1))
        return Interval(self.column(positions.start), stop).named(let)

    def within(self, position: Expr) -> Expr:
        """The row in its block."""
        return position & (self.block_size - 1)

    def place(self, column: Expr) -> Memory:
        """The last column stands in for any later one."""
        return self._operands.tensors["block_table"] + (self._first + tirx.min(column, self._last))

    def block(self, position: Expr) -> Expr:
        return let(self._read(self.place(self.column(position))).astype(str(position.ty.dtype)))

    def is_mapped(self, column: Expr) -> Expr:
        return paging.is_mapped(self._operands.sizes, self.place(column)[0])

    def fault(self, column: Expr) -> Fault:
        block = let(self.place(column)[0])
        return paging.block_fault(self._operands.sizes, self._entry, column, block)


class PagedHead(CachedHead):
    """Where a position has no row, row 0 stands in for it. That may hold anything."""

    def __init__(
        self, cache: KvCache, entry: BatchEntry, kv_head: Expr, read: Reader | None = None
    ) -> None:
        spec = self._spec = cache.operands.spec
        self._sides, self._sizes, self._kv_head = cache.sides, cache.operands.sizes, kv_head
        self.table = BlockTable(cache.operands, entry, read)
        self._apart = spec.kv_heads if spec.pool == "rows_first" else 1
        self.stride = self._apart * spec.cache_width  # within a block
        size = self.table.block_size
        rows_of_head = 1 if spec.pool == "rows_first" else size
        if spec.pool == "by_head":
            rows_of_head = size * self._sizes["blocks"].astype(str(size.ty.dtype))
        self._origin = let(kv_head * rows_of_head)

    def has(self, position: Expr) -> Expr:
        return paging.is_mapped(self._sizes, self.table.block(position))

    def row(self, position: Expr) -> Expr:
        return let(tirx.max(self.row_in(self.table.block(position), position), 0))

    def row_in(self, block: Expr, position: Expr) -> Expr:
        """Given the position's element of the table. It is -1 if there is no row."""
        heads = 1 if self._spec.pool == "by_head" else self._spec.kv_heads  # in one block
        first = block * (self.table.block_size * heads) + self._origin
        row = first + self.table.within(position) * self._apart
        return let(tirx.Select(paging.is_mapped(self._sizes, block), row, block * 0 - 1))

    def at(self, position: Expr) -> list[Memory]:
        return self.at_row(self.row(position))

    def at_row(self, row: Expr) -> list[Memory]:
        offset = let(i64(row) * self._spec.cache_width)
        return [side + offset for side in self._sides]

    def following(self, position: Expr, byte: Expr) -> Callable[[Index], list[Memory]]:
        firsts = [(side.as_bytes() + byte).rebased() for side in self._sides]

        def later(count: Index) -> list[Memory]:
            offset = let(i64(self.row(let(position + count))) * self._spec.row_bytes)
            return [first + offset for first in firsts]

        return later

    def coordinates(self, position: Expr) -> tuple[Index, Expr, Expr]:
        """Those of a position without a row lie outside the tensor."""
        spec, block, row = self._spec, self.table.block(position), self.table.within(position)
        block = tirx.Select(paging.is_mapped(self._sizes, block), block, block * 0 - 1)
        if spec.pool == "by_head":
            raise GqaError("Bulk copies cannot read a pool whose heads are its first axis.")
        if spec.pool == "rows_first":
            return self._kv_head * spec.cache_width, row, block
        return 0, row, block * spec.kv_heads + self._kv_head

    def block_end(self, position: Expr) -> Expr:
        return (position | (self.table.block_size - 1)) + 1

    @contextmanager
    def tiles(self, keys: Interval, most: int) -> Iterator[Interval]:
        done = Variable(keys.start)
        with T.While(done.get() < keys.stop):
            start = let(done.get())
            limit = let(tirx.min(start + most, keys.stop))
            stop, ahead = Variable(start), Variable(start)
            done.set(self.block_end(start))  # if that block is unmapped
            with T.While(ahead.get() < limit):
                is_mapped = self.has(let(ahead.get()))
                ahead.set(tirx.Select(is_mapped, self.block_end(ahead.get()), limit))
                stop.set(tirx.Select(is_mapped, tirx.min(ahead.get(), limit), stop.get()))
            with when(stop.get() > start):
                done.set(stop.get())
                yield Interval(start, let(stop.get()))
