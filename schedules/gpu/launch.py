"""Host functions: they check sizes, ask for scratch memory and launch kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.operator import Operator
from gqa_compiler.schedules.common.emit import Index, Memory, call, function, i64, kernel_name
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.gpu import threads as device

Argument = Memory | Index


def stub_name(kernel: PrimFunc) -> str:
    return f"launch_{kernel.attrs['global_symbol']}"


def is_kernel(function: PrimFunc) -> bool:
    return "threads" in function.attrs


class Launcher:
    """Collects the kernels that one host function launches."""

    def __init__(self) -> None:
        self.kernels: dict[str, PrimFunc] = {}

    def __call__(self, kernel: PrimFunc, grid: Sequence[Index], *arguments: Argument) -> None:
        """An empty grid launches nothing."""
        self.kernels[stub_name(kernel)] = kernel
        passed = [x.address if isinstance(x, Memory) else x for x in arguments]
        passed = [i64(x) if isinstance(x, int) else x for x in passed]
        assert len(passed) == len(kernel.params) - 1
        call(stub_name(kernel), *map(i64, [*grid, 1, 1][:3]), *passed)

    def deferred(self, kernel: PrimFunc, grid: Sequence[Index], *arguments: Argument) -> None:
        """Launches it after the run's last step, even if the host gives up before that."""
        call("gqa_defer_launch", i64(len(arguments)))
        self(kernel, grid, *arguments)


def host_function(name: str, body: Callable[[Launcher], None]) -> list[PrimFunc]:
    """The function, then its kernels."""
    launch = Launcher()
    return [function(name, lambda: body(launch)), *launch.kernels.values()]


def one_kernel(
    op: Operator,
    threads: int,
    blocks: Callable[[Parameters], Index],
    body: Callable[[Parameters], None],
    **read_as: str,
) -> list[PrimFunc]:
    """A host function that passes the operator's parameters on to a kernel."""
    name = kernel_name(op.name.removeprefix("gqa."), op)

    def on_device() -> None:
        given = Parameters(op, **read_as)
        device.await_inputs()
        body(given)

    def on_host(launch: Launcher) -> None:
        given = Parameters(op, **read_as)
        kernel = device.kernel(f"{name}_kernel", threads, on_device)
        launch(kernel, [blocks(given)], *given.values())

    return host_function(name, on_host)
