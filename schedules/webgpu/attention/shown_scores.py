"""The output of scores or weights. It is rare, so it has a plain kernel of its own."""

from __future__ import annotations

from functools import cache

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import score
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Variable, kernel_name, let, when
from gqa_compiler.schedules.gpu.attention.operands import Query
from gqa_compiler.schedules.gpu.threads import (
    BLOCK,
    THREAD,
    Shared,
    across_threads,
    f32,
    i32,
    loop,
    strided,
    sync_block,
)
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention import rows
from gqa_compiler.schedules.webgpu.attention.operands import Operands, kernel

_THREADS = 64


@cache
def shown_scores(spec: AttentionSpec) -> PrimFunc:
    """Hidden keys and padding rows become zero. Grid: (heads, tokens, batch)."""
    pieces, vectors = rows.head_pieces(spec), rows.piece_vectors(spec)

    def body() -> None:
        operands = Operands(spec)
        cache, softmax = operands.cache_parameter(), operands.softmax
        entry, kv_head = operands.entry(BLOCK[2]), let(BLOCK[0] // spec.group)
        query, staged = (
            Query(entry, BLOCK[1], BLOCK[0]),
            Shared.of(pieces * vectors, rows.VECTOR),
        )
        with strided(THREAD, pieces, _THREADS) as piece:
            values = operands.new_piece("query", query, piece)
            for i, x in enumerate(operands.scaled_query(values, kv_head, piece, pieces)):
                staged[piece * vectors + i] = x
        sync_block()
        seen = operands.visible(
            entry, [query], tirx.Select(query.is_real, entry.lengths.total, i32(0))
        )
        position_zero = let(operands.cache_row(cache, entry, kv_head))

        def logit(key: Expr) -> Expr:
            dot = Variable(f32(0.0))
            with loop(pieces) as piece:
                for i, x in enumerate(operands.cached.read(cache.keys, position_zero + key, piece)):
                    dot.set(dot.get() + device.dot(x, staged[piece * vectors + i]))
            return let(operands.logits(dot.get(), [query], key))

        if spec.qk_output == "weights":
            empty = softmax.empty(f32(0.0))
            peak, total = Variable(empty.peak), Variable(empty.total)
            with strided(seen.start + THREAD, seen.stop, _THREADS) as key:
                own, *_ = softmax.merge(State(peak.get(), total.get()), State(logit(key), f32(1.0)))
                peak.set(own.peak)
                total.set(own.total)
            highest = across_threads(peak.get(), tirx.Max, _THREADS)
            own, _ = softmax.raised(State(peak.get(), total.get()), highest)
            state = State(highest, across_threads(own.total, tirx.Add, _THREADS))
            factor = operands.final_factor(query, state)
        row = operands.shown_scores(query)
        with strided(THREAD, i32(operands.sizes["total"]), _THREADS) as key:
            shown = Variable(f32(0.0))
            with when(seen.contains(key)):
                shown.set(logit(key))
                if spec.qk_output == "weights":
                    shown.set(softmax.weight(shown.get(), highest) * factor)
                else:
                    shown.set(shown.get() * (1 / score.unit(spec)))
            device.store(row, key, shown.get())

    return kernel(kernel_name("show_scores", spec), _THREADS, body)
