"""Activations that are formulas of several steps. Most fuse into a product before them."""

from __future__ import annotations

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.folding import clip_limits
from gqa_compiler.frontend.conversion.nodes import MICROSOFT
from gqa_compiler.frontend.conversion.registry import converts, takes
from gqa_compiler.frontend.converters.standard import scaled
from gqa_compiler.ir.extents import dtype_of, product, shape_of
from gqa_compiler.support.errors import GqaError

_DEFAULT_ALPHA = {"QuickGelu": 1.702, "Swish": 1.0}


@converts("Gelu")
@converts("Gelu", domain=MICROSOFT, check=takes(1, required=1))
@converts("BiasGelu", domain=MICROSOFT, check=takes(2, required=2))
@converts("FastGelu", domain=MICROSOFT, check=takes(2, required=1))
def _gelu(context: Context, node: ir.Node) -> Value:
    data, bias = context.tensor(node, 0), context.tensor(node, 1)
    if bias is not None:
        data = relax.op.add(data, context.conform(bias, shape_of(data)[-1:], "the bias"))
    form = node.attributes.get_string(
        "approximate", "tanh" if node.op_type == "FastGelu" else "none"
    )
    if form not in ("none", "tanh"):
        raise GqaError(f"approximate={form!r} is neither 'none' nor 'tanh'")
    return (relax.op.nn.gelu_tanh if form == "tanh" else relax.op.nn.gelu)(data)


@converts("Swish")
@converts("QuickGelu", domain=MICROSOFT, check=takes(1, 1, alpha=ir.AttributeType.FLOAT))
def _swish(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    alpha = node.attributes.get_float("alpha", _DEFAULT_ALPHA[node.op_type])
    return relax.op.multiply(data, relax.op.sigmoid(scaled(context, data, alpha)))


@converts("Clip")
def _clip(context: Context, node: ir.Node) -> Value:
    """Selects, so that a NaN stays one."""
    result = context.tensor(node, 0)
    defaults = clip_limits(node, dtype_of(result))
    for index, is_beyond in [(1, relax.op.less), (2, relax.op.greater)]:
        limit: Expr = context.tensor(node, index)
        if limit is None:
            if "int" in dtype_of(result):
                continue
            limit = context.materialized(defaults[index - 1])
        context.require_equal(product(shape_of(limit)), 1, "a limit has {} elements, not {}")
        limit = context.view(limit, [])
        result = context.emit(relax.op.where(is_beyond(result, limit), limit, result))
    return result
