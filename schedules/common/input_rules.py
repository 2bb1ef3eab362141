"""What makes a user's indices and masks invalid, on any target."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.schedules.common.emit import Index, Memory, choose, i64
from gqa_compiler.support.faults import Fault

OUTSIDE_AXIS = "index {} is outside an axis of size {}"
OUTSIDE_TABLE = "token id or index {} is outside a table of {} rows"
_NOT_RIGHT_PADDED = (
    "row {} has a token after padding, at column {}. This model only counts its mask, "
    "so pad on the right"
)


def index_fault(index: Expr, size: Index, message: str) -> Fault:
    return Fault(tirx.any(index < 0 - size, index >= size), message, (index, i64(size)))


def wrapped(index: Expr, size: Index) -> Expr:
    return choose(index < 0, i64(index) + size, index)


def padding_matters(row: Memory, columns: Expr, sequence: Expr) -> Expr:
    """Later steps rightly skip a prompt's right padding, which the cache has overwritten."""
    matters = tirx.any(columns == sequence, i64(row[0]) == 0)
    return tirx.if_then_else(columns > 0, matters, tirx.const(False))


def padding_fault(row: Memory, entry: Expr, column: Expr) -> Fault:
    resumes = tirx.all(i64(row[column]) == 0, i64(row[column + 1]) != 0)
    return Fault(resumes, _NOT_RIGHT_PADDED, (entry, column + 1))
