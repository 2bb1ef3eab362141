"""Refuses to continue a window cache that a failed run has updated in place.

A GPU runs on after a fault, so such a cache may have dropped rows that a repeated call needs.
The run's last kernels then overwrite the start of each entry with a mark. Being in the cache, it
also stops the replay of a captured graph, and a new sequence or a restored copy erases it.
"""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import BatchEntry
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Memory, i64, kernel_name, size_parameter, when
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD
from gqa_compiler.support.faults import Fault

_MARK = bytes.fromhex("a7ffc5ff 93ffe1ff bbff8dff d9fff3ff")  # NaN in every float type
_MESSAGE = "a failed call has spoiled the window cache of batch entry {}; start its sequence again"


def word_type(spec: AttentionSpec) -> str:
    """The widest integer that a row of the cache is made of."""
    return f"uint{8 * _word_bytes(spec)}"


def _word_bytes(spec: AttentionSpec) -> int:
    return math.gcd(spec.row_bytes, 4)


def _words(spec: AttentionSpec) -> list[Expr]:
    mark, size = _MARK[: spec.window * spec.row_bytes], _word_bytes(spec)
    words = (int.from_bytes(mark[i : i + size], "little") for i in range(0, len(mark), size))
    return [tirx.const(word, word_type(spec)) for word in words]


def mark(spec: AttentionSpec) -> PrimFunc:
    """Takes keys or values, and their rows. Grid: (batch)."""

    def body() -> None:
        side, rows = Memory.parameter("cache", word_type(spec)), size_parameter("rows")
        threads.await_inputs()
        row_words = spec.row_bytes // _word_bytes(spec)
        with when(threads.has_failed()):
            for i, word in enumerate(_words(spec)):
                side[i64(BLOCK[0]) * rows * (spec.kv_heads * row_words) + i] = word

    return threads.kernel(kernel_name("mark_spoiled", spec), 1, body)


def report_mark(spec: AttentionSpec, entry: BatchEntry, first_row: Memory) -> None:
    """The row is that of any head of the past, as `word_type`."""
    with when(tirx.all(THREAD == 0, entry.past > 0)):
        is_marked = tirx.all(*(first_row[i] == word for i, word in enumerate(_words(spec))))
        threads.report([Fault(is_marked, _MESSAGE, (entry.index,))], spec.op_type)
