"""The schedule that each range of shapes gets unless a tuning record says otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gqa_compiler.attention import score
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda.attention import warpgroup_layout
from gqa_compiler.schedules.cuda.attention.plain import PlainKnobs
from gqa_compiler.schedules.cuda.attention.tiled_layout import Layout, TiledKnobs, fits_tensor_cores
from gqa_compiler.schedules.cuda.attention.warpgroup_layout import WarpgroupKnobs
from gqa_compiler.schedules.cuda.machine import Machine
from gqa_compiler.support.buckets import Bucket

Knobs = PlainKnobs | TiledKnobs | WarpgroupKnobs
Schedule = Sequence[tuple[Bucket, Knobs]]

_STEP_ROWS = 32
_WARP_BYTES = 4096  # of the keys in a step's tile
# Up to here, a kv head has too few blocks of rows to fill a GPU without splitting the keys.
_CHUNK_ROWS = 512


def default_schedule(spec: AttentionSpec, machine: Machine) -> Schedule:
    if not fits_tensor_cores(spec):
        return [(Bucket("any"), PlainKnobs())]
    step, prompt = _step(spec, machine), _prompt(spec, machine)
    schedule: list[tuple[Bucket, Knobs]] = [(Bucket("decode", tokens=1), step)]
    if (tokens := _STEP_ROWS // spec.group) > 1:
        schedule.append((Bucket("short-chunk", tokens=tokens), step))
    if not warpgroup_layout.fits_warpgroups(spec, machine):
        return [*schedule, (Bucket("prefill"), prompt)]
    chunk = Bucket("chunk", tokens=max(_CHUNK_ROWS // spec.group, 2)), prompt
    return [*schedule, chunk, (Bucket("prefill"), _warpgroup(spec, machine))]


def _first_that_fits(spec: AttentionSpec, limit: int, candidates: list[TiledKnobs]) -> TiledKnobs:
    return next(knobs for knobs in candidates if Layout(spec, knobs).size <= limit)


def _step(spec: AttentionSpec, machine: Machine) -> TiledKnobs:
    keys = next((n for n in (64, 32) if n * spec.row_bytes <= _WARP_BYTES), 16)
    shapes = [(4, keys, 3 if spec.head_size <= 128 else 2), (4, keys, 2), (4, 16, 2), (2, 16, 2)]
    prefetch_kib = 96 * machine.starts_early
    candidates = [TiledKnobs(1, 1, *shape, 1, True, prefetch_kib) for shape in shapes]
    return _first_that_fits(spec, machine.shared_bytes, candidates)


def _prompt(spec: AttentionSpec, machine: Machine) -> TiledKnobs:
    strips = 2 if spec.head_size <= 128 else 1
    candidates = [TiledKnobs(4, strips, 1, keys, 2, 1, appends=False) for keys in (64, 32)]
    return _first_that_fits(spec, machine.shared_bytes, candidates)


def _warpgroup(spec: AttentionSpec, machine: Machine) -> WarpgroupKnobs:
    size, hook = spec.head_size, score.Trace(spec)
    knobs = WarpgroupKnobs(
        consumers=2,
        keys=64,
        stages=2,
        queries_in_registers=False,
        query_buffers=2,
        overlaps_weights=True,
    )
    if size == 64 and not hook.reads_bias:
        return replace(knobs, consumers=3, keys=128, stages=3)
    if size <= 128:
        is_slow = size < 128 or not hook.is_only_scale  # the softmax, beside the products
        return replace(
            knobs, keys=128, queries_in_registers=not hook.reads_bias, overlaps_weights=is_slow
        )
    fits = warpgroup_layout.shared_bytes(spec, knobs) <= machine.shared_bytes
    return knobs if fits else replace(knobs, query_buffers=1)
