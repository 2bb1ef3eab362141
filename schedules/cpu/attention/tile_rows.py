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


@dataclass(frozen=True)
class TileRows:
    """They follow each other in `memory`, but for the elements that `gaps` has before each."""

    spec: AttentionSpec
    memory: Memory
    gaps: Memory | None = None

    def __add__(self, rows: Index) -> TileRows:
        gaps = self.gaps and self.gaps + rows
        return replace(self, memory=self.memory + rows * self.spec.cache_width, gaps=gaps)

    def __getitem__(self, row: Index) -> Memory:
        start = self.memory + row * self.spec.cache_width
        return start + self.gaps[row] if self.gaps else start

    def has_gaps(self, count: Expr) -> Expr:
        """Between the first rows."""
        if not self.gaps:
            return tirx.const(False)
        differences = Variable(0)
        with loop(count) as row:
            differences.set(differences.get() | (self.gaps[row] ^ self.gaps[0]))
        return let(differences.get() != 0)

    def as_if_even(self, channel: Index) -> TileRows:
        """Right only within that channel's block, which will do for a short run of prefetches."""
        gap = self.gaps[i64(channel) // self.spec.head_size] if self.gaps else 0
        return TileRows(self.spec, (self.memory + gap).rebased())

    def prefetch(self, channel: Index, level: int) -> None:
        """Channels are counted on through the rows."""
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
