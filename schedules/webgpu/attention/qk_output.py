"""The output of scores or weights. It is rare, so it has a plain kernel of its own."""

from __future__ import annotations

from functools import cache

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.running_state import RunningState
from gqa_compiler.schedules.common.emit import Variable, kernel_name, let, when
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
from gqa_compiler.schedules.webgpu.attention.operands import WebGpuOperands, kernel

_THREADS = 64


@cache
def show_scores(spec: AttentionSpec) -> PrimFunc:
    """Hidden keys and padding rows become zero. Grid: (heads, tokens, batch)."""
    pieces, vectors = rows.head_pieces(spec), rows.piece_vectors(spec)

    def body() -> None:
        operands = WebGpuOperands(spec)
        cache, softmax = operands.cache_parameter(), operands.softmax
        entry, kv_head = operands.entry(BLOCK[2]), let(BLOCK[0] // spec.group)
        query, staged = (
            TokenHead(entry, BLOCK[1], BLOCK[0]),
            Shared.of(pieces * vectors, rows.VECTOR),
        )
        with strided(THREAD, pieces, _THREADS) as piece:
            values = operands.new_piece("query", query, piece)
            for i, x in enumerate(operands.scaled_query(values, kv_head, piece, pieces)):
                staged[piece * vectors + i] = x
        sync_block()
        seen = operands.visible([query], query.if_real(entry.total))
        cached = cache.head(entry, kv_head)

        def logit(key: Expr) -> Expr:
            dot = Variable(f32(0.0))
            with loop(pieces) as piece:
                for i, x in enumerate(operands.cache_rows.read(cache.keys, cached.row(key), piece)):
                    dot.set(dot.get() + device.dot(x, staged[piece * vectors + i]))
            return let(operands.logits(dot.get(), [query], key))

        running = RunningState(softmax, softmax.empty(f32(0.0)))
        highest = factor = f32(0.0)  # scores need neither
        if spec.qk_output == "weights":
            with strided(seen.start + THREAD, seen.stop, _THREADS) as key:
                running.merge(State(logit(key), f32(1.0)))
            highest = across_threads(running.get().row_max, tirx.Max, _THREADS)
            own, _ = softmax.raised(running.get(), highest)
            state = State(highest, across_threads(own.row_sum, tirx.Add, _THREADS))
            factor = operands.final_factor(query.head, state)
        row = operands.qk_row(query)
        with strided(THREAD, i32(operands.sizes["total"]), _THREADS) as key:
            shown = Variable(f32(0.0))
            with when(seen.contains(key)):
                shown.set(softmax.shown(logit(key), highest, factor))
            device.store(row, key, shown.get())

    return kernel(kernel_name("show_scores", spec), _THREADS, body)
