"""Where the keys or the values of one tile lie."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx.script import builder as T

from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.kv_cache import CachedHead, PagedHead
from gqa_compiler.schedules.common.emit import Index, Memory, Variable, i64, let, loop
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.machine import PAGE

_SMALL_BLOCK = 16  # rows


@dataclass(frozen=True)
class TileRows:
    """They follow each other in `memory`, but for the elements that `gaps` has before each."""

    spec: AttentionSpec
    memory: Memory
    gaps: Memory | None = None
    prefetched: TileRows | None = None  # in place of these rows

    def __add__(self, rows: Index) -> TileRows:
        gaps, other = self.gaps and self.gaps + rows, self.prefetched and self.prefetched + rows
        return TileRows(self.spec, self.memory + rows * self.spec.cache_width, gaps, other)

    def __getitem__(self, row: Index) -> Memory:
        start = self.memory + row * self.spec.cache_width
        return start + self.gaps[row] if self.gaps else start

    def followed_by(self, count: Expr, other: TileRows, most: int, ahead: int) -> TileRows:
        """Prefetches that run past `count` of these rows go to the first of the other's."""
        if not (self.gaps and other.gaps):
            return self
        gaps, shift = host.stack(most + ahead, "int64"), self.memory.itemsize.bit_length() - 1
        between = (other.memory.number - self.memory.number) >> shift
        distance = let(between - count * self.spec.cache_width)
        with loop(count) as row:
            gaps[row] = self.gaps[row]
        with loop(ahead) as row:
            gaps[count + row] = other.gaps[row] + distance
        return replace(self, gaps=gaps)

    def with_next_heads(self, count: Expr, most: int, heads: int) -> TileRows:
        """Each of these rows of a `rows_first` pool, then the same row of the heads after it."""
        assert self.gaps
        gaps = host.stack(most * heads, "int64")
        with loop(count) as row, loop(heads) as head:
            gaps[row * heads + head] = self.gaps[row] - row * ((heads - 1) * self.spec.cache_width)
        return replace(self, gaps=gaps)

    def touch_pages(self, count: Expr) -> None:
        """Scattered pages are slow to translate. Asked for together, their walks overlap."""
        spec = self.spec
        apart = spec.row_bytes * (spec.kv_heads if spec.pool == "rows_first" else 1)
        rows = min(max(PAGE // apart, 1), _SMALL_BLOCK)
        with loop(tirx.ceildiv(count, rows)) as page:
            host.prefetch(self[page * rows], 0, level=2)

    def as_if_even(self, channel: Index) -> TileRows:
        """Right only within that channel's block, which will do for a short run of prefetches."""
        gap = self.gaps[i64(channel) // self.spec.head_size] if self.gaps else 0
        return TileRows(self.spec, (self.memory + gap).rebased())

    def prefetch(self, channel: Index, level: int) -> None:
        """Channels are counted on through the rows."""
        if self.prefetched:
            self.prefetched.prefetch(channel, level)
            return
        stretch = Fraction(self.spec.cache_width, self.spec.head_size)
        offset = channel * stretch.numerator // stretch.denominator
        if self.gaps:
            offset += self.gaps[tirx.truncdiv(i64(channel), i64(self.spec.head_size))]
        host.prefetch(self.memory, offset, level=level)


def tile_rows(
    spec: AttentionSpec, cached: CachedHead, tile: Interval, most: int, ahead: int
) -> list[TileRows]:
    """Of the keys and the values of up to `most` positions. `ahead` more may be prefetched."""
    starts = cached.at(tile.start)
    if not isinstance(cached, PagedHead):
        return [TileRows(spec, start) for start in starts]
    gaps, first, width = host.stack(most + ahead, "int64"), cached.row(tile.start), spec.cache_width
    done, count = Variable(0), let(tile.size + ahead)
    with T.While(done.get() < count):
        at = let(done.get())
        position = let(tile.start + at)
        gap = let((cached.row(position) - first - at) * width)
        done.set(tirx.min(cached.block_end(position) - tile.start, count))
        with loop(done.get() - at) as row:
            gaps[at + row] = gap + row * (cached.stride - width)
    return [TileRows(spec, start, gaps) for start in starts]
