"""Appends the new keys and values, and prepares the queries of a prompt."""

from __future__ import annotations

from functools import cache

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import kernel_name, let, when
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, i32
from gqa_compiler.schedules.webgpu.attention.operands import WebGpuOperands, kernel
from gqa_compiler.schedules.webgpu.attention.rows import head_pieces

THREADS = 128


def _heads(spec: AttentionSpec, queries: bool, appends: bool) -> int:
    return spec.heads * queries + spec.kv_heads * appends


def blocks(spec: AttentionSpec, tokens: Expr, *, queries: bool, appends: bool) -> Expr:
    return tirx.ceildiv(tokens * (_heads(spec, queries, appends) * head_pieces(spec)), THREADS)


@cache
def prepare(spec: AttentionSpec, *, queries: bool, appends: bool) -> PrimFunc:
    """A thread takes one piece of a head. Grid: (blocks, batch), or paged (blocks + batch).

    With `queries`, it leaves them in the output, normalised and rotated, and reports faults.
    """
    heads, pieces = _heads(spec, queries, appends), head_pieces(spec)

    def body() -> None:
        operands = WebGpuOperands(spec, reports=queries or spec.paged)
        target, item = operands.cache_parameter(), let(BLOCK[0] * THREADS + THREAD)
        row, piece = let(item // pieces), let(item % pieces)
        entry, token = operands.new_token(BLOCK[1], let(row // heads))
        query = TokenHead(entry, token, let(row % heads))
        if queries:
            is_wanted = tirx.all(token < operands.token_stop(entry), operands.selects(entry))
            with when(tirx.all(query.head < spec.heads, is_wanted)):
                operands.store_output(query, piece, operands.new_piece("query", query, piece))
        if appends:
            new = TokenHead(entry, query.token, let(query.head - spec.heads * queries))
            with when(tirx.all(new.head >= 0, new.is_real, ~operands.is_borrowed)):
                operands.append(target, new, piece)
        if appends and spec.paged:
            teams = blocks(spec, i32(operands.sizes["tokens"]), queries=queries, appends=appends)
            with when(BLOCK[0] >= teams):
                operands.check_entry(let(BLOCK[0] - teams), THREADS)

    return kernel(kernel_name("prepare", spec, queries, appends), THREADS, body)
