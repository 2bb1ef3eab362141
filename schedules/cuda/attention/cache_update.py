"""Moves cached rows from one buffer to another, and appends the new keys and values."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import quantization
from gqa_compiler.attention.lengths import is_borrowed
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import (
    Memory,
    branch,
    i64,
    kernel_name,
    let,
    loop,
    size_parameter,
    when,
)
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import Operands, span
from gqa_compiler.schedules.cuda.device import ARITHMETIC
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.attention import spoiled
from gqa_compiler.schedules.gpu.attention.operands import Cache, Query, cache_bits, row_bytes
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, u32

THREADS = 256
_SCALES = "k_scale", "v_scale"


def append_head(
    operands: Operands,
    cache: Cache,
    new: Query,
    also: Callable[[int, Expr, list[Expr]], None] | None = None,
    *,
    values: bool = True,
) -> None:
    """Stores the key and value of `new`, whose head is a kv head. A whole warp must call this.

    `also` gets each stored piece: its side, its offset in the row in bytes, and its words.
    """
    spec, bits = operands.spec, cache_bits(operands.spec)
    rows = [
        side + i64(new.position) * spec.cache_width
        for side in operands.cached(cache, new.entry, new.head)
    ]
    contents = heads.key(operands, new), heads.value(operands, new) if values else []
    stored = [
        (side, piece, _encoded(operands, new, side, piece))
        for side, pieces in enumerate(contents)
        for piece in pieces
    ]
    for side, piece, words in stored:
        with when(tirx.all(new.is_real, piece.is_own)):
            byte = let(piece.channel * bits // 8)
            memory.store_fields(rows[side].as_bytes() + byte, words, min(span(spec) * bits, 32))
            if also:
                also(side, byte, words)


def _encoded(operands: Operands, new: Query, side: int, piece: heads.Piece) -> list[Expr]:
    spec, values = operands.spec, [*piece.values]
    if not spec.quantized:  # a lone 16-bit value is packed with itself
        return memory.packed(values * (1 + (len(values) * cache_bits(spec) < 32)), spec.dtype)
    scales = operands.scales(_SCALES[side], new.head, piece.channel, len(values))
    pairs = zip(values, scales, strict=True)
    codes = [let(quantization.encode(spec, ARITHMETIC, *pair)) for pair in pairs]
    return memory.packed_fields(codes, cache_bits(spec))


def heads_per_block(spec: AttentionSpec) -> int:
    return THREADS // heads.lanes_per_head(spec)


def append(spec: AttentionSpec, *, leaves_values: bool = False) -> PrimFunc:
    """Also reports bad lengths and positions. Grid: (new heads / heads_per_block, batch).

    With `leaves_values`, the next kernel must store the values of first prompts.
    """

    def body() -> None:
        operands, cache = Operands(spec, reports=True), Cache.parameter(spec.cache_dtype)
        threads.await_inputs()
        row = let(BLOCK[0] * heads_per_block(spec) + THREAD // heads.lanes_per_head(spec))
        new = Query(operands.entry(BLOCK[1]), let(row // spec.kv_heads), let(row % spec.kv_heads))
        borrowed = is_borrowed(spec, operands.sizes)
        with when(tirx.Not(borrowed)):
            both = partial(append_head, operands, cache, new)
            if leaves_values:
                branch(operands.is_first_prompt(new.entry), partial(both, values=False), both)
            else:
                both()
        if spec.positions != "implicit":
            with when(borrowed):
                operands.table_row(new)

    return device.kernel(kernel_name("append", spec, leaves_values), THREADS, body)


def carry_over(spec: AttentionSpec) -> PrimFunc:
    """Copies the rows that the target keeps. In a separate buffer, the others become zero.

    Grid: (parts, 2 x kv heads, batch). A cache that shifts in place must be one part.
    """
    size = math.gcd(row_bytes(spec), memory.VECTOR_BYTES)
    per_row = row_bytes(spec) // size

    def body() -> None:
        operands = Operands(spec)
        target, source = Cache.parameter(spec.cache_dtype), Cache.parameter(spec.cache_dtype)
        appended, parts = size_parameter("appended"), size_parameter("parts")
        threads.await_inputs()
        entry, head, is_value = operands.entry(BLOCK[2]), BLOCK[1] // 2, BLOCK[1] % 2 > 0
        first, stop = operands.oldest(target.before_append, entry), operands.stored(entry, appended)
        kept = let(i64(tirx.max(stop - first, 0)) * per_row)

        def start(cache: Cache) -> Memory:
            keys, values = operands.cached(cache, entry, head)
            rows = keys.unless(is_value, values) + i64(first) * spec.cache_width
            return Memory.at(rows.address, "uint8")

        if spec.window_cache:
            side = source.keys.unless(is_value, source.values)
            row = (i64(entry.index) * spec.kv_heads + head) * source.rows
            with when(tirx.all(appended == 0, BLOCK[0] == 0)):
                words = Memory.at((side + row * spec.cache_width).address, spoiled.word_type(spec))
                spoiled.report_mark(spec, entry, words)
        new, old = start(target), start(source)
        buffers = [c.keys.unless(is_value, c.values).number for c in (target, source)]
        keeps_rest = tirx.any(buffers[0] == buffers[1], operands.is_left_alone(entry, appended))
        count = let(tirx.Select(keeps_rest, kept, target.rows * per_row))
        with when(new.number != old.number), loop(tirx.ceildiv(count, parts * THREADS)) as step:
            _move(new, old, let((step * parts + BLOCK[0]) * THREADS + THREAD), size, kept, count)

    return device.kernel(kernel_name("carry_over", spec), THREADS, body)


def _move(new: Memory, old: Memory, index: Expr, size: int, kept: Expr, count: Expr) -> None:
    words = Registers(max(size // 4, 1), "uint32", u32(0))
    with when(index < kept):
        for i, word in enumerate(memory.load_words(old + index * size, size)):
            words[i] = word
    threads.sync_block()  # rows that shift overlap their old place
    with when(index < count):
        memory.store_fields(new + index * size, words, min(8 * size, 32))
