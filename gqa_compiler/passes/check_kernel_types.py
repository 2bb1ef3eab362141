"""Stops a compile in which a kernel would read or write a tensor as another type than it has."""

from __future__ import annotations

from tvm import IRModule, ir, relax, tirx

from gqa_compiler.ir.dataflow import (
    callee,
    entries,
    result_types,
    tvm_pass,
)
from gqa_compiler.support.errors import GqaError


@tvm_pass
def check_kernel_types(module: IRModule) -> IRModule:
    """Nothing checks them at run time, when tensors are only addresses."""
    for variable, call in (x for flow in entries(module) for x in flow.values.items()):
        if name := callee(call):
            given = [*(argument.ty for argument in call.args[1].fields), *result_types(variable)]
            taken = [parameter.ty for parameter in module[name].params]
            if len(given) != len(taken) or not all(map(_fits, given, taken)):
                raise GqaError(
                    f"The kernel {name} takes {taken}, but the graph has {given}. "
                    "This is a fault in the compiler."
                )
    return module


def _fits(given: ir.Type, taken: ir.Type) -> bool:
    if not isinstance(given, relax.TensorType):
        return isinstance(taken, ir.PrimType) and str(taken.dtype) == str(given.dtype)
    dtype = str(given.dtype)
    if isinstance(taken, tirx.BufferType):
        return str(taken.dtype.dtype) == dtype and len(taken.shape) == given.ndim
    if not isinstance(taken, ir.PointerType):
        return False
    # Unsigned integers stand for raw bits, and int8 for float8.
    element = str(taken.element_type.dtype)
    return element in (dtype, "int8" * dtype.startswith("float8")) or element.startswith("uint")
