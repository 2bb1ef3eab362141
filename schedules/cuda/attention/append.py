"""Appends the new keys and values to the cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.emit import branch, kernel_name, let, when
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import CudaOperands, span
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD

THREADS = 256


def append_head(
    operands: CudaOperands,
    cache: KvCache,
    new: TokenHead,
    also: Callable[[int, Expr, list[Expr]], None] | None = None,
    *,
    values: bool = True,
) -> None:
    """Stores the key and value of `new`, whose head is a kv head. A whole warp must call this.

    `also` gets each stored piece: its side, its offset in the row in bytes, and its words.
    """
    spec, bits = operands.spec, operands.spec.cache_bits
    cached, names = cache.head(new.entry, new.head), ["key", *["value"] * values]
    rows, has_row = cached.at(new.position), cached.has(new.position)
    contents = [heads.new_pieces(operands, name, new) for name in names]
    stored = [
        (side, piece, _words(operands, names[side], new, piece))
        for side, pieces in enumerate(contents)
        for piece in pieces
    ]
    for side, piece, words in stored:
        with when(tirx.all(new.is_real, piece.is_own)):
            byte = let(piece.channel * bits // 8)
            with when(has_row):
                memory.store_fields(rows[side].as_bytes() + byte, words, min(span(spec) * bits, 32))
            if also:
                also(side, byte, words)


def _words(operands: CudaOperands, name: str, new: TokenHead, piece: heads.Piece) -> list[Expr]:
    spec, values = operands.spec, [*piece.values]
    if not spec.quantized:  # a lone 16-bit value is packed with itself
        return memory.packed(values * (1 + (len(values) * spec.cache_bits < 32)), spec.dtype)
    codes = operands.codes(name, new.head, piece.channel, values)
    return memory.packed_fields(codes, spec.cache_bits)


def heads_per_block(spec: AttentionSpec) -> int:
    return THREADS // heads.lanes_per_head(spec)


def blocks(spec: AttentionSpec, tokens: Expr) -> Expr:
    return tirx.ceildiv(tokens * spec.kv_heads, heads_per_block(spec))


@functools.cache
def append(spec: AttentionSpec, *, leaves_values: bool = False) -> PrimFunc:
    """Also reports bad lengths and positions. Grid: (blocks, batch), or paged (blocks + batch).

    With `leaves_values`, the next kernel must store the values of first prompts.
    """

    def store(operands: CudaOperands, cache: KvCache) -> None:
        row = let(BLOCK[0] * heads_per_block(spec) + THREAD // heads.lanes_per_head(spec))
        entry, token = operands.new_token(BLOCK[1], let(row // spec.kv_heads))
        new = TokenHead(entry, token, let(row % spec.kv_heads))
        with when(~operands.is_borrowed):
            both = partial(append_head, operands, cache, new)
            if leaves_values:
                branch(operands.is_first_prompt(entry), partial(both, values=False), both)
            else:
                both()
        if spec.positions != "implicit":
            with when(operands.is_borrowed):
                operands.table_row(new)

    def body() -> None:
        operands = CudaOperands(spec, reports=True)
        run = partial(store, operands, KvCache.parameter(operands))
        threads.await_inputs()
        if spec.paged:
            index = let(BLOCK[0] - blocks(spec, threads.i32(operands.sizes["tokens"])))
            branch(index < 0, run, partial(operands.check_entry, index, THREADS))
        else:
            run()

    return device.kernel(kernel_name("append", spec, leaves_values), THREADS, body)
