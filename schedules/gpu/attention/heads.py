"""Finds a new token's head, and rotates a thread's share of its channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import rotary
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, i64, let
from gqa_compiler.schedules.gpu.attention.operands import CheckedOperands, Query
from gqa_compiler.schedules.gpu.threads import f32, i32

TABLES = "cos_cache", "sin_cache"


def place(spec: AttentionSpec, name: str) -> tuple[str, int, int]:
    """The tensor that holds the new queries, keys or values, its width, and their first head."""
    if spec.packed or name == "query":
        first = {"query": 0, "key": spec.heads, "value": spec.heads + spec.kv_heads}[name]
        return "query", spec.query_width, first
    return name, spec.kv_heads * spec.head_size, 0


def new_head(operands: CheckedOperands, name: str, query: Query) -> Memory:
    holder, width, first = place(operands.spec, name)
    token = i64(query.entry.index) * operands.sizes["sequence"] + query.real_token
    offset = token * width + (first + query.head) * operands.spec.head_size
    return operands.tensors[holder] + offset


def angles(operands: CheckedOperands, query: Query) -> list[Memory]:
    """The token's row of each table."""
    row = let(i64(operands.table_row(query)) * (operands.spec.rotary_size // 2))
    return [operands.tensors[table] + row for table in TABLES]


def rotated(
    spec: AttentionSpec,
    first_channel: Expr,
    values: Sequence[Expr],
    tables: Sequence[Memory],
    load: Callable[[Memory, int], Sequence[Expr]],
    read: Callable[[Expr, int], Sequence[Expr]],
) -> list[Expr]:
    """Works in runs of channels whose partners, and whose table columns, are neighbours too.

    `read` gives some of the head's channels, from the given one on.
    """
    size, result = spec.rotary_size, []
    run = math.gcd(len(values), size if spec.interleaved else size // 2)
    for first in range(0, len(values), run):
        own, channel = values[first : first + run], first_channel + first
        rotates = tirx.const(True) if size == spec.head_size else let(channel < size)
        channel = let(tirx.Select(rotates, channel, i32(0)))
        if spec.interleaved and run > 1:
            others = [own[rotary.partner(spec, i)] for i in range(run)]
            signs = [f32(rotary.sign(spec, i)) for i in range(run)]
        else:
            others = list(read(let(rotary.partner(spec, channel)), run))
            signs = [let(f32(rotary.sign(spec, channel)))] * run
        columns = [rotary.table_column(spec, i) for i in range(run)]
        start = rotary.table_column(spec, channel)
        cos, sin = (load(table + start, columns[-1] + 1) for table in tables)
        for x, other, sign, column in zip(own, others, signs, columns, strict=True):
            turned = rotary.rotate(x, other, sign, cos[column], sin[column])
            result.append(let(tirx.Select(rotates, turned, x)))
    return result
