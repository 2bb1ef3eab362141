"""Moves what exporters put around linear attention and its convolution into those nodes."""

from __future__ import annotations

import math
from functools import partial

import onnx_ir as ir

from gqa_compiler.attention.linear_spec import L2_NORM, PACKED_WIDTHS
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter, set_inputs
from gqa_compiler.frontend.rewrites.products.pack_inputs import packed_source
from gqa_compiler.ir.onnx_nodes import (
    CONVOLUTIONS,
    DELTA_NET,
    LINEAR_ATTENTIONS,
    made_by,
    operand,
    operator,
    optional,
    refuse_other_attributes,
    used_once,
)
from gqa_compiler.ir.sizes.polynomial import Poly, product
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

_CONTRIB = "com.microsoft"
_LAYOUTS = ("channels_last", "state_channels_last")


def fold_recurrent(rewriter: Rewriter) -> None:
    for operators, fold in [
        (CONVOLUTIONS, _fold_transposes),
        (LINEAR_ATTENTIONS, _fold_attention),
        ([DELTA_NET], _pack_net),
    ]:
        rewriter.each(operators, partial(fold, rewriter), "left as it is")


def _swaps_last_axes(node: ir.Node) -> bool:
    return operator(node) == "Transpose" and list(node.attributes.get_ints("perm", [])) == [0, 2, 1]


def _fold_transposes(rewriter: Rewriter, node: ir.Node) -> str | None:
    """The kernel takes a row for each token."""
    before, output = operand(node, 0).producer(), node.outputs[0]
    after = output.consumers()[0] if used_once(output) else None
    if not (before and after and _swaps_last_axes(before) and _swaps_last_axes(after)):
        return None
    if any(node.attributes.get_int(name, 0) > 0 for name in _LAYOUTS):
        return None
    inputs = [operand(before, 0), *node.inputs[1:]]
    attributes = {**node.attributes, **dict(zip(_LAYOUTS, (1, 0), strict=True))}
    folded = rewriter.build.node(CONVOLUTIONS[-1], inputs, len(node.outputs), attributes)
    folded.name = node.name
    for old, new in zip([after.outputs[0], *node.outputs[1:]], folded.outputs, strict=True):
        rewriter.replace(old, new)
    return "transposes folded in"


def _unscaled(tensors: Tensors, value: ir.Value) -> tuple[ir.Value, float]:
    if node := made_by(value, "Mul"):
        for k in range(2):
            factor = tensors.array(operand(node, k))
            if factor is not None and factor.size == 1 and factor.ndim <= 3:
                return operand(node, 1 - k), float(factor.item())
    return value, 1.0


def _unnormalized(rewriter: Rewriter, value: ir.Value, size: int) -> ir.Value | None:
    """Of a [batch, rows, heads * size] value whose heads were each scaled to length 1."""
    tensors, merge = rewriter.tensors, made_by(value, "Reshape")
    norm = merge and made_by(operand(merge, 0), "LpNormalization")
    split = norm and made_by(operand(norm, 0), "Reshape")
    if not norm or not split:
        return None
    heads, source = tensors.shape(operand(norm, 0)), operand(split, 0)
    is_alike = (
        norm.attributes.get_int("p", 2) == 2
        and norm.attributes.get_int("axis", -1) in (-1, len(heads) - 1)
        and heads[-1:] == (Poly.of(size),)
        and rewriter.facts.equal(tensors.shape(source), tensors.shape(value))
    )
    return source if is_alike else None


def _fold_attention(rewriter: Rewriter, node: ir.Node) -> str | None:
    tensors, parts = rewriter.tensors, [operand(node, k) for k in range(3)]
    known = "chunk_size", "kv_num_heads", "q_num_heads", "scale", "state_window", "update_rule"
    refuse_other_attributes(node, *known)
    widths = [static(tensors.shape(part, 3)[2], "a hidden size") for part in parts]
    size = max(widths[0] // max(node.attributes.get_int("q_num_heads", 0), 1), 1)
    unscaled, factor = _unscaled(tensors, parts[0])
    query, key = (_unnormalized(rewriter, value, size) for value in (unscaled, parts[1]))
    scale = factor * (node.attributes.get_float("scale", 0.0) or size**-0.5)
    attributes, folded = [], []
    if query and key and scale and math.isfinite(scale):
        parts[:2] = query, key
        attributes += [ir.AttrInt64(L2_NORM, 1), ir.AttrFloat32("scale", scale)]
        folded.append("Q/K norm folded in")
    inputs: list[ir.Value | None] = [*parts]
    if packed := packed_source(rewriter, parts, widths):
        inputs = [packed, None, None]
        attributes.append(ir.AttrInt64s(PACKED_WIDTHS, widths))
        folded.append("reads Q, K and V as one tensor")
    if folded:
        node.domain = _CONTRIB
        set_inputs(node, dict(enumerate(inputs)))
        node.attributes.update({attribute.name: attribute for attribute in attributes})
    return "; ".join(folded)


def _pack_net(rewriter: Rewriter, node: ir.Node) -> str | None:
    """The packed form takes its head counts from the state, which must then agree with them."""
    tensors, state = rewriter.tensors, optional(node, 6)
    splits = [made_by(optional(node, k), "Reshape") for k in range(3)]
    if state is None or not all(splits):
        return None
    parts = [operand(split, 0) for split in splits if split]
    query, key, value = shapes = [tensors.shape(operand(node, k), 4) for k in range(3)]
    if query != key or tensors.shape(state, 4)[1:] != (*value[2:], key[3]):
        raise Unproven("its state does not show the sizes of its heads")
    for part, shape in zip(parts, shapes, strict=True):
        if not rewriter.facts.equal(tensors.shape(part, 3)[:2], shape[:2]):
            return None
    if packed := packed_source(rewriter, parts, [static(product(s[2:])) for s in shapes]):
        set_inputs(node, {0: packed, 1: None, 2: None})
        return "reads Q, K and V as one tensor"
    return None
