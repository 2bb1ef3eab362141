"""Runs the loops that TVM generates for an ordinary operator: a kernel for each nest of loops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Var
from tvm.target import Target
from tvm.tirx import PrimFunc
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.common.emit import Memory, i64
from gqa_compiler.schedules.common.loops import lowered_loops, statements
from gqa_compiler.schedules.common.services import heap
from gqa_compiler.schedules.gpu.launch import Argument, Launcher, host_function
from gqa_compiler.schedules.gpu.nest import Nest
from gqa_compiler.schedules.gpu.reductions import run_nest


def _anonymous(function: PrimFunc) -> PrimFunc:
    """Variables have the names of the model's tensors and sizes, which must not become code."""
    rename = functools.cache(lambda variable: Var("v", variable.ty))
    return tvm_ffi.structural_map(function, [(Var, rename)])


def generic_kernels(
    function: PrimFunc, inputs: int, sizes: Sequence[Var], target: Target
) -> list[PrimFunc]:
    lowered = _anonymous(lowered_loops(function, inputs, sizes, target, serial_axes=0))
    name = str(lowered.attrs["global_symbol"])

    def host(launch: Launcher) -> None:
        parameters = list(lowered.params)
        arguments = [_host_parameter(parameter) for parameter in parameters]
        declarations = []
        for number, statement in enumerate(statements(lowered.body)):
            if isinstance(statement, tirx.AllocBuffer):
                kind = statement.buffer.ty
                count = functools.reduce(operator.mul, map(i64, kind.shape))
                arguments.append(heap(count * kind.dtype.dtype.itemsize, "uint8"))
                parameters.append(Var("scratch", ir.PointerType(kind.dtype, "global")))
                declarations.append(tirx.DeclBuffer(statement.buffer, data=parameters[-1]))
            elif isinstance(statement, tirx.DeclBuffer | tirx.Bind):
                declarations.append(statement)
            else:
                run_nest(
                    launch, Nest(f"{name}_{number}", statement, parameters, declarations, arguments)
                )

    return host_function(name, host)


def _host_parameter(parameter: Var) -> Argument:
    """The host only passes addresses on."""
    if isinstance(parameter.ty, ir.PointerType):
        return Memory.parameter(parameter.name, "uint8")
    return T.arg(parameter.name, parameter)
