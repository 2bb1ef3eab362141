"""Chooses among the kernels of one matrix product by its number of rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm import tirx
from tvm.ir import Var
from tvm.tirx import PrimFunc
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.common.emit import call, function, kernel_name, leave, when
from gqa_compiler.support.buckets import Bucket


def by_rows(choices: Sequence[tuple[Bucket, PrimFunc]]) -> list[PrimFunc]:
    """The entry function, then each distinct kernel. All take the same parameters."""
    names = [(bucket, str(kernel.attrs["global_symbol"])) for bucket, kernel in choices]
    kernels = list({str(kernel.attrs["global_symbol"]): kernel for _, kernel in choices}.values())
    if len(kernels) == 1:
        return kernels
    return [function(kernel_name("by_rows", names), partial(_entry, kernels[0], names)), *kernels]


def _entry(example: PrimFunc, choices: Sequence[tuple[Bucket, str]]) -> None:
    arguments = [
        T.arg(parameter.name, Var(parameter.name, parameter.ty)) for parameter in example.params
    ]
    rows = arguments[-2]  # only the output follows
    *limited, (_, last) = choices
    for bucket, name in limited:
        with when(tirx.all(*bucket.conditions(rows, None, None))):
            call(name, *arguments)
            leave()
    call(last, *arguments)
