"""Moves cached rows from one buffer to another, and appends the new keys and values."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import quantization
from gqa_compiler.attention.lengths import is_borrowed, stored_before
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import (
    Cache,
    Operands,
    Query,
    cache_bits,
    row_bytes,
)
from gqa_compiler.schedules.cuda.device import ARITHMETIC, BLOCK, THREAD, Registers, u32
from gqa_compiler.schedules.emit import Memory, i64, kernel_name, let, loop, size_parameter, when

THREADS = 256


def append_head(operands: Operands, cache: Cache, new: Query) -> None:
    """Stores the key and value of `new`, whose head is a kv head. A whole warp must call this."""
    spec = operands.spec
    sides = operands.cached(cache, new.entry, new.head)
    contents = heads.key(operands, new), heads.value(operands, new)
    for side, pieces, scale in zip(sides, contents, ("k_scale", "v_scale"), strict=True):
        row = side + i64(new.position) * spec.cache_width
        for piece in pieces:
            with when(tirx.all(new.is_real, piece.is_own)):
                if not spec.quantized:
                    memory.store(row + piece.channel, piece.values)
                    continue
                scales = operands.scales(scale, new.head, piece.channel, len(piece.values))
                pairs = zip(piece.values, scales, strict=True)
                codes = [let(quantization.encode(spec, ARITHMETIC, *pair)) for pair in pairs]
                bits = cache_bits(spec)
                memory.store_fields(row + piece.channel // (8 // bits), codes, bits)


def heads_per_block(spec: AttentionSpec) -> int:
    return THREADS // heads.lanes_per_head(spec)


def append(spec: AttentionSpec) -> PrimFunc:
    """Also reports bad lengths and positions. Grid: (new heads / heads_per_block, batch)."""

    def body() -> None:
        operands, cache = Operands(spec, reports=True), Cache.parameter(spec)
        device.await_inputs()
        row = let(BLOCK[0] * heads_per_block(spec) + THREAD // heads.lanes_per_head(spec))
        new = Query(operands.entry(BLOCK[1]), let(row // spec.kv_heads), let(row % spec.kv_heads))
        borrowed = is_borrowed(spec, operands.sizes)
        with when(tirx.Not(borrowed)):
            append_head(operands, cache, new)
        if spec.positions != "implicit":
            with when(borrowed):
                operands.table_row(new)

    return device.kernel(kernel_name("append", spec), THREADS, body)


def carry_over(spec: AttentionSpec) -> PrimFunc:
    """Copies the rows that the target keeps. In a separate buffer, the others become zero.

    Grid: (parts, 2 x kv heads, batch). A cache that shifts in place must be one part.
    """
    size = math.gcd(row_bytes(spec), memory.VECTOR_BYTES)
    per_row = row_bytes(spec) // size

    def body() -> None:
        operands = Operands(spec)
        target, source = Cache.parameter(spec), Cache.parameter(spec)
        appended, parts = size_parameter("appended"), size_parameter("parts")
        device.await_inputs()
        entry, head, is_value = operands.entry(BLOCK[2]), BLOCK[1] // 2, BLOCK[1] % 2 > 0
        lengths, first = entry.lengths, operands.oldest(target, entry)
        stop = tirx.Select(
            appended > 0, lengths.total, stored_before(spec, operands.sizes, lengths)
        )
        kept = let(i64(tirx.max(stop - first, 0)) * per_row)

        def start(cache: Cache) -> Memory:
            keys, values = operands.cached(cache, entry, head)
            rows = keys.unless(is_value, values) + i64(first) * spec.cache_width
            return Memory.at(rows.address, "uint8")

        new, old = start(target), start(source)
        buffers = [c.keys.unless(is_value, c.values).number for c in (target, source)]
        count = let(tirx.Select(buffers[0] == buffers[1], kept, target.rows * per_row))
        with when(new.number != old.number), loop(tirx.ceildiv(count, parts * THREADS)) as step:
            _move(new, old, let((step * parts + BLOCK[0]) * THREADS + THREAD), size, kept, count)

    return device.kernel(kernel_name("carry_over", spec), THREADS, body)


def _move(new: Memory, old: Memory, index: Expr, size: int, kept: Expr, count: Expr) -> None:
    words = Registers(max(size // 4, 1), "uint32", u32(0))
    with when(index < kept):
        for i, word in enumerate(memory.load_words(old + index * size, size)):
            words[i] = word
    device.sync_block()  # rows that shift overlap their old place
    with when(index < count):
        memory.store_fields(new + index * size, words, min(8 * size, 32))
