"""Writes one GroupQueryAttention node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from gqa_compiler.attention.spec import INPUTS
from gqa_compiler.frontend.rewrites.analysis.views import original
from gqa_compiler.frontend.rewrites.attention.site import Site
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import GQA
from gqa_compiler.ir.sizes.rules import static


@dataclass
class GqaOperands:
    """The operands of the node. Query, keys and values are [batch, heads, rows, size]."""

    form: str  # for the report
    query: ir.Value
    total: ir.Value
    new: Sequence[ir.Value] = ()  # key and value; none for a borrowed cache
    past: Sequence[ir.Value] = ()
    replaces: Sequence[ir.Value] = ()  # the values that equal its present outputs
    tokens: ir.Value | None = None  # [batch], after the call; the default is `total`
    query_rows: ir.Value | None = None  # [batch]
    bias: ir.Value | None = None
    causal: bool = True
    window: int = 0
    padding: ir.Value | None = None  # the mask input that spans a growing cache
    finish: Callable[[ir.Value], ir.Value] | None = None  # turns its output into the site's
    remarks: list[str] = field(default_factory=list)

    def operands(self) -> list[ir.Value | None]:
        lengths = [self.total, self.tokens, self.query_rows]
        return [self.query, *self.new, *self.past, *lengths, self.bias]


def write_gqa(rewriter: Rewriter, node: ir.Node, site: Site, gqa: GqaOperands) -> ir.Node:
    tensors, build = rewriter.tensors, rewriter.build
    batch, heads, _, size = tensors.shape(gqa.query, 4)
    kv_heads = tensors.shape([*gqa.new, *gqa.past][0], 4)[1]

    def merged(value: ir.Value) -> ir.Value:
        return original(tensors, build.merge_heads(value))

    def int32(value: ir.Value) -> ir.Value:
        return build.cast(value, ir.DataType.INT32)

    nothing = build.full([batch, 0, kv_heads * size], 0, tensors.dtype(gqa.query))
    key, value = [merged(part) for part in gqa.new] or [nothing, nothing]
    tokens = build.expand(gqa.tokens or gqa.total, [batch])
    inputs: dict[str, ir.Value | None] = {
        "query": merged(gqa.query),
        "key": key,
        "value": value,
        **dict(zip(("past_key", "past_value"), gqa.past, strict=False)),
        "seqlens_k": int32(build.op("Sub", tokens, 1)),
        "total_sequence_length": int32(gqa.total),
        "attention_bias": gqa.bias,
        "query_seqlens": gqa.query_rows and int32(gqa.query_rows),
    }
    attributes: dict[str, float] = {"num_heads": static(heads), "kv_num_heads": static(kv_heads)}
    optional = {"scale": site.scale, "softcap": site.softcap, "local_window_size": gqa.window}
    attributes |= {name: number for name, number in optional.items() if number}
    if not gqa.causal:
        attributes["causal"] = 0
    # Without present outputs, ONNX Runtime computes wrong numbers from new keys and a past.
    outputs = 3 if gqa.new else 1
    written = build.node(GQA, [inputs.get(name) for name in INPUTS], outputs, attributes)
    written.name = f"{node.name}/fused" if node.name else written.name
    rewriter.model.opset_imports.setdefault("com.microsoft", 1)
    return written
