"""Kernels that read indices and masks from the user, and refuse bad ones."""

from __future__ import annotations

from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.input_checks import CheckIndices, CheckPadding
from gqa_compiler.ir.ops.lookup import Lookup, QuantizedLookup
from gqa_compiler.schedules.common.block_reader import dequantize_word
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    function,
    i64,
    kernel_name,
    let,
    loop,
    when,
)
from gqa_compiler.schedules.common.floats import widen
from gqa_compiler.schedules.common.input_rules import (
    OUTSIDE_AXIS,
    OUTSIDE_TABLE,
    index_fault,
    padding_fault,
    padding_matters,
    wrapped,
)
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cpu import host


def _require_inside(indices: Memory, count: Expr, size: Index, message: str) -> None:
    with loop(count) as i:
        host.require([index_fault(let(i64(indices[i])), size, message)], "Gather")


@kernel_for(CheckIndices, "cpu")
def check_indices(op: CheckIndices, _: Codegen) -> list[PrimFunc]:
    def body() -> None:
        indices, count, size, output = Parameters(op).values()
        _require_inside(indices, count, size, OUTSIDE_AXIS)
        with loop(count) as i:
            output[i] = wrapped(indices[i], size)

    return [function(kernel_name("check_indices", op), body)]


@kernel_for(Lookup, "cpu")
@kernel_for(QuantizedLookup, "cpu")
def lookup(op: Lookup | QuantizedLookup, _: Codegen) -> list[PrimFunc]:
    def body() -> None:
        table, indices, count, output = Parameters(op).values()
        _require_inside(indices, count, op.rows, OUTSIDE_TABLE)
        with host.parallel(count, count * op.width // host.TASK_ELEMENTS) as i:
            row, target = wrapped(indices[i], op.rows), output + i * op.width
            if isinstance(op, QuantizedLookup):
                with loop(-(-op.width // op.form.word_steps)) as word:
                    dequantize_word(op, table, row, word, target)
            elif op.panel or op.stored_dtype:
                panel = op.panel or 1
                column = table + (row // panel * (op.width * panel) + row % panel)
                with loop(op.width) as k:
                    stored = column[k * panel]
                    target[k] = widen(stored, table.dtype) if op.stored_dtype else stored
            else:
                host.copy(target, table + row * op.width, op.width)

    return [function(kernel_name(op.name.removeprefix("gqa."), op), body)]


@kernel_for(CheckPadding, "cpu")
def check_padding(op: CheckPadding, _: Codegen) -> list[PrimFunc]:
    def body() -> None:
        mask, lengths, batch, columns, sequence, output = Parameters(op).values()
        with loop(batch) as entry:
            output[entry], row = lengths[entry], mask + entry * columns
            with when(padding_matters(row, columns, sequence)), loop(columns - 1) as i:
                host.require([padding_fault(row, entry, i)], "attention mask")

    return [function(kernel_name("check_padding", op), body)]
