"""The buckets of a product. Every default fits a default device."""

from __future__ import annotations

from gqa_compiler.attention.buckets import Bucket
from gqa_compiler.ops import Product
from gqa_compiler.schedules.webgpu.products.matrix import run_steps
from gqa_compiler.schedules.webgpu.products.operands import form_of
from gqa_compiler.schedules.webgpu.products.streaming import StreamingKnobs
from gqa_compiler.schedules.webgpu.products.tiled import TiledKnobs

Knobs = StreamingKnobs | TiledKnobs
Schedule = list[tuple[Bucket, Knobs]]


def one_row(op: Product) -> StreamingKnobs:
    runs = -(-op.depth // run_steps(form_of(op)))
    return StreamingKnobs(1, min(max(1 << runs.bit_length() >> 2, 4), 64), 4 // op.products)


def default_schedule(op: Product) -> Schedule:
    single, steps = one_row(op), 32 // op.products
    return [
        (Bucket("one row", tokens=1), single),
        (Bucket("few rows", tokens=16), StreamingKnobs(4, min(single.slices, 32), 1)),
        (Bucket("some rows", tokens=256), TiledKnobs(32, 32, 32, 2)),
        (Bucket("many rows"), TiledKnobs(64, 64, steps, 8)),
    ]
