"""One nest of an ordinary operator's loops, and the kernel that gives each index a thread."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.common.emit import i64, when
from gqa_compiler.schedules.gpu import threads as device
from gqa_compiler.schedules.gpu.launch import Argument, Launcher

_THREADS = 128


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
