"""Kernels that read indices and masks from the user, and report bad ones."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.input_checks import CheckIndices, CheckPadding
from gqa_compiler.ir.ops.lookup import Lookup, QuantizedLookup
from gqa_compiler.schedules.common import input_rules
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    choose,
    i64,
    let,
    when,
)
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.services import require
from gqa_compiler.schedules.gpu import threads as device
from gqa_compiler.schedules.gpu.launch import one_kernel
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD
from gqa_compiler.support.faults import Fault

_THREADS = 256


def checked_index(index: Expr, size: Index, message: str) -> Expr:
    """Index 0 stands in for a bad one."""
    index = let(i64(index))
    fault = input_rules.index_fault(index, size, message)
    device.report([fault], "Gather")
    return choose(fault.condition, 0, input_rules.wrapped(index, size))


@kernel_for(CheckIndices, "cuda", "webgpu")
def check_indices(op: CheckIndices, _: Codegen) -> list[PrimFunc]:
    def blocks(given: Parameters) -> Index:
        count, size = given["count"], given["size"]
        require([Fault(tirx.all(count > 0, size < 1), "the indexed axis is empty")], "Gather")
        return tirx.ceildiv(count, _THREADS)

    def body(given: Parameters) -> None:
        indices, count, size, output = given.values()
        i = let(i64(BLOCK[0]) * _THREADS + THREAD)
        with when(i < count):
            output[i] = checked_index(indices[i], size, input_rules.OUTSIDE_AXIS)

    return one_kernel(op, _THREADS, blocks, body)


def row_kernel(
    op: Lookup | QuantizedLookup,
    threads: int,
    write_row: Callable[[Memory, Expr, Memory], None],
    **read_as: str,
) -> list[PrimFunc]:
    """A block takes one index. `write_row` gets the table, the checked row and the whole output."""

    def body(given: Parameters) -> None:
        table, ids, _, output = given.values()
        write_row(table, checked_index(ids[BLOCK[0]], op.rows, input_rules.OUTSIDE_TABLE), output)

    return one_kernel(op, threads, itemgetter("count"), body, **read_as)


@kernel_for(CheckPadding, "cuda", "webgpu")
def check_padding(op: CheckPadding, _: Codegen) -> list[PrimFunc]:
    def body(given: Parameters) -> None:
        mask, lengths, _, columns, sequence, output = given.values()
        entry = i64(BLOCK[0])
        row, wrong = mask + entry * columns, device.Registers(1, "int32", device.i32(0))
        with (
            when(input_rules.padding_matters(row, columns, sequence)),
            device.strided(THREAD, device.i32(columns - 1), _THREADS) as i,
        ):
            fault = input_rules.padding_fault(row, entry, i)
            device.report([fault], "attention mask")
            wrong[0] = wrong[0] | device.i32(fault.condition)
        refused = device.any_in_block(wrong[0])
        with when(THREAD == 0):  # an entry with no tokens leaves its cache alone
            output[entry] = tirx.Select(refused, device.i32(-1), lengths[entry])

    return one_kernel(op, _THREADS, itemgetter("batch"), body)
