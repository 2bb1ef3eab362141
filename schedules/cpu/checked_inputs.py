"""Kernels that read indices and masks from the user, and refuse bad ones."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import Fault
from gqa_compiler.ops import CheckIndices, CheckPadding, Lookup
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.emit import (
    Index,
    Memory,
    choose,
    function,
    i64,
    kernel_name,
    let,
    loop,
    size_parameter,
    when,
)


def _require_inside(indices: Memory, count: Expr, size: Index, message: str) -> None:
    with loop(count) as i:
        index = let(i64(indices[i]))
        outside = tirx.any(index < 0 - size, index >= size)
        host.require([Fault(outside, message, (index, i64(size)))], "Gather")


def _wrapped(index: Expr, size: Index) -> Expr:
    return choose(index < 0, i64(index) + size, index)


def check_indices(op: CheckIndices) -> PrimFunc:
    def body() -> None:
        indices = Memory.parameter("indices", op.dtype)
        count, size = size_parameter("count"), size_parameter("size")
        output = Memory.parameter("output", "int64")
        _require_inside(indices, count, size, "index {} is outside an axis of size {}")
        with loop(count) as i:
            output[i] = _wrapped(indices[i], size)

    return function(kernel_name("check_indices", op), body)


def lookup(op: Lookup) -> PrimFunc:
    def body() -> None:
        table, indices = (
            Memory.parameter("table", op.dtype),
            Memory.parameter("ids", op.index_dtype),
        )
        count, output = size_parameter("count"), Memory.parameter("output", op.dtype)
        _require_inside(
            indices, count, op.rows, "token id or index {} is outside a table of {} rows"
        )
        with host.parallel(count, count * op.width // host.TASK_ELEMENTS) as i:
            row, target = _wrapped(indices[i], op.rows), output + i * op.width
            if op.panel:
                column = table + (row // op.panel * (op.width * op.panel) + row % op.panel)
                with loop(op.width) as k:
                    target[k] = column[k * op.panel]
            else:
                host.copy(target, table + row * op.width, op.width)

    return function(kernel_name("lookup", op), body)


def check_padding(op: CheckPadding) -> PrimFunc:
    message = (
        "row {} has a token after padding, at column {}. This model only counts its mask, "
        "so pad on the right"
    )

    def body() -> None:
        mask, lengths = (
            Memory.parameter("mask", op.mask_dtype),
            Memory.parameter("lengths", "int32"),
        )
        batch, columns, sequence = map(size_parameter, ("batch", "columns", "sequence"))
        output = Memory.parameter("output", "int32")
        with loop(batch) as entry:
            output[entry], row = lengths[entry], mask + entry * columns
            # Later steps rightly skip a prompt's right padding, which the cache has overwritten.
            with (
                when(columns > 0),
                when(tirx.any(columns == sequence, i64(row[0]) == 0)),
                loop(columns - 1) as i,
            ):
                resumes = tirx.all(i64(row[i]) == 0, i64(row[i + 1]) != 0)
                host.require([Fault(resumes, message, (entry, i + 1))], "attention mask")

    return function(kernel_name("check_padding", op), body)
