"""The producer: the first warpgroup of the warpgroup kernel.

One thread feeds tiles of keys and values through TMA, or paged one thread for each block of a tile.
The other three warps prepare the next item's queries. A first prompt's values need no change, so
they are read from the input, and these warps append them meanwhile.
"""

from __future__ import annotations

from functools import partial

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.attention.operands import new_heads
from gqa_compiler.schedules.common.attention.query_block import QueryBlock
from gqa_compiler.schedules.common.emit import Index, branch, let, when
from gqa_compiler.schedules.cuda import device, hopper, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import CudaOperands
from gqa_compiler.schedules.cuda.attention.warpgroup_layout import HELPERS, SharedStorage, box_rows
from gqa_compiler.schedules.cuda.device import ptx
from gqa_compiler.schedules.cuda.hopper import PANEL_COLUMNS, PANEL_ROW_BYTES
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import THREAD, Registers, i32


class Producer:
    """Declares the cache, and the TMA descriptors of its keys, its values and the new values."""

    def __init__(self, shared: SharedStorage) -> None:
        self.shared, self.operands = shared, shared.operands
        self.spec, self.knobs = shared.spec, shared.knobs
        self.cache = KvCache.parameter(self.operands)
        self.maps = [hopper.tensor_map_parameter(f"{n}_map") for n in ("key", "value", "new_value")]

    def prefetch_maps(self) -> None:
        with when(THREAD == 0):
            for tensor_map in self.maps:
                hopper.prefetch_map(tensor_map)

    def run(self) -> None:
        ptx("setmaxnreg.dec.sync.aligned.u32", self.knobs.registers[0])
        with when(THREAD < WARP if self.spec.paged else THREAD == 0):
            self._feed_tiles()
            # Any sooner, its blocks would crowd onto the first multiprocessors to finish.
            device.admit_next()
        with when(THREAD >= WARP):
            self._help()

    def _help(self) -> None:
        lanes, rows = heads.lanes_per_head(self.spec), self.knobs.rows
        with self.shared.items() as (turn, block):
            if self.knobs.query_buffers > 1:
                self.shared.query_ring.await_free(turn)
                first = (THREAD - WARP) // lanes
                with (
                    when(turn > 0),
                    threads.strided(first, rows, HELPERS // lanes, unroll=False) as row,
                ):
                    self.shared.stage_queries(block, self.shared.buffer(turn), [row])
                hopper.publish_shared()
                self.shared.query_ring.fill(turn)
            with when(self.operands.is_first_prompt(block.entry)):
                self._append_values(block)

    def _append_values(self, block: QueryBlock[CudaOperands]) -> None:
        """Those of the tokens whose first row is in the block."""
        spec, operands, per_row = self.spec, self.operands, self.spec.head_size // 8
        first, stop = (tirx.ceildiv(block.first + row, spec.group) for row in (0, self.knobs.rows))
        count = let((tirx.min(stop, block.entry.new) - first) * per_row)
        source = operands.new_head("value", TokenHead(block.entry, let(first), block.kv_head))
        source = source.rebased()
        cached = self.cache.head(block.entry, block.kv_head)
        target = cached.following(first, i32(0))
        _, width, _ = new_heads(spec, "value")
        batch = self.knobs.registers[0] // 10  # vectors in flight
        with threads.strided(THREAD - WARP, count, batch * HELPERS, unroll=False) as start:
            indices = [let(tirx.min(start + i * HELPERS, count - 1)) for i in range(batch)]
            loaded = [
                memory.load_words(source + (i // per_row * width + i % per_row * 8), 16)
                for i in indices
            ]
            for index, words in zip(indices, loaded, strict=True):
                row = target(index // per_row)[1]
                with when(cached.has(first + index // per_row)):
                    memory.store_words(row + index % per_row * 16, words)

    def _feed_tiles(self) -> None:
        done = Registers(1, "int32", i32(0))
        # The first of the thread's rows of a tile.
        own = let(THREAD * i32(box_rows(self.cache, self.knobs)) if self.spec.paged else i32(0))
        with self.shared.items() as (_, block):
            tiles = self.shared.tile_count(block)
            cached = self.cache.head(block.entry, block.kv_head)

            def feed(side: int, tile: Index) -> None:
                use, first = let(done[0] + tile), self.shared.first_key(block, tile)
                ring, address = self.shared.rings[side], self.shared.tile_address(side, use)
                at = cached.coordinates(first + own)
                ring.await_free(use)
                with when(own == 0):
                    ring.expect(use, self.shared.tile_bytes)
                if self.spec.paged:
                    device.sync_warp()
                copy = partial(self._copy_tile, address + own * PANEL_ROW_BYTES, ring.full(use))
                from_cache = partial(copy, own < self.knobs.keys, self.maps[side], *at)
                if side == 0:
                    from_cache()
                    return
                column = (new_heads(self.spec, "value")[2] + block.kv_head) * self.spec.head_size
                from_input = partial(copy, own == 0, self.maps[2], column, first, block.entry.index)
                branch(self.operands.is_first_prompt(block.entry), from_input, from_cache)

            feed(0, 0)
            with threads.loop(tiles, unroll=False) as tile:
                with when(tile + 1 < tiles):
                    feed(0, tile + 1)
                feed(1, tile)
            done[0] = done[0] + tiles

    def _copy_tile(
        self,
        address: Expr,
        barrier: Expr,
        takes_part: Expr,
        tensor_map: Expr,
        left: Index,
        row: Expr,
        matrix: Expr,
    ) -> None:
        with when(takes_part):
            for column in range(0, self.spec.head_size, PANEL_COLUMNS):
                panel = address + 2 * column * self.knobs.keys
                hopper.copy_panel(panel, tensor_map, (left + column, row, matrix), barrier)
