"""Runs a whole model in NumPy: onnx.reference, taught ONNX Runtime's own operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from gqa_compiler.reference import attention_ops, dense_ops, expert_ops, recurrent_ops
from gqa_compiler.reference.cache_format import Array, Tensors
from gqa_compiler.reference.quantized_nodes import EXPERTS, close_call, rounded_block
from gqa_compiler.support.errors import GqaError

Operator = Callable[..., Array | tuple[Array, ...]]

OPERATORS: dict[str, dict[str, Operator]] = {
    "": {
        "MatMul": dense_ops.matmul,
        "MatMulInteger": dense_ops.matmul_integer,
        "SimplifiedLayerNormalization": dense_ops.simplified_layer_normalization,
    },
    "com.microsoft": {
        "BiasGelu": dense_ops.gelu,
        "CausalConvWithState": recurrent_ops.causal_conv_with_state,
        "FastGelu": dense_ops.fast_gelu,
        "GatedAdd": recurrent_ops.gated_add,
        "GatedDeltaNet": recurrent_ops.gated_delta_net,
        "GatedRMSNorm": recurrent_ops.gated_rms_norm,
        "GatherBlockQuantized": dense_ops.gather_block_quantized,
        "Gelu": dense_ops.gelu,
        "GroupQueryAttention": attention_ops.group_query_attention,
        "LinearAttention": recurrent_ops.linear_attention,
        "LinearAttentionGate": recurrent_ops.linear_attention_gate,
        "MatMulNBits": dense_ops.matmul_n_bits,
        "MoE": expert_ops.mixture_of_experts,
        "PagedAttention": attention_ops.paged_attention,
        "QMoE": expert_ops.quantized_experts,
        "MRotaryEmbedding": attention_ops.multimodal_rotary_embedding,
        "MultiHeadAttention": attention_ops.multi_head_attention,
        "QuickGelu": dense_ops.quick_gelu,
        "RotaryEmbedding": attention_ops.rotary_embedding,
        "SkipLayerNormalization": dense_ops.skip_layer_normalization,
        "SkipSimplifiedLayerNormalization": dense_ops.skip_simplified_layer_normalization,
    },
}


class GraphReference:
    """Slow, but it needs no ONNX Runtime, and runs models that its CPU provider refuses.

    It rounds activations to int8 where the model demands it, also where it allows it, or never.
    With "allowed", a router also decides each close call the other way.
    """

    def __init__(
        self,
        model: ir.Model | onnx.ModelProto,
        rounding: Literal["demanded", "allowed", "never"] = "demanded",
    ) -> None:
        """Changes an ir.Model. QMoE's weights count as prepacked only where the node says so."""
        loaded = model if isinstance(model, ir.Model) else ir.from_proto(model)
        graph = loaded.graph
        graph.sort()
        # Weights are passed as feeds, so that they stay mapped and no protobuf has to hold them.
        self._weights = {
            name: value.const_value.numpy()
            for name, value in graph.initializers.items()
            if value.const_value is not None
        }
        margin = close_call(graph) if rounding == "allowed" else 0.0
        for node in graph:
            if margin and node.op_type in EXPERTS:
                node.attributes.add(ir.AttrFloat32("close_call", margin))
            if rounding == "allowed" and (block := rounded_block(node)):
                node.attributes.add(ir.AttrInt64("rounded_block", block))
        graph.initializers.clear()
        operators = [
            _as_class(domain, name, function)
            for domain, functions in OPERATORS.items()
            for name, function in functions.items()
        ]
        if rounding == "never":
            operators.append(_as_class("", "DynamicQuantizeLinear", dense_ops.not_quantized))
        with _failures():
            self._evaluator = ReferenceEvaluator(ir.to_proto(loaded), new_ops=operators)

    def run(self, feeds: Tensors) -> dict[str, Array]:
        with _failures(), np.errstate(all="ignore"):  # masks overflow to minus infinity
            outputs = self._evaluator.run(None, {**self._weights, **feeds})
        return dict(zip(self._evaluator.output_names, outputs, strict=True))


def _as_class(domain: str, name: str, function: Operator) -> type[OpRun]:
    def run(_: OpRun, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
        given = list(inputs)
        while given[-1] is None:
            given.pop()
        outputs = function(*given, **attributes)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    # Without op_schema, a standard operator of the same name would lend its attributes.
    return type(name, (OpRun,), {"op_domain": domain, "op_schema": None, "_run": run})


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError, LookupError, AssertionError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise GqaError(f"The ONNX reference cannot run the model: {cause:.300}") from error
