"""Appends the new keys and values, and prepares the queries of a prompt."""

from __future__ import annotations

from functools import cache

from tvm import tirx
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import kernel_name, let, when
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD
from gqa_compiler.schedules.webgpu.attention.operands import WebGpuOperands, kernel
from gqa_compiler.schedules.webgpu.attention.rows import head_pieces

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
        operands = WebGpuOperands(spec, reports=queries)
        target, item = operands.cache_parameter(), let(BLOCK[0] * THREADS + THREAD)
        entry, row, piece = operands.entry(BLOCK[1]), let(item // pieces), let(item % pieces)
        query = TokenHead(entry, let(row // heads), let(row % heads))
        if queries:
            with when(tirx.all(query.head < spec.heads, query.token < operands.sequence)):
                operands.store_output(query, piece, operands.new_piece("query", query, piece))
        if appends:
            new = TokenHead(entry, query.token, let(query.head - spec.heads * queries))
            with when(tirx.all(new.head >= 0, new.is_real, ~operands.is_borrowed)):
                operands.append(target, new, piece)

    return kernel(kernel_name("prepare", spec, queries, appends), THREADS, body)
