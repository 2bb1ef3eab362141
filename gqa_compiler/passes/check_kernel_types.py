"""Stops a compile in which a kernel would read or write a tensor as another type than it has."""

from __future__ import annotations

from tvm import IRModule, ir, relax, tirx
from tvm.ir.transform import PassContext, module_pass

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.support.errors import GqaError


@module_pass(opt_level=0)
class CheckKernelTypes:
    """Nothing checks them at run time, when tensors are only addresses."""

    def transform_module(self, module: IRModule, _: PassContext) -> IRModule:
        for variable, call in Dataflow(module).values.items():
            if ops.operator_name(call) == "relax.call_tir":
                name = call.args[0].name_hint
            elif (name := ops.callee(call)) is None or ops.op_of(call) is not None:
                continue
            results = variable.ty.fields if isinstance(variable.ty, ir.TupleType) else [variable.ty]
            given = [*(argument.ty for argument in call.args[1].fields), *results]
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
