"""The host's part of the operator: check the shapes, and launch the bucket's kernels.

The host never sees the lengths, so its launches depend on shapes alone, and one captured graph
serves every step.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention import rotary
from gqa_compiler.attention.lengths import Fault
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda import launch
from gqa_compiler.schedules.cuda.attention import cache_update, merge
from gqa_compiler.schedules.cuda.attention.defaults import Knobs, Schedule
from gqa_compiler.schedules.cuda.attention.operands import SUBJECT, Cache, Parameters, row_bytes
from gqa_compiler.schedules.cuda.attention.plain import PlainKnobs, plain
from gqa_compiler.schedules.cuda.attention.tiled import TiledKnobs, tiled
from gqa_compiler.schedules.cuda.attention.warpgroup import WarpgroupKnobs, warpgroup
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.emit import branch, choose, i64, kernel_name, let, when
from gqa_compiler.schedules.services import heap, require

MAX_BATCH = 65535  # a grid's last axis
MAX_ROWS = 1 << 29  # of the queries or of a cache: kernels count them in 32 bits
_COPY_BYTES = 1 << 15  # for one block


def attention(spec: AttentionSpec, schedules: Mapping[Machine, Schedule]) -> list[PrimFunc]:
    """The first bucket that holds the call's shape runs; the last one takes all that remain."""
    name = kernel_name("attention", spec, schedules)
    return launch.host_function(name, lambda launcher: _Call(spec, launcher).run(schedules))


class _Call:
    def __init__(self, spec: AttentionSpec, launcher: launch.Launcher) -> None:
        self.spec, self.launch, self.parameters = spec, launcher, Parameters(spec)
        self.sizes, self.arguments = self.parameters.sizes, self.parameters.arguments
        self.batch, self.sequence = self.sizes["batch"], self.sizes["sequence"]
        self.append, self.carry_over = cache_update.append(spec), cache_update.carry_over(spec)
        self.merge = merge.merge(spec)

    def run(self, schedules: Mapping[Machine, Schedule]) -> None:
        spec, sizes, tensors = self.spec, self.sizes, self.parameters.tensors
        past_rows = sizes.get("past_rows", i64(0))
        rows = let(length_rules.present_rows(spec, past_rows, sizes["total"]))
        require(self._faults(rows), SUBJECT)
        present = Cache(tensors["present_key"], tensors["present_value"], rows, i64(0))
        working = self._working_cache(present)
        if spec.has_past:
            self._carry(
                working, Cache(tensors["past_key"], tensors["past_value"], past_rows, i64(1))
            )
        else:  # nothing is read from the source: this clears the present
            self._carry(working, Cache(tensors["query"], tensors["query"], past_rows, i64(1)))
        for machine, schedule in schedules.items():
            with when(launch.generation() == machine.generation):
                self._dispatch(machine, schedule, working)
        if spec.window_cache:
            with when(working.before_append > 0):
                self._carry(present, working, appended=True)

    def _faults(self, rows: Expr) -> list[Fault]:
        spec, sizes = self.spec, self.sizes
        faults = length_rules.call_faults(spec, sizes) + rotary.shape_faults(spec, sizes)
        if spec.rotary_size:
            faults.append(Fault(sizes["table_rows"] < 1, "the rotary tables are empty"))
        for what, size, limit in [
            ("batch size", self.batch, MAX_BATCH),
            ("number of new tokens times heads", self.batch * self.sequence * spec.heads, MAX_ROWS),
            ("length of the cache", tirx.max(rows, sizes["total"]), MAX_ROWS),
        ]:
            faults.append(
                Fault(size > limit, f"the {what} is {{}}, above the limit of {limit}", (size,))
            )
        return [
            *faults,
            Fault(sizes["total"] < 1, "total_sequence_length is {}", (sizes["total"],)),
        ]

    def _working_cache(self, present: Cache) -> Cache:
        """The present, unless a chunk could push keys that it needs out of a window cache."""
        spec, staged = self.spec, self.sequence > 1
        if not spec.window_cache:
            return present
        rows = choose(staged, present.rows + self.sequence, present.rows)
        count = choose(staged, self.batch * spec.kv_heads * rows * spec.cache_width, 0)
        keys, values = (
            side.unless(staged, heap(count, spec.cache_dtype))
            for side in (present.keys, present.values)
        )
        return Cache(keys, values, rows, choose(staged, 1, 0))

    def _carry(self, target: Cache, source: Cache, *, appended: bool = False) -> None:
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

    def _dispatch(self, machine: Machine, schedule: Schedule, cache: Cache) -> None:
        (bucket, knobs), *others = schedule
        run = partial(self._attend, machine, knobs, cache)
        if not others:
            run()
            return
        holds = tirx.all(*bucket.conditions(self.sequence, self.sizes["total"], self.batch))
        branch(holds, run, partial(self._dispatch, machine, others, cache))

    def _attend(self, machine: Machine, knobs: Knobs, cache: Cache) -> None:
        spec, arguments = self.spec, [*self.arguments, *cache.arguments]
        if not (isinstance(knobs, TiledKnobs) and knobs.appends):
            blocks = tirx.ceildiv(self.sequence * spec.kv_heads, cache_update.heads_per_block(spec))
            self.launch(self.append, (blocks, self.batch), *arguments)
        blocks = let(tirx.ceildiv(self.sequence * spec.group, knobs.rows) * spec.kv_heads)
        if isinstance(knobs, WarpgroupKnobs):
            shape = self.batch * spec.kv_heads, cache.rows, spec.head_size
            maps = [
                launch.tensor_map(side, shape, knobs.keys) for side in (cache.keys, cache.values)
            ]
            blocks = let(tirx.min(blocks * self.batch, launch.multiprocessors()))
            self.launch(warpgroup(spec, machine, knobs), (blocks,), *arguments, *maps, blocks)
            return
        splits = self._splits(knobs, blocks * self.batch)
        queries = self.sequence * spec.heads
        count = choose(splits > 1, self.batch * queries * splits, 0)
        partials = heap(count * spec.head_size), heap(count * 2), splits
        kernel = (
            plain(spec, knobs) if isinstance(knobs, PlainKnobs) else tiled(spec, machine, knobs)
        )
        self.launch(kernel, (blocks, splits, self.batch), *arguments, *partials)
        with when(splits > 1):
            grid = queries, -(-spec.head_size // merge.CHANNELS), self.batch
            self.launch(self.merge, grid, *self.arguments, *partials)

    def _splits(self, knobs: PlainKnobs | TiledKnobs, blocks: Expr) -> Expr:
        """As many as fill the GPU, each of at least one tile at the longest length allowed."""
        spec, keys = self.spec, self.sizes["total"]
        if spec.qk_output != "none":
            return i64(1)
        if spec.window:
            keys = tirx.min(keys, self.sequence + (spec.window - 1))
        tiles = let(tirx.ceildiv(keys, knobs.keys if isinstance(knobs, TiledKnobs) else WARP))
        most = tirx.max(launch.multiprocessors() * knobs.blocks_per_multiprocessor // blocks, 1)
        return let(tirx.ceildiv(tiles, tirx.ceildiv(tiles, most)))
