"""Groups neighbouring ordinary operators, a few to a kernel."""

from __future__ import annotations

from tvm import IRModule, ir, relax
from tvm.ir import Expr, Var
from tvm.ir.transform import PassContext

from gqa_compiler.ir.dataflow import (
    Dataflow,
    callee,
    rewritten,
    tvm_pass,
)
from gqa_compiler.ir.module import info_of, with_info

# A kernel has a fixed number of scratch buffers, and each operator may need one.
_MOST_OPERATORS = 8


@tvm_pass
def fuse_ops(module: IRModule) -> IRModule:
    # TVM gives a group new variables, but keeps its calls' spans. Those lead back to the origins.
    variables: list[Var] = []

    def numbered(variable: Var, call: Expr) -> Expr | None:
        if callee(call) is None:
            return None
        variables.append(variable)
        span = ir.Span(ir.SourceName("binding"), len(variables) - 1, 0, 0, 0)
        return ir.Call(call.op, call.args, call.attrs, call.ty_args, span, call.ty)

    with PassContext(config={"relax.FuseOps.max_depth": _MOST_OPERATORS}):
        module = relax.transform.FuseOps()(rewritten(module, lambda _: numbered))
    for entry in info_of(module).interfaces:
        flow = Dataflow(module, entry)
        for variable, call in flow.values.items():
            if isinstance(call, ir.Call) and isinstance(call.op, ir.GlobalVar):
                (block,) = module[call.op].body.blocks
                spans = (binding.value.span for binding in block.bindings)
                flow.merge_origins(variable, (variables[span.line] for span in spans if span))
        module = with_info(module, origins=flow.origins)
    return module
