"""Kernels that read indices and masks from the user, and refuse bad ones."""

from __future__ import annotations

from collections.abc import Iterator

from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops import CheckIndices, CheckPadding, Lookup, QuantizedLookup
from gqa_compiler.schedules.common.block_reader import dequantize_word
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    function,
    i64,
    kernel_name,
    let,
    loop,
    size_parameter,
    when,
)
from gqa_compiler.schedules.common.input_rules import (
    OUTSIDE_AXIS,
    OUTSIDE_TABLE,
    index_fault,
    padding_fault,
    padding_matters,
    wrapped,
)
from gqa_compiler.schedules.cpu import host


def _require_inside(indices: Memory, count: Expr, size: Index, message: str) -> None:
    with loop(count) as i:
        host.require([index_fault(let(i64(indices[i])), size, message)], "Gather")


def check_indices(op: CheckIndices) -> PrimFunc:
    def body() -> None:
        indices = Memory.parameter("indices", op.dtype)
        count, size = size_parameter("count"), size_parameter("size")
        output = Memory.parameter("output", "int64")
        _require_inside(indices, count, size, OUTSIDE_AXIS)
        with loop(count) as i:
            output[i] = wrapped(indices[i], size)

    return function(kernel_name("check_indices", op), body)


def _looked_up(
    op: Lookup | QuantizedLookup, table_dtype: str, dtype: str
) -> Iterator[tuple[Memory, Expr, Memory]]:
    """Declares the parameters. Then, for each index: the table, the row, and where it goes."""
    table, indices = Memory.parameter("table", table_dtype), Memory.parameter("ids", op.index_dtype)
    count, output = size_parameter("count"), Memory.parameter("output", dtype)
    _require_inside(indices, count, op.rows, OUTSIDE_TABLE)
    with host.parallel(count, count * op.width // host.TASK_ELEMENTS) as i:
        yield table, wrapped(indices[i], op.rows), output + i * op.width


def lookup(op: Lookup) -> PrimFunc:
    def body() -> None:
        for table, row, target in _looked_up(op, op.dtype, op.dtype):
            if op.panel:
                column = table + (row // op.panel * (op.width * op.panel) + row % op.panel)
                with loop(op.width) as k:
                    target[k] = column[k * op.panel]
            else:
                host.copy(target, table + row * op.width, op.width)

    return function(kernel_name("lookup", op), body)


def quantized_lookup(op: QuantizedLookup) -> PrimFunc:
    def body() -> None:
        for table, row, target in _looked_up(op, "uint8", op.form.dtype):
            with loop(-(-op.width // op.form.word_steps)) as word:
                dequantize_word(op, table, row, word, target)

    return function(kernel_name("quantized_lookup", op), body)


def check_padding(op: CheckPadding) -> PrimFunc:
    def body() -> None:
        mask, lengths = (
            Memory.parameter("mask", op.mask_dtype),
            Memory.parameter("lengths", "int32"),
        )
        batch, columns, sequence = map(size_parameter, ("batch", "columns", "sequence"))
        output = Memory.parameter("output", "int32")
        with loop(batch) as entry:
            output[entry], row = lengths[entry], mask + entry * columns
            with when(padding_matters(row, columns, sequence)), loop(columns - 1) as i:
                host.require([padding_fault(row, entry, i)], "attention mask")

    return function(kernel_name("check_padding", op), body)
