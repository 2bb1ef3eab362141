"""Tells TVM's fusion which kind of loop nest each ordinary operator is."""

from __future__ import annotations

from tvm import IRModule, relax, tirx

from gqa_compiler.ir.dataflow import (
    tvm_pass,
)

_OPAQUE = 8


@tvm_pass
def annotate_patterns(module: IRModule) -> IRModule:
    module = relax.transform.AnnotateTIROpPattern()(module).clone()
    for name, function in module.functions_items():
        # FuseTIR fails on some groups that take a size as a parameter, so those stay apart.
        if isinstance(function, tirx.PrimFunc) and not all(
            isinstance(parameter.ty, tirx.BufferType) for parameter in function.params
        ):
            module[name] = function.with_attr("op_pattern", _OPAQUE)
    return module
