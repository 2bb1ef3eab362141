"""What the backends of GPUs share: each call is a host function and the kernels it launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tvm.ir import Var
from tvm.target import Target
from tvm.tirx import PrimFunc

from gqa_compiler.ir import ops
from gqa_compiler.schedules.gpu.checked_inputs import check_indices, check_padding
from gqa_compiler.schedules.gpu.generic import generic_kernels


class GpuBackend(ABC):
    def __init__(self, target: Target) -> None:
        self._target = target
        self._functions: dict[ops.Op, list[PrimFunc]] = {}
        self._generic_kernels: dict[str, PrimFunc] = {}

    def kernel(self, op: ops.Op) -> list[PrimFunc]:
        if isinstance(op, ops.CheckIndices):
            return check_indices(op)
        if isinstance(op, ops.CheckPadding):
            return check_padding(op)
        if op not in self._functions:
            self._functions[op] = self._generate(op)
        return self._functions[op]

    @abstractmethod
    def _generate(self, op: ops.Op) -> list[PrimFunc]:
        """For the calls that each target schedules itself."""

    def generic_kernel(self, function: PrimFunc, inputs: int, sizes: Sequence[Var]) -> PrimFunc:
        host, *kernels = generic_kernels(function, inputs, sizes, self._target)
        self._generic_kernels |= {str(kernel.attrs["global_symbol"]): kernel for kernel in kernels}
        return host
