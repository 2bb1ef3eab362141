"""What defines one of our Relax operators, and how its calls are made and read.

A subclass is a frozen dataclass whose fields are the call's attributes. Equal operators share a
kernel. From its `inputs` and `outputs` follow the call's type and the kernel's parameters.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Self, TypeAlias, get_args, get_type_hints

import tvm_ffi
from tvm import ir, relax
from tvm.ir import Expr

from gqa_compiler.ir.extents import Extent, dtype_of, expression, product, shape_of, tensor_type
from gqa_compiler.ir.workloads import Workload


@dataclass(frozen=True)
class Tensor:
    """In a shape, a name is a run-time size. One with a star stands for all the leading axes."""

    dtype: str
    shape: tuple[int | str, ...] | None = None  # None: nothing is read from it
    in_panels: bool = False  # a constant matrix, which is stored as the target's kernels read it


SIZE = None  # an input that is one int64, known before the run starts
Inputs: TypeAlias = dict[str, Tensor | None]


@dataclass(frozen=True)
class Panels:
    """How many columns of a matrix a target stores together."""

    dense: int
    quantized: int


_KINDS: dict[str, type[Operator]] = {}


@dataclass(frozen=True)
class Operator:
    name: ClassVar[str]  # such as "gqa.rms_norm"

    def __init_subclass__(cls) -> None:
        cls.name = "gqa." + re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        _KINDS[cls.name] = cls
        tvm_ffi.get_global_func("ir.RegisterOp")(cls.name, cls.__doc__ or "")
        ir.register_op_attr(cls.name, "FPurity", True)
        ir.register_op_attr(cls.name, "FInferType", _infer_type)

    @property
    def inputs(self) -> Inputs:
        return {}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {}

    @property
    def workloads(self) -> Counter[Workload]:
        """What the tuner can search for, and how often one call does each."""
        return Counter()

    def packed(self, panels: Panels) -> Self:
        """The operator that reads its inputs `in_panels`."""
        return self

    def output_shapes(self, sizes: Mapping[str, Any]) -> Mapping[str, Sequence[Extent]]:
        return {
            name: [n for dim in output.shape or () for n in _axes(dim, sizes)]
            for name, output in self.outputs.items()
        }

    def __call__(self, *operands: Extent, **named: Extent) -> Expr:
        """The Relax call. Operands are given in the order of `inputs`, or by their names."""
        ordered = [*operands, *(named.pop(name) for name in list(self.inputs)[len(operands) :])]
        assert not named, f"{self.name} has no input {next(iter(named))}"
        return ir.Call(self.name, list(map(expression, ordered)), _attributes(self))

    def infer_type(self, call: ir.Call) -> ir.Type:
        shapes = self.output_shapes(self._bind_sizes(call))
        types = [tensor_type(shapes[name], x.dtype) for name, x in self.outputs.items()]
        return types[0] if len(types) == 1 else ir.TupleType(types)

    @property
    def parameters(self) -> dict[str, str | None]:
        """A kernel's, with their element types: input tensors, then sizes, then outputs."""
        tensors = {name: x for name, x in self.inputs.items() if x}
        axes = [dim for x in tensors.values() for dim in x.shape or () if isinstance(dim, str)]
        sizes = [dim.lstrip("*") for dim in axes] + [n for n in self.inputs if n not in tensors]
        return (
            {name: x.dtype for name, x in tensors.items()}
            | dict.fromkeys(sizes, SIZE)
            | {name: x.dtype for name, x in self.outputs.items()}
        )

    def kernel_arguments(self, call: ir.Call) -> list[Expr]:
        """For the `parameters` before the outputs."""
        given = operands_of(call)
        for name, size in self._bind_sizes(call).items():
            given[name.lstrip("*")] = expression(product(size) if name[0] == "*" else size)
        return [given[name] for name in self.parameters if name in given]

    def _bind_sizes(self, call: ir.Call) -> dict[str, Any]:
        """A size is read where it first appears. A converter has the others checked at run time."""
        sizes: dict[str, Any] = {}
        for (name, wanted), operand in zip(self.inputs.items(), call.args, strict=True):
            if wanted is None:
                sizes[name] = operand
                continue
            fits, shape = dtype_of(operand) == wanted.dtype, list[Any](shape_of(operand))
            if dims := wanted.shape:
                if str(dims[0])[0] == "*":
                    leading = len(shape) - len(dims) + 1
                    shape = [shape[:leading], *shape[leading:]]
                fits &= len(shape) == len(dims)
                for dim, size in zip(dims, shape, strict=False):
                    if isinstance(dim, str):
                        sizes.setdefault(dim, size)
                    elif isinstance(size, int):
                        fits &= size == dim
            if not fits:
                raise TypeError(f"{self.name} takes {name} as {wanted}, not as {operand.ty}")
        return sizes


def _axes(dim: int | str, sizes: Mapping[str, Any]) -> Sequence[Extent]:
    return [dim] if isinstance(dim, int) else sizes[dim] if dim[0] == "*" else [sizes[dim]]


def _infer_type(call: ir.Call, _: relax.BlockBuilder) -> ir.Type:
    return _operator(call.op.name, call.attrs).infer_type(call)


def operator_name(value: Expr | None) -> str | None:
    """Of a call of any operator, ours or TVM's."""
    is_call = isinstance(value, ir.Call) and isinstance(value.op, ir.Op)
    return str(value.op.name) if value is not None and is_call else None


def op_of(value: Expr | None) -> Operator | None:
    """Our operator, if the value is a call of one."""
    name = operator_name(value)
    return _operator(name, value.attrs) if value is not None and name in _KINDS else None


def operands_of(call: Expr) -> dict[str, Expr]:
    return dict(zip(_operator(call.op.name, call.attrs).inputs, call.args, strict=True))


@functools.lru_cache(maxsize=4096)
def _attributes(op: Operator) -> ir.DictAttrs:
    return ir.make_node("ir.DictAttrs", **asdict(op))


@functools.lru_cache(maxsize=4096)
def _operator(name: str, attributes: ir.DictAttrs) -> Operator:
    return _restored(_KINDS[name], dict(attributes.items()))


_field_types = functools.cache(get_type_hints)


def _restored(kind: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        # Of a union, the class that has these fields.
        kind = next(k for k in get_args(kind) or [kind] if {x.name for x in fields(k)} == {*value})
        return kind(**{name: _restored(_field_types(kind)[name], x) for name, x in value.items()})
    if isinstance(value, tvm_ffi.Array):
        return tuple(_restored(None, item) for item in value)
    return str(value) if isinstance(value, str) else value
