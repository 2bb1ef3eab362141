"""Stores float32 matrices, tables and scales in 16 bits, where that changes no value.

Most float32 exports come from 16-bit checkpoints, and decoding is as fast as weights are read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from tvm import IRModule
from tvm.ir import Expr, Var

from gqa_compiler.ir.dataflow import Dataflow, Rewrite, rewritten, tvm_pass
from gqa_compiler.ir.extents import dtype_of, shape_of, tensor_type
from gqa_compiler.ir.module import info_of, with_info
from gqa_compiler.ir.ops.experts import Experts
from gqa_compiler.ir.ops.linear import Linear, QuantizedLinear
from gqa_compiler.ir.ops.lookup import Lookup, QuantizedLookup
from gqa_compiler.ir.ops.memory import Stored, Weight
from gqa_compiler.ir.ops.operator import op_of, operands_of

_Reader: TypeAlias = Linear | QuantizedLinear | Lookup | QuantizedLookup
_Op = TypeVar("_Op", bound=_Reader)


@tvm_pass
def narrow_weights(module: IRModule, dtypes: Sequence[str]) -> IRModule:
    """`dtypes` are those that the target's kernels widen quickly, the best first."""
    info, narrowed = info_of(module), dict[int, str]()
    holds = functools.cache(info.weights.is_exact_in)

    def choose(keys: list[int]) -> str | None:
        if dtype := next((t for t in dtypes if all(holds(key, t) for key in keys)), None):
            narrowed.update(dict.fromkeys(keys, dtype))
        return dtype

    module, counts = rewritten(module, lambda flow: _plan(flow, choose)), dict[str, int]()
    for key, dtype in narrowed.items():
        counts[dtype] = counts.get(dtype, 0) + info.weights.size(key)
    return with_info(module, facts=replace(info.facts, narrowed=counts))


def _plan(flow: Dataflow, choose: Callable[[list[int]], str | None]) -> Rewrite:
    def narrowed(op: _Op, operands: dict[str, Expr], prefix: str = "") -> _Op:
        """Replaces the operands too. One kernel reads all its matrices as one type."""
        names = [name for name in operands if name.startswith((f"{prefix}weights", "table"))]
        weights = [w for name in names if isinstance(w := flow.op(operands[name]), Stored)]
        if len(weights) < len(names) or not (dtype := choose([w.float_key for w in weights])):
            return op
        for name, weight in zip(names, weights, strict=True):
            element = dtype if isinstance(weight, Weight) else dtype_of(operands[name])
            result = tensor_type(shape_of(operands[name]), element)
            operands[name] = flow.emit(weight.stored_as(dtype).typed(result))
        return op.stored_as(dtype)  # type: ignore[return-value]

    def rewrite(_: Var, call: Expr) -> Expr | None:
        if not isinstance(op := op_of(call), _Reader | Experts):
            return None
        operands, new = operands_of(call), op
        if isinstance(op, Experts):
            up, down = narrowed(op.up, operands, "up_"), narrowed(op.down, operands, "down_")
            new = replace(op, up=up, down=down)
        else:
            new = narrowed(op, operands)
        return None if new == op else new(**operands)

    return rewrite
