"""Gives a language model the entry function "sample", so that its logits stay on the device."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from tvm import IRModule, relax
from tvm.ir import Var

from gqa_compiler.artifact.manifest import SAMPLE, TensorInfo
from gqa_compiler.ir.dataflow import Dataflow, tvm_pass
from gqa_compiler.ir.decoder import LOGITS
from gqa_compiler.ir.extents import dtype_of, shape_of, tensor_type
from gqa_compiler.ir.interface import Interface
from gqa_compiler.ir.module import info_of, with_info
from gqa_compiler.ir.ops.operator import Tensor
from gqa_compiler.ir.ops.sample import MAX_VOCABULARY, Sample
from gqa_compiler.support.dtypes import FLOAT_TYPES


@tvm_pass
def add_sampler(module: IRModule) -> IRModule:
    main = Dataflow(module)
    if not main.interface.is_language_model:
        return module
    logits = main.output(LOGITS)
    *_, vocabulary = 0, *shape_of(logits)
    if not isinstance(vocabulary, int) or not 0 < vocabulary <= MAX_VOCABULARY:
        return module
    if dtype_of(logits) not in FLOAT_TYPES:
        return module
    op, builder = Sample(vocabulary, dtype_of(logits)), relax.BlockBuilder(module)
    interface = Interface(_described(op.inputs), _described(op.outputs))
    size = functools.cache(lambda dim: Var(dim, "int64") if isinstance(dim, str) else dim)
    inputs = [
        relax.Var(x.name, tensor_type([*map(size, x.shape)], x.dtype)) for x in interface.inputs
    ]
    with builder.function(SAMPLE, inputs):
        with builder.dataflow():
            chosen = builder.emit(op(*inputs))
            outputs = [builder.emit(relax.TupleGetItem(chosen, k)) for k in range(len(op.outputs))]
            result = builder.emit_output(relax.Tuple(outputs))
        builder.emit_func_output(result)
    return with_info(builder.get(), interfaces={**info_of(module).interfaces, SAMPLE: interface})


def _described(tensors: Mapping[str, Tensor | None]) -> list[TensorInfo]:
    return [
        TensorInfo(name, x.dtype, [*x.shape], [*x.shape])
        for name, x in tensors.items()
        if x and x.shape
    ]
