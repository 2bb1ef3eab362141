"""The schedule of a GPU without tuning records. It fits a default device and few registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from gqa_compiler.attention.buckets import Bucket
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.webgpu.attention.rows import (
    VECTOR_BYTES,
    head_pieces,
    head_vectors,
    piece_vectors,
)
from gqa_compiler.schedules.webgpu.attention.streaming import StreamingKnobs, StreamingLayout
from gqa_compiler.schedules.webgpu.attention.tiled import TiledKnobs, TiledLayout
from gqa_compiler.schedules.webgpu.limits import DEFAULT_LIMITS, WORKGROUP_BYTES

Knobs = StreamingKnobs | TiledKnobs
Schedule = Sequence[tuple[Bucket, Knobs]]

_Kind = TypeVar("_Kind", StreamingKnobs, TiledKnobs)

_MOST_ROWS = 8  # of a streaming block
_STREAMED_ROWS = 16  # of a kv head: with more, a tile is full enough
_WIDEST_TILED_HEAD = 512


def workgroup_bytes(spec: AttentionSpec, knobs: Knobs) -> int:
    if isinstance(knobs, StreamingKnobs):
        return StreamingLayout(spec, knobs).size * VECTOR_BYTES
    return TiledLayout(spec, knobs).size * VECTOR_BYTES


def default_schedule(spec: AttentionSpec) -> Schedule:
    decode = default_streaming(spec)
    if spec.head_size > _WIDEST_TILED_HEAD:
        return [(Bucket("any"), decode)]
    schedule: list[tuple[Bucket, Knobs]] = [(Bucket("decode", tokens=1), decode)]
    if (tokens := _STREAMED_ROWS // spec.group) > 1:
        schedule.append((Bucket("chunk", tokens=tokens), decode))
    return [*schedule, (Bucket("prefill"), default_tiled(spec))]


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _first_that_fits(spec: AttentionSpec, candidates: Sequence[_Kind]) -> _Kind:
    limit = DEFAULT_LIMITS[WORKGROUP_BYTES]
    return next(knobs for knobs in candidates if workgroup_bytes(spec, knobs) <= limit)


def default_streaming(spec: AttentionSpec) -> StreamingKnobs:
    pieces, blocks = _power_of_two(head_pieces(spec)), -(-spec.group // _MOST_ROWS)
    lanes, threads = min(max(pieces // 4, 2), 32), 128 if pieces <= 128 else 256
    heights = range(-(-spec.group // blocks), 0, -1)
    return _first_that_fits(
        spec, [StreamingKnobs(threads, rows, lanes, 1, 128, 512) for rows in heights]
    )


def default_tiled(spec: AttentionSpec) -> TiledKnobs:
    across = min(max(_power_of_two(head_vectors(spec)) // 2, 8), 32)
    threads, channels = min(16 * across, 256), max(16, 4 * piece_vectors(spec))
    keys = min(4, 64 // across)
    return _first_that_fits(
        spec,
        [TiledKnobs(threads, across, 4, keys, channels, n, 4, 1, 128) for n in (16, 8, 4)],
    )
