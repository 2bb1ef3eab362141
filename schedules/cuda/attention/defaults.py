"""The schedule that each range of shapes gets unless a tuning record says otherwise."""

from __future__ import annotations

from collections.abc import Sequence

from gqa_compiler.attention.buckets import Bucket
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda.attention import warpgroup
from gqa_compiler.schedules.cuda.attention.operands import cache_bits
from gqa_compiler.schedules.cuda.attention.plain import PlainKnobs
from gqa_compiler.schedules.cuda.attention.tiled import Layout, TiledKnobs, fits_tensor_cores
from gqa_compiler.schedules.cuda.attention.warpgroup import WarpgroupKnobs
from gqa_compiler.schedules.cuda.machine import Machine

Knobs = PlainKnobs | TiledKnobs | WarpgroupKnobs
Schedule = Sequence[tuple[Bucket, Knobs]]

_DECODE_ROWS = 32
# Up to here, a kv head has too few blocks of rows to fill a GPU without splitting the keys.
_CHUNK_ROWS = 512


def default_schedule(spec: AttentionSpec, machine: Machine) -> Schedule:
    if not fits_tensor_cores(spec):
        return [(Bucket("any"), PlainKnobs())]
    decode = Bucket("decode", tokens=max(_DECODE_ROWS // spec.group, 1)), _decode(spec, machine)
    if not warpgroup.fits_warpgroups(spec, machine):
        return [decode, (Bucket("prefill"), _prefill(spec, machine))]
    chunk = Bucket("chunk", tokens=max(_CHUNK_ROWS // spec.group, 2)), _prefill(spec, machine)
    return [decode, chunk, (Bucket("prefill"), _warpgroup(spec))]


def _first_that_fits(spec: AttentionSpec, limit: int, candidates: list[TiledKnobs]) -> TiledKnobs:
    return next(knobs for knobs in candidates if Layout(spec, knobs).size <= limit)


def _decode(spec: AttentionSpec, machine: Machine) -> TiledKnobs:
    keys = 32 if spec.head_size * cache_bits(spec) <= 1024 else 16
    shapes = [(4, keys, 3 if spec.head_size <= 128 else 2), (4, keys, 2), (4, 16, 2), (2, 16, 2)]
    candidates = [TiledKnobs(1, 1, *shape, 1, appends=True) for shape in shapes]
    return _first_that_fits(spec, machine.shared_bytes, candidates)


def _prefill(spec: AttentionSpec, machine: Machine) -> TiledKnobs:
    strips = 2 if spec.head_size <= 128 else 1
    candidates = [TiledKnobs(4, strips, 1, keys, 2, 1, appends=False) for keys in (64, 32)]
    return _first_that_fits(spec, machine.shared_bytes, candidates)


def _warpgroup(spec: AttentionSpec) -> WarpgroupKnobs:
    if spec.head_size > 128:
        return WarpgroupKnobs(consumers=2, keys=64, stages=2, queries_in_registers=False)
    if spec.head_size == 64 and not spec.bias:
        return WarpgroupKnobs(consumers=3, keys=128, stages=3, queries_in_registers=False)
    return WarpgroupKnobs(consumers=2, keys=128, stages=2, queries_in_registers=not spec.bias)
