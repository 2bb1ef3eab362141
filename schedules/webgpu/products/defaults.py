"""The buckets of a product. Every default fits a default device, and was timed on an H100."""

from __future__ import annotations

from gqa_compiler.ir.ops.linear import Product
from gqa_compiler.schedules.webgpu.products.matrix import run_steps
from gqa_compiler.schedules.webgpu.products.operands import form_of
from gqa_compiler.schedules.webgpu.products.streaming import StreamingKnobs
from gqa_compiler.schedules.webgpu.products.tiled import TiledKnobs
from gqa_compiler.support.buckets import Bucket

Knobs = StreamingKnobs | TiledKnobs
Schedule = list[tuple[Bucket, Knobs]]

_FEW_ROWS = 32
_FEW_SUMS = 1 << 19  # below this, large tiles leave most of a large GPU idle


def one_row(op: Product) -> StreamingKnobs:
    runs = -(-op.depth // run_steps(form_of(op)))
    slices = min(max(1 << runs.bit_length() >> 1, 4), 64)
    return StreamingKnobs(1, slices, 4 if form_of(op) else 2)


def default_schedule(op: Product) -> Schedule:
    single, some = one_row(op), _FEW_SUMS // max(op.width * op.products, 1)
    small = TiledKnobs(32, 64, 32, 4) if op.products == 1 else TiledKnobs(64, 32, 32, 4)
    return [
        (Bucket("one row", tokens=1), single),
        (Bucket("few rows", tokens=_FEW_ROWS), StreamingKnobs(4, min(single.slices, 32), 1)),
        *[(Bucket("some rows", tokens=some), small)] * (some > _FEW_ROWS),
        (Bucket("many rows"), TiledKnobs(64, 64, 32 // op.products, 8)),
    ]
