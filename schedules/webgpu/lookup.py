"""Rows of an embedding table, by the user's indices. A workgroup takes one row."""

from __future__ import annotations

import math

import numpy as np
from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.lookup import Lookup, QuantizedLookup
from gqa_compiler.schedules.common.emit import Memory, let, when
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.gpu.checked_inputs import row_kernel
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, strided
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.products.matrix import LANES, Matrix, run_steps

_THREADS = 128


@kernel_for(Lookup, "webgpu")
@kernel_for(QuantizedLookup, "webgpu")
def lookup(op: Lookup | QuantizedLookup, _: Codegen) -> list[PrimFunc]:
    if isinstance(op, QuantizedLookup) or op.panel:
        return _from_panels(op)
    if op.stored_dtype:

        def widen(table: Memory, row: Expr, output: Memory) -> None:
            with strided(THREAD, op.width, _THREADS) as i:
                output[BLOCK[0] * op.width + i] = device.load(table, row * op.width + i)

        return row_kernel(op, _THREADS, widen)
    row_bytes = op.width * np.dtype(op.dtype).itemsize
    size = math.gcd(row_bytes, 4)
    count, unit = row_bytes // size, f"uint{8 * size}"

    def copy(table: Memory, row: Expr, output: Memory) -> None:
        with strided(THREAD, count, _THREADS) as i:
            output[BLOCK[0] * count + i] = table[row * count + i]

    return row_kernel(op, _THREADS, copy, table=unit, output=unit)


def _from_panels(op: Lookup | QuantizedLookup) -> list[PrimFunc]:
    """The table's rows are the columns of a packed matrix."""
    form = op.form if isinstance(op, QuantizedLookup) else None
    steps, lanes = run_steps(form), math.gcd(op.width, LANES)

    def unpack(table: Memory, row: Expr, output: Memory) -> None:
        def own(columns: Expr) -> Expr:
            value = device.lane(columns := let(columns), 0)
            for i in range(1, LANES):
                value = tirx.Select(row % LANES == i, device.lane(columns, i), value)
            return value

        with strided(THREAD * steps, op.width, _THREADS * steps) as first:
            run = Matrix(table, op.width, form).run(first, let(row - row % LANES))
            for i in range(0, steps, lanes):
                values = [own(run.scaled(value)) for value in run.values[i : i + lanes]]
                with when(first + i < op.width):
                    device.store(output, BLOCK[0] * op.width + first + i, device.joined(values))

    table = op.table_dtype if isinstance(op, Lookup) else "uint32"
    return row_kernel(op, _THREADS, unpack, table=table)
