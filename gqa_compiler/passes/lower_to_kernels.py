"""Replaces every call with a call of the target's kernel. Equal calls share one."""

from __future__ import annotations

from tvm import IRModule, ir, relax, tirx
from tvm.ir import Expr, Var

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.program import Program
from gqa_compiler.targets.common.backend import Backend


def lower_to_kernels(program: Program, backend: Backend) -> IRModule:
    flow = Dataflow(program.module)
    kernels: dict[str, tirx.PrimFunc] = {}
    generated: dict[ir.GlobalVar, tirx.PrimFunc] = {}

    def rewrite(variable: Var, value: Expr) -> Expr | None:
        op = ops.op_of(value)
        if ops.operator_name(value) == "relax.call_tir":
            generic, arguments = program.module[value.args[0]], list(value.args[1].fields)
            results = variable.ty.fields if isinstance(variable.ty, ir.TupleType) else [variable.ty]
            sizes = _implied_sizes(generic, [*(argument.ty for argument in arguments), *results])
            if value.args[0] not in generated:
                kernel = backend.generic_kernel(generic, len(arguments), list(sizes))
                generated[value.args[0]] = kernel
            functions = [generated[value.args[0]]]
            arguments += sizes.values()
        elif op is None or isinstance(op, ops.Alias):
            return None
        else:
            functions, arguments = backend.kernel(op), ops.arguments_of(value)
        names = [str(function.attrs["global_symbol"]) for function in functions]
        kernels.update(zip(names, functions, strict=True))
        result = list(variable.ty.fields) if isinstance(variable.ty, ir.TupleType) else variable.ty
        return relax.call_dps_packed(names[0], tuple(arguments), result)

    return IRModule({"main": flow.rewritten(rewrite)["main"], **kernels})


def _implied_sizes(generic: tirx.PrimFunc, types: list[ir.Type]) -> dict[Var, Expr]:
    """The symbols that TVM's calling convention would read from the tensors' shapes."""
    explicit = set(generic.params)
    sizes: dict[Var, Expr] = {}
    for parameter, actual in zip(generic.params, types, strict=True):
        if isinstance(actual, relax.TensorType):
            for symbol, size in zip(parameter.ty.shape, actual.shape.values, strict=True):
                if isinstance(symbol, Var) and symbol not in explicit:
                    sizes.setdefault(symbol, size)
    return sizes
