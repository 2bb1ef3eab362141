"""Moves cached rows, appends the new keys and values, and prepares the queries of a prompt."""

from __future__ import annotations

import math
from functools import cache

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.attention.lengths import is_borrowed
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, kernel_name, let, size_parameter, when
from gqa_compiler.schedules.gpu.attention import spoiled
from gqa_compiler.schedules.gpu.attention.operands import Cache, Query, row_bytes
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, i32, loop
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention.operands import Operands, kernel
from gqa_compiler.schedules.webgpu.attention.rows import VECTOR_BYTES, head_pieces

THREADS = 128


def prepared_heads(spec: AttentionSpec, *, queries: bool, appends: bool) -> int:
    return spec.heads * queries + spec.kv_heads * appends


@cache
def prepare(spec: AttentionSpec, *, queries: bool, appends: bool) -> PrimFunc:
    """A thread takes one piece of a head. Grid: (pieces of an entry / THREADS, batch).

    With `queries`, it leaves them in the output, normalised and rotated, and reports faults.
    """
    heads, pieces = prepared_heads(spec, queries=queries, appends=appends), head_pieces(spec)

    def body() -> None:
        operands = Operands(spec, reports=queries)
        target, item = operands.cache_parameter(), let(BLOCK[0] * THREADS + THREAD)
        entry, row, piece = operands.entry(BLOCK[1]), let(item // pieces), let(item % pieces)
        query = Query(entry, let(row // heads), let(row % heads))
        if queries:
            with when(tirx.all(query.head < spec.heads, query.token < operands.sequence)):
                values, output = (
                    operands.new_piece("query", query, piece),
                    operands.tensors["output"],
                )
                operands.outputs.write(output, let(operands.flat_index(query)), piece, values)
        if appends:
            new = Query(entry, query.token, let(query.head - spec.heads * queries))
            with when(tirx.all(new.head >= 0, new.is_real, ~is_borrowed(spec, operands.sizes))):
                operands.append(target, new, piece)

    return kernel(kernel_name("prepare", spec, queries, appends), THREADS, body)


def cells_per_row(spec: AttentionSpec) -> int:
    """A thread of `carry_over` moves one cell at a time."""
    return row_bytes(spec) // math.gcd(row_bytes(spec), VECTOR_BYTES)


@cache
def carry_over(spec: AttentionSpec, *, in_place: bool) -> PrimFunc:
    """Takes the keys of both caches. Grid: (parts, kv heads, batch), with one part in place."""
    per_row = cells_per_row(spec)
    size = row_bytes(spec) // per_row
    dtype, lanes = spoiled.word_type(spec), max(size // 4, 1)

    def body() -> None:
        operands, target, source = Operands(spec), Cache.parameter(dtype), Cache.parameter(dtype)
        appended, parts = size_parameter("appended"), let(i32(size_parameter("parts")))
        entry = operands.entry(BLOCK[2])
        first = operands.oldest(target.before_append, entry)
        kept = let(tirx.max(operands.stored(entry, appended) - first, 0) * per_row)
        keeps_rest = tirx.any(tirx.const(in_place), operands.is_left_alone(entry, appended))
        count = let(tirx.Select(keeps_rest, kept, i32(target.rows) * per_row))

        def start(cache: Cache, memory: Memory) -> Memory:
            return memory + (operands.cache_row(cache, entry, BLOCK[1]) + first) * per_row * lanes

        side = (target if in_place else source).keys
        if spec.window_cache:
            row = (entry.index * spec.kv_heads + BLOCK[1]) * source.rows
            with when(tirx.all(appended == 0, BLOCK[0] == 0)):
                spoiled.report_mark(spec, entry, side + row * per_row * lanes)
        new, old = start(target, target.keys), start(source, side)
        moves: Expr = new.base != old.base if in_place else tirx.const(True)
        with when(moves), loop(tirx.ceildiv(count, parts * THREADS)) as step:
            index = let((step * parts + BLOCK[0]) * THREADS + THREAD)
            cell = let(old.read(tirx.max(tirx.min(index, kept - 1), 0) * lanes, lanes))
            if in_place:
                device.sync_storage()  # rows that shift overlap their old place
            with when(index < count):
                new[index * lanes] = tirx.Select(index < kept, cell, constant_like(cell, 0))

    return kernel(kernel_name("carry_over", spec, in_place), THREADS, body)
