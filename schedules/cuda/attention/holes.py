"""Keys whose blocks are unmapped. They are rare, so a kernel asks once whether there are any."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.mask import Interval
from gqa_compiler.schedules.common.attention.kv_cache import CachedHead, PagedHead
from gqa_compiler.schedules.common.emit import Variable, let, when
from gqa_compiler.schedules.cuda import device, matrix
from gqa_compiler.schedules.cuda.device import LANE
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu.threads import loop, strided, u32

WORD_BITS = 32
_AT_ONCE = 4  # lookups that a thread has in flight


@dataclass(frozen=True)
class Holes:
    cached: PagedHead
    exist: Expr

    @staticmethod
    def among(cached: CachedHead, keys: Interval) -> Holes | None:
        """A whole warp asks. This also draws those columns of the table into the L1 cache."""
        if not isinstance(cached, PagedHead):
            return None
        table, lacks = cached.table, Variable(tirx.const(False))
        used = table.columns(keys)
        with strided(used.start, used.stop, _AT_ONCE * WARP, unroll=False) as first:
            columns = (tirx.min(first + LANE + i * WARP, used.stop - 1) for i in range(_AT_ONCE))
            mapped = [let(table.is_mapped(column)) for column in columns]
            lacks.set(tirx.any(lacks.get(), ~tirx.all(*mapped)))
        return Holes(cached, device.any_in_warp(lacks.get()))

    def others(self, own_key: Expr, skipped: int) -> Expr:
        """Has a bit for each of a thread's scores after the skipped ones: set if it is no hole."""
        bits = Variable(u32(2**WORD_BITS - 1))
        with when(self.exist), loop(WORD_BITS, unroll=False) as bit:
            key = let(own_key + (bit + skipped) // 2 * matrix.COLUMNS + bit % 2)
            bits.set(bits.get() ^ (u32(~self.cached.has(key)) << u32(bit)))
        return let(bits.get())
