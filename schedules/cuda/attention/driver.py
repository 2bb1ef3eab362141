"""The host's part of the operator: check the shapes, and launch the bucket's kernels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache as memoized
from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir.ops.attention import Attention
from gqa_compiler.schedules.common.emit import choose, kernel_name, let, when
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.services import heap
from gqa_compiler.schedules.cuda import launch
from gqa_compiler.schedules.cuda.attention import cache_update, merge
from gqa_compiler.schedules.cuda.attention.defaults import Knobs, Schedule
from gqa_compiler.schedules.cuda.attention.plain import PlainKnobs, plain
from gqa_compiler.schedules.cuda.attention.tiled import padding_bytes, tiled
from gqa_compiler.schedules.cuda.attention.tiled_layout import TiledKnobs
from gqa_compiler.schedules.cuda.attention.warpgroup import warpgroup
from gqa_compiler.schedules.cuda.attention.warpgroup_shared import WarpgroupKnobs
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.gpu.attention.driver import Call
from gqa_compiler.schedules.gpu.attention.heads import place
from gqa_compiler.schedules.gpu.attention.operands import Cache, row_bytes
from gqa_compiler.schedules.gpu.launch import Launcher, host_function

_COPY_BYTES = 1 << 15  # for one block
_LEAST_STEP_KEYS, _SHORT_KEYS = 128, 256  # of a split


def attention(spec: AttentionSpec, schedules: Mapping[Machine, Schedule]) -> list[PrimFunc]:
    """The first bucket that holds the call's shape runs; the last one takes all that remain."""
    name = kernel_name("attention", spec, schedules)
    return host_function(name, lambda launcher: _Call(spec, schedules, launcher).run())


class _Call(Call):
    def __init__(
        self, spec: AttentionSpec, schedules: Mapping[Machine, Schedule], launcher: Launcher
    ) -> None:
        super().__init__(spec, launcher)
        self.schedules = schedules
        self.carry_over, self.merge = cache_update.carry_over(spec), merge.merge(spec)
        self.append = memoized(partial(cache_update.append, spec))
        self.kernel = memoized(partial(_kernel, spec))

    def attend(self, cache: Cache) -> None:
        shape = self.sequence, self.sizes["total"], self.batch
        launch.dispatch(self.schedules, shape, partial(self._attend, cache))

    def carry(self, target: Cache, source: Cache, *, appended: bool = False) -> None:
        spec = self.spec
        shared = [
            target.keys.number == source.keys.number,
            target.values.number == source.values.number,
        ]
        parts = choose(
            tirx.any(*shared), 1, tirx.ceildiv(target.rows * row_bytes(spec), _COPY_BYTES)
        )
        with when(tirx.const(True) if spec.window_cache else tirx.Not(tirx.all(*shared))):
            caches = *target.arguments, *source.arguments
            grid = parts, 2 * spec.kv_heads, self.batch
            self.launch(self.carry_over, grid, *self.arguments, *caches, int(appended), parts)

    def _attend(self, cache: Cache, machine: Machine, knobs: Knobs) -> None:
        spec = self.spec
        if not (isinstance(knobs, TiledKnobs) and knobs.appends):
            append = self.append(leaves_values=isinstance(knobs, WarpgroupKnobs))
            blocks = tirx.ceildiv(self.sequence * spec.kv_heads, cache_update.heads_per_block(spec))
            self.launch(append, (blocks, self.batch), *self.arguments, *cache.arguments)
        kernel = self.kernel(machine, knobs)
        units = let(
            tirx.ceildiv(self.sequence * spec.group, knobs.rows) * spec.kv_heads * self.batch
        )
        if isinstance(knobs, WarpgroupKnobs):
            blocks, maps = let(tirx.min(units, launch.multiprocessors())), self._maps(cache, knobs)
            self.launch(kernel, (blocks,), *self.arguments, blocks, *cache.arguments, *maps)
            return
        blocks = self._blocks(knobs, units)
        queries = self.sequence * spec.heads
        count = choose(blocks > units, self.batch * queries * tirx.ceildiv(blocks, units), 0)
        splits = heap(count * spec.head_size), heap(count * 2), blocks
        if isinstance(knobs, TiledKnobs) and (padding := padding_bytes(spec, machine, knobs)):
            launch.spare_shared(choose(blocks > launch.multiprocessors(), padding, 0))
        self.launch(kernel, (blocks,), *self.arguments, *cache.arguments, *splits)
        with when(blocks > units):
            grid = queries, merge.blocks_per_head(spec), self.batch
            self.launch(self.merge, grid, *self.arguments, knobs.rows, *splits)

    def _maps(self, cache: Cache, knobs: WarpgroupKnobs) -> list[Expr]:
        spec, tensors = self.spec, self.parameters.tensors
        shape = self.batch * spec.kv_heads, cache.rows, spec.head_size
        holder, width, _ = place(spec, "value")
        # An empty tensor has no map, so another stands in for it, unread.
        given = tensors[holder].unless(length_rules.is_borrowed(spec, self.sizes), tensors["query"])
        return [
            *(launch.tensor_map(side, shape, knobs.keys) for side in (cache.keys, cache.values)),
            launch.tensor_map(given, (self.batch, self.sequence, width), knobs.keys),
        ]

    def _blocks(self, knobs: PlainKnobs | TiledKnobs, units: Expr) -> Expr:
        """Splits the keys until the GPU is full, or until a split is too short to pay."""
        if self.spec.qk_output != "none":
            return units
        keys, least = let(self.most_keys()), WARP
        if isinstance(knobs, TiledKnobs):
            least = max(knobs.keys, _LEAST_STEP_KEYS * knobs.appends)
        room = let(launch.multiprocessors() * knobs.blocks_per_multiprocessor)
        splits = let(tirx.max(tirx.min(tirx.ceildiv(keys, least), room // units), 1))
        # The merge's blocks crowd onto a few idle multiprocessors, which delays it. Long splits
        # would lose more by being uneven.
        fills = tirx.all(splits > 1, 4 * splits * units > 3 * room, keys <= splits * _SHORT_KEYS)
        return choose(fills, room, splits * units)


def _kernel(spec: AttentionSpec, machine: Machine, knobs: Knobs) -> PrimFunc:
    if isinstance(knobs, WarpgroupKnobs):
        return warpgroup(spec, machine, knobs)
    return plain(spec, knobs) if isinstance(knobs, PlainKnobs) else tiled(spec, machine, knobs)


@kernel_for(Attention, "cuda")
def _generate(op: Attention, codegen: Codegen) -> list[PrimFunc]:
    return attention(op.spec, codegen.schedules(op.spec))
