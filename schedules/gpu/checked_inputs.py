"""Kernels that read indices and masks from the user, and report bad ones."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops import CheckIndices, CheckPadding, QuantizedLookup
from gqa_compiler.schedules.common import input_rules
from gqa_compiler.schedules.common.block_reader import dequantize_word
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    choose,
    i64,
    kernel_name,
    let,
    size_parameter,
    when,
)
from gqa_compiler.schedules.common.services import require
from gqa_compiler.schedules.gpu import threads as device
from gqa_compiler.schedules.gpu.launch import Argument, one_kernel
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD
from gqa_compiler.support.faults import Fault

_THREADS = 256


def checked_index(index: Expr, size: Index, message: str) -> Expr:
    """Index 0 stands in for a bad one."""
    index = let(i64(index))
    fault = input_rules.index_fault(index, size, message)
    device.report([fault], "Gather")
    return choose(fault.condition, 0, input_rules.wrapped(index, size))


def check_indices(op: CheckIndices) -> list[PrimFunc]:
    def declare() -> tuple[Argument, ...]:
        indices = Memory.parameter("indices", op.dtype)
        return indices, *map(size_parameter, ("count", "size")), Memory.parameter("output", "int64")

    def grid(_: Memory, count: Expr, size: Expr, __: Memory) -> list[Index]:
        require([Fault(tirx.all(count > 0, size < 1), "the indexed axis is empty")], "Gather")
        return [tirx.ceildiv(count, _THREADS)]

    def body(indices: Memory, count: Expr, size: Expr, output: Memory) -> None:
        i = let(i64(BLOCK[0]) * _THREADS + THREAD)
        with when(i < count):
            output[i] = checked_index(indices[i], size, input_rules.OUTSIDE_AXIS)

    return one_kernel(kernel_name("check_indices", op), _THREADS, declare, grid, body)


def quantized_lookup(op: QuantizedLookup) -> list[PrimFunc]:
    def declare() -> tuple[Memory, Memory, Expr, Memory]:
        table, ids = Memory.parameter("table", "uint8"), Memory.parameter("ids", op.index_dtype)
        return table, ids, size_parameter("count"), Memory.parameter("output", op.form.dtype)

    def body(table: Memory, ids: Memory, _: Expr, output: Memory) -> None:
        row = checked_index(ids[BLOCK[0]], op.rows, input_rules.OUTSIDE_TABLE)
        with device.strided(THREAD, -(-op.width // op.form.word_steps), _THREADS) as word:
            dequantize_word(op, table, row, word, output + i64(BLOCK[0]) * op.width)

    name = kernel_name("quantized_lookup", op)
    return one_kernel(name, _THREADS, declare, lambda *x: [x[2]], body)


def check_padding(op: CheckPadding) -> list[PrimFunc]:
    def declare() -> list[Argument]:
        tensors = Memory.parameter("mask", op.mask_dtype), Memory.parameter("lengths", "int32")
        sizes = map(size_parameter, ("batch", "columns", "sequence"))
        return [*tensors, *sizes, Memory.parameter("output", "int32")]

    def body(
        mask: Memory, lengths: Memory, _: Expr, columns: Expr, sequence: Expr, output: Memory
    ) -> None:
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

    return one_kernel(kernel_name("check_padding", op), _THREADS, declare, lambda *x: [x[2]], body)
