"""A Llama with random weights, laid out as the onnxruntime-genai builder exports one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"
EPSILON = 1e-6
ROTARY_BASE = 10_000.0


def tiny_llama(
    *,
    layers: int = 2,
    heads: int = 4,
    kv_heads: int = 2,
    head_size: int = 32,
    hidden: int = 128,
    mlp: int = 192,
    vocab: int = 320,
    context: int = 256,
    dtype: str = "float32",
    tied: bool = False,
    seed: int = 0,
) -> onnx.ModelProto:
    """Builds the model. With `tied`, the embedding table also serves as the output projection."""
    graph = _Graph(dtype, seed)
    element = helper.np_dtype_to_tensor_dtype(graph.dtype)
    tensor = helper.make_tensor_value_info
    inputs = [
        tensor("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        tensor("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
    ]
    outputs = [tensor("logits", element, ["batch_size", "sequence_length", vocab])]
    for kind in ("key", "value"):
        for layer in range(layers):
            for side, prefix, rows in [
                (inputs, "past_key_values", "past_sequence_length"),
                (outputs, "present", "total_sequence_length"),
            ]:
                shape: list[int | str] = ["batch_size", kv_heads, rows, "kv_cache_dim"]
                side.append(tensor(f"{prefix}.{layer}.{kind}", element, shape))

    lengths_and_tables = [*_lengths(graph), *_rotary_tables(graph, context, head_size)]
    embedding = graph.random("embedding.weight", (vocab, hidden), hidden**-0.5)
    residual = graph.node("Gather", "embedding", [embedding, "input_ids"])
    x = graph.node(
        "SimplifiedLayerNormalization",
        "input_norm",
        [residual, graph.gain("input_norm.weight", hidden)],
        epsilon=EPSILON,
        axis=-1,
        stash_type=1,
    )
    for layer in range(layers):
        name = f"layers.{layer}"
        qkv = graph.linear(f"{name}.qkv", x, hidden, (heads + 2 * kv_heads) * head_size)
        pasts = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        x = graph.node(
            "GroupQueryAttention",
            f"{name}.attention",
            [qkv, "", "", *pasts, *lengths_and_tables],
            [f"{name}.attention/output", f"present.{layer}.key", f"present.{layer}.value"],
            domain=MICROSOFT,
            num_heads=heads,
            kv_num_heads=kv_heads,
            scale=head_size**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
        )
        x = graph.linear(f"{name}.out", x, heads * head_size, hidden)
        x, residual = _add_and_normalize(graph, f"{name}.attention_norm", residual, x, hidden)
        x = _feed_forward(graph, name, x, hidden, mlp)
        x, residual = _add_and_normalize(graph, f"{name}.mlp_norm", residual, x, hidden)
    del graph.nodes[-1].output[1:]  # nothing reads the last residual

    if tied:
        head = graph.node("Transpose", "lm_head.transpose", [embedding], perm=[1, 0])
    else:
        head = graph.random("lm_head.weight", (hidden, vocab), hidden**-0.5)
    graph.node("MatMul", "lm_head", [x, head], ["logits"])
    return helper.make_model(
        helper.make_graph(graph.nodes, "tiny_llama", inputs, outputs, graph.weights),
        opset_imports=[helper.make_opsetid("", 22), helper.make_opsetid(MICROSOFT, 1)],
        ir_version=10,
    )


class _Graph:
    """Collects nodes and weights. Each method returns the name of the value that it added."""

    def __init__(self, dtype: DTypeLike, seed: int) -> None:
        self.dtype = np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._rng = np.random.default_rng(seed)

    def node(
        self,
        operator: str,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str] = (),
        **attributes: Any,
    ) -> str:
        outputs = outputs or [f"{name}/output"]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs[0]

    def constant(self, name: str, value: ArrayLike) -> str:
        tensor = numpy_helper.from_array(np.array(value, np.int64))
        return self.node("Constant", name, [], value=tensor)

    def weight(self, name: str, values: ArrayLike) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, self.dtype), name))
        return name

    def random(self, name: str, shape: tuple[int, ...], deviation: float) -> str:
        return self.weight(name, deviation * self._rng.standard_normal(shape, np.float32))

    def gain(self, name: str, size: int) -> str:
        return self.weight(name, self._rng.uniform(0.8, 1.2, size))

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        weight = self.random(f"{name}.weight", (rows, columns), rows**-0.5)
        return self.node("MatMul", name, [x, weight])


def _lengths(graph: _Graph) -> tuple[str, str]:
    """The operator's seqlens_k and total_sequence_length, from the mask."""
    ones, one = graph.constant("mask.ones", [1]), graph.constant("mask.one", 1)
    tokens = graph.node("ReduceSum", "mask.sum", ["attention_mask", ones], keepdims=0)
    last = graph.node("Sub", "mask.last", [tokens, ones])
    shape = graph.node("Shape", "mask.shape", ["attention_mask"])
    width = graph.node("Gather", "mask.width", [shape, one], axis=0)
    return (
        graph.node("Cast", "mask.seqlens_k", [last], to=TensorProto.INT32),
        graph.node("Cast", "mask.total", [width], to=TensorProto.INT32),
    )


def _rotary_tables(graph: _Graph, context: int, head_size: int) -> tuple[str, str]:
    frequencies = ROTARY_BASE ** (-np.arange(0, head_size, 2) / head_size)
    angles = np.outer(np.arange(context), frequencies)
    return graph.weight("cos_cache", np.cos(angles)), graph.weight("sin_cache", np.sin(angles))


def _add_and_normalize(
    graph: _Graph, name: str, residual: str, x: str, hidden: int
) -> tuple[str, str]:
    """The normalised sum, and the sum itself."""
    normalized, total = f"{name}/output", f"{name}/sum"
    graph.node(
        "SkipSimplifiedLayerNormalization",
        name,
        [residual, x, graph.gain(f"{name}.weight", hidden)],
        [normalized, "", "", total],
        domain=MICROSOFT,
        epsilon=EPSILON,
    )
    return normalized, total


def _feed_forward(graph: _Graph, name: str, x: str, hidden: int, mlp: int) -> str:
    gate = graph.linear(f"{name}.gate", x, hidden, mlp)
    up = graph.linear(f"{name}.up", x, hidden, mlp)
    silu = graph.node("Mul", f"{name}.silu", [gate, graph.node("Sigmoid", f"{name}.sig", [gate])])
    return graph.linear(f"{name}.down", graph.node("Mul", f"{name}.gated", [silu, up]), mlp, hidden)
