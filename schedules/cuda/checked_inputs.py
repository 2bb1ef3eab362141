"""Kernels that read a table's rows by the user's indices, and report bad ones."""

from __future__ import annotations

import math
from operator import itemgetter

import numpy as np
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.lookup import Lookup
from gqa_compiler.schedules.common import input_rules
from gqa_compiler.schedules.common.emit import i64
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cuda import memory
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.checked_inputs import checked_index
from gqa_compiler.schedules.gpu.launch import one_kernel
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD

_THREADS = 256


@kernel_for(Lookup, "cuda")
def lookup(op: Lookup, _: Codegen) -> list[PrimFunc]:
    """With panels of one column, a table that is also a Linear's weight has its usual layout."""
    row_bytes = op.width * np.dtype(op.dtype).itemsize
    size = math.gcd(row_bytes, memory.VECTOR_BYTES)

    def body(given: Parameters) -> None:
        table, ids, _, output = given.values()
        row = table + checked_index(ids[BLOCK[0]], op.rows, input_rules.OUTSIDE_TABLE) * row_bytes
        with threads.strided(THREAD * size, row_bytes, _THREADS * size) as at:
            words = memory.load_words(row + at, size)
            memory.store_fields(output + (i64(BLOCK[0]) * row_bytes + at), words, min(8 * size, 32))

    return one_kernel(op, _THREADS, itemgetter("count"), body, table="uint8", output="uint8")
