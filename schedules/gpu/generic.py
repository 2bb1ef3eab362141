"""Runs the loops that TVM generates for an ordinary operator: a kernel for each nest of loops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var
from tvm.target import Target
from tvm.tirx import PrimFunc
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.emit import Memory, i64, when
from gqa_compiler.schedules.gpu import threads as device
from gqa_compiler.schedules.gpu.launch import Argument, Launcher, host_function
from gqa_compiler.schedules.loops import lowered_loops
from gqa_compiler.schedules.services import heap

_THREADS = 128


def statements(statement: tirx.Stmt) -> Iterator[tirx.Stmt]:
    if isinstance(statement, tirx.SeqStmt):
        for part in statement.seq:
            yield from statements(part)
    else:
        yield statement


def _anonymous(function: PrimFunc) -> PrimFunc:
    """Variables have the names of the model's tensors and sizes, which must not become code."""
    rename = functools.cache(lambda variable: Var("v", variable.ty))
    return tvm_ffi.structural_map(function, [(Var, rename)])


@dataclass(frozen=True)
class Nest:
    """A statement that becomes a kernel. Its body runs once for each index of a parallel loop."""

    name: str
    statement: tirx.Stmt
    parameters: Sequence[Var]
    declarations: Sequence[tirx.Stmt]
    arguments: Sequence[Argument]  # on the host

    @property
    def _is_parallel(self) -> bool:
        return isinstance(self.statement, tirx.For) and self.statement.kind == tirx.ForKind.PARALLEL

    @property
    def count(self) -> Expr:
        return i64(self.statement.extent if self._is_parallel else 1)

    @property
    def body(self) -> tirx.Stmt:
        return self.statement.body if self._is_parallel else self.statement

    def start(self) -> None:
        for parameter in self.parameters:
            T.arg(parameter.name, parameter)
        for declaration in self.declarations:
            T.add_to_parent(declaration)
        device.await_inputs()

    def bind(self, index: Expr) -> None:
        if self._is_parallel:
            variable = self.statement.loop_var
            T.Bind((index + self.statement.min).astype(str(variable.ty.dtype)), var=variable)


def by_threads(launch: Launcher, nest: Nest) -> None:
    def body() -> None:
        nest.start()
        index = i64(device.BLOCK[0]) * _THREADS + device.THREAD
        with when(index < nest.count):
            nest.bind(index)
            T.add_to_parent(nest.body)

    kernel = device.kernel(nest.name, _THREADS, body)
    launch(kernel, [tirx.ceildiv(nest.count, _THREADS)], *nest.arguments)


def generic_kernels(
    function: PrimFunc,
    inputs: int,
    sizes: Sequence[Var],
    target: Target,
    run: Callable[[Launcher, Nest], None] = by_threads,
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
                run(
                    launch, Nest(f"{name}_{number}", statement, parameters, declarations, arguments)
                )

    return host_function(name, host)


def _host_parameter(parameter: Var) -> Argument:
    """The host only passes addresses on, and LLVM knows no bfloat16."""
    if isinstance(parameter.ty, ir.PointerType):
        return Memory.parameter(parameter.name, "uint8")
    return T.arg(parameter.name, parameter)
