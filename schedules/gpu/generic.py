"""Runs the loops that TVM generates for an ordinary operator: a kernel for each nest of loops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Var
from tvm.target import Target
from tvm.tirx import PrimFunc
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.emit import Memory, i64, when
from gqa_compiler.schedules.gpu import threads as device
from gqa_compiler.schedules.gpu.launch import Argument, Launcher, host_function
from gqa_compiler.schedules.loops import lowered_loops
from gqa_compiler.schedules.services import heap

_THREADS = 128


def _statements(statement: tirx.Stmt) -> Iterator[tirx.Stmt]:
    if isinstance(statement, tirx.SeqStmt):
        for part in statement.seq:
            yield from _statements(part)
    else:
        yield statement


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
        for number, statement in enumerate(_statements(lowered.body)):
            if isinstance(statement, tirx.AllocBuffer):
                kind = statement.buffer.ty
                count = functools.reduce(operator.mul, map(i64, kind.shape))
                arguments.append(heap(count * kind.dtype.dtype.itemsize, "uint8"))
                parameters.append(Var("scratch", ir.PointerType(kind.dtype, "global")))
                declarations.append(tirx.DeclBuffer(statement.buffer, data=parameters[-1]))
            elif isinstance(statement, tirx.DeclBuffer | tirx.Bind):
                declarations.append(statement)
            else:
                body = functools.partial(_nest, parameters, declarations, statement)
                threads = statement.extent if _is_parallel(statement) else 1
                kernel = device.kernel(f"{name}_{number}", _THREADS, body)
                launch(kernel, [tirx.ceildiv(i64(threads), _THREADS)], *arguments)

    return host_function(name, host)


def _host_parameter(parameter: Var) -> Argument:
    """The host only passes addresses on, and LLVM knows no bfloat16."""
    if isinstance(parameter.ty, ir.PointerType):
        return Memory.parameter(parameter.name, "uint8")
    return T.arg(parameter.name, parameter)


def _is_parallel(statement: tirx.Stmt) -> bool:
    return isinstance(statement, tirx.For) and statement.kind == tirx.ForKind.PARALLEL


def _nest(parameters: list[Var], declarations: list[tirx.Stmt], nest: tirx.Stmt) -> None:
    for parameter in parameters:
        T.arg(parameter.name, parameter)
    for declaration in declarations:
        T.add_to_parent(declaration)
    device.await_inputs()
    index = i64(device.BLOCK[0]) * _THREADS + device.THREAD
    with when(index < (nest.extent if _is_parallel(nest) else 1)):
        if _is_parallel(nest):
            T.Bind((index + nest.min).astype(str(nest.loop_var.ty.dtype)), var=nest.loop_var)
            nest = nest.body
        T.add_to_parent(nest)
