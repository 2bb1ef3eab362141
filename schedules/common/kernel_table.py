"""Each target's kernel generator for each operator. Generators register themselves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.operator import Operator
from gqa_compiler.ir.workloads import Workload
from gqa_compiler.support.buckets import Bucket

Schedule: TypeAlias = list[tuple[Bucket, Any]]  # the first bucket that holds a call gives its knobs


class Codegen(Protocol):
    """What a generator may ask of the target that it generates for."""

    machines: Sequence[Any]  # what kernels may assume; the target picks one when it loads them

    def schedules(self, workload: Workload) -> Mapping[Any, Schedule]:
        """For each machine: the tuned knobs, or the defaults."""

    def kernel(self, op: Operator) -> list[PrimFunc]: ...


# Returns the function that a call runs, then the functions that it calls or launches.
Generator: TypeAlias = Callable[[Any, Codegen], list[PrimFunc]]
_Generator = TypeVar("_Generator", bound=Generator)

KERNELS: dict[tuple[type[Operator], str], Generator] = {}


def kernel_for(op: type[Operator], *targets: str) -> Callable[[_Generator], _Generator]:
    def register(generator: _Generator) -> _Generator:
        KERNELS.update({(op, target): generator for target in targets})
        return generator

    return register
