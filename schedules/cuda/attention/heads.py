"""Reads a new token's head, normalised and rotated. A few neighbouring lanes share one head."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import norm, quantization, score
from gqa_compiler.attention.lengths import Lengths, is_borrowed
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, let, when
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.attention.operands import Operands, span
from gqa_compiler.schedules.cuda.device import LANE
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu.attention.heads import angles, new_head, rotated
from gqa_compiler.schedules.gpu.attention.operands import Entry, Query
from gqa_compiler.schedules.gpu.threads import THREAD, f32, i32

_LINE_CHANNELS = 32


@dataclass(frozen=True)
class Piece:
    """One thread's channels. A thread with nothing to do repeats the head's last ones."""

    channel: Expr
    is_own: Expr
    values: Sequence[Expr] = ()


def lanes_per_head(spec: AttentionSpec) -> int:
    """A thread that holds both channels of a rotated pair loads each, and its angle, only once."""
    lanes = 1 << (spec.head_size // span(spec) - 1).bit_length()
    holds_pairs = spec.rotary_size == lanes * span(spec) and not spec.interleaved
    return min(WARP, max(lanes // 2, 1) if holds_pairs else lanes)


def pieces(spec: AttentionSpec) -> list[Piece]:
    size, count, lanes = spec.head_size, span(spec), lanes_per_head(spec)
    result = []
    for first in range(0, size, count * lanes):
        channel = let(LANE % lanes * count + first)
        if first + count * lanes <= size:
            result.append(Piece(channel, tirx.const(True)))
        else:
            result.append(Piece(let(tirx.min(channel, size - count)), channel < size))
    return result


def source(operands: Operands, name: str, query: Query) -> Memory:
    return new_head(operands, name, query).rebased()


def prefetch_step(operands: Operands, index: Expr, kv_head: Expr) -> None:
    """Draws the first token's inputs into the L2 cache, which is safe before they are written."""
    spec, entry = operands.spec, Entry(index, Lengths(i32(1), i32(1)))
    memory.prefetch(operands.tensors["seqlens_k"] + index)
    for name, count in [("query", spec.group), ("key", 1), ("value", 1)]:
        absent = is_borrowed(spec, operands.sizes) if name != "query" else tirx.const(False)
        with when(tirx.all(tirx.Not(absent), count * spec.head_size > THREAD * _LINE_CHANNELS)):
            first = source(operands, name, Query(entry, i32(0), kv_head * count))
            memory.prefetch(first + THREAD * _LINE_CHANNELS)


def prefetch_angles(operands: Operands, query: Query) -> None:
    spec, columns = operands.spec, operands.spec.rotary_size // 2
    if columns and spec.positions == "implicit":
        for table, column in product(angles(operands, query), range(0, columns, _LINE_CHANNELS)):
            memory.prefetch(table + column)


def value(operands: Operands, query: Query) -> list[Piece]:
    return _raw(operands.spec, source(operands, "value", query))


def key(operands: Operands, query: Query) -> list[Piece]:
    return _transformed(operands, "key", query, operands.spec.k_norm_epsilon)


def scaled_query(operands: Operands, query: Query, key_step: Expr) -> list[Piece]:
    """With all that its dot products need, but for `score_factor`.

    Padding repeats a real token, or is whatever the tensor holds: no result may depend on it.
    """
    spec, result = operands.spec, []
    for piece in _transformed(operands, "query", query, spec.q_norm_epsilon):
        values = piece.values
        if score.query_factor(spec) < 0:
            values = [x * -1.0 for x in values]
        if spec.quantized:
            scales = operands.scales(
                "k_scale", query.head // spec.group, piece.channel, len(values)
            )
            steps = [quantization.step(spec, scale) for scale in scales]
            inverse = let(1.0 / key_step)
            values = [x * (step * inverse) for x, step in zip(values, steps, strict=True)]
        result.append(replace(piece, values=values))
    return result


def _raw(spec: AttentionSpec, head: Memory) -> list[Piece]:
    return [replace(p, values=memory.load(head + p.channel, span(spec))) for p in pieces(spec)]


def _transformed(operands: Operands, name: str, query: Query, epsilon: float | None) -> list[Piece]:
    spec, head = operands.spec, source(operands, name, query)
    own = _raw(spec, head)
    if epsilon is not None:
        squares = (tirx.Select(p.is_own, sum(x * x for x in p.values), f32(0.0)) for p in own)
        total = device.across(sum(squares), tirx.Add, lanes_per_head(spec))
        factor = let(norm.inverse_rms(total, spec.head_size, epsilon))

    def normalized(values: Sequence[Expr], channel: Expr) -> Sequence[Expr]:
        if epsilon is None:
            return values
        weights = memory.load(operands.tensors[f"{name[0]}_norm_weight"] + channel, len(values))
        return [let(x * factor * weight) for x, weight in zip(values, weights, strict=True)]

    def read(channel: Expr, count: int) -> Sequence[Expr]:
        return normalized(memory.load(head + channel, count), channel)

    own = [replace(piece, values=normalized(piece.values, piece.channel)) for piece in own]
    if not spec.rotary_size:
        return own
    tables = angles(operands, query)
    return [
        replace(p, values=rotated(spec, p.channel, p.values, tables, memory.load, read))
        for p in own
    ]
