"""Kernels that read a table's rows by the user's indices, and report bad ones."""

from __future__ import annotations

import math

import numpy as np
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.lookup import Lookup, QuantizedLookup
from gqa_compiler.schedules.common.block_reader import dequantize_word
from gqa_compiler.schedules.common.emit import Memory, i64
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.cuda import memory
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.checked_inputs import row_kernel
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD

_THREADS = 256


@kernel_for(Lookup, "cuda")
def lookup(op: Lookup, _: Codegen) -> list[PrimFunc]:
    """With panels of one column, a table that is also a Linear's weight has its usual layout."""
    row_bytes = op.width * np.dtype(op.dtype).itemsize
    size = math.gcd(row_bytes, memory.VECTOR_BYTES)

    def copy(table: Memory, row: Expr, output: Memory) -> None:
        source = table + row * row_bytes
        with threads.strided(THREAD * size, row_bytes, _THREADS * size) as at:
            words = memory.load_words(source + at, size)
            memory.store_fields(output + (i64(BLOCK[0]) * row_bytes + at), words, min(8 * size, 32))

    return row_kernel(op, _THREADS, copy, table="uint8", output="uint8")


@kernel_for(QuantizedLookup, "cuda")
def quantized_lookup(op: QuantizedLookup, _: Codegen) -> list[PrimFunc]:
    def unpack(table: Memory, row: Expr, output: Memory) -> None:
        with threads.strided(THREAD, -(-op.width // op.form.word_steps), _THREADS) as word:
            dequantize_word(op, table, row, word, output + i64(BLOCK[0]) * op.width)

    return row_kernel(op, _THREADS, unpack)
