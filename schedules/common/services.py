"""What host code gets from the library of any native target: errors and scratch memory."""

from __future__ import annotations

from collections.abc import Iterable

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    call,
    i64,
    leave,
    let,
    pointer_type,
    when,
)
from gqa_compiler.support.faults import Fault

_FAULT_VALUES = 4


def fault_report(fault: Fault, subject: str) -> list[Expr | str]:
    """A printf format and its values."""
    values = [*map(i64, fault.values), *[i64(0)] * _FAULT_VALUES][:_FAULT_VALUES]
    return [f"{subject}: {fault.message.replace('{}', '%ld')}.", *values]


def require(faults: Iterable[Fault], subject: str) -> None:
    """Leaves the kernel at the first fault, and stops the run with its message."""
    for fault in faults:
        with when(fault.condition):
            call("gqa_refuse", *fault_report(fault, subject))
            leave()


def allocation(data: Var, size: Expr) -> tuple[Expr, Expr]:
    """The call that gives `data` this many bytes, and the condition under which it failed."""
    failed = tirx.all(size > 0, tirx.reinterpret("uint64", data) == 0)
    return tirx.call_extern(data.ty, "gqa_allocate", size), failed


def heap(count: Index, dtype: str = "float32") -> Memory:
    """Scratch that all tasks share, until the kernel returns. A count of zero costs nothing."""
    data = Var("scratch", pointer_type(dtype))
    address, failed = allocation(data, let(i64(count) * data.ty.element_type.dtype.itemsize))
    T.Bind(address, var=data)
    with when(failed):
        leave()
    return Memory.at(data, dtype)
