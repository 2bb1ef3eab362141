"""Which operators work on each token alone, and where a token's elements lie in their outputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import onnx_ir as ir

from gqa_compiler.frontend.decoder.one_sequence import NEW
from gqa_compiler.frontend.rewrites.analysis.terms import FUNCTIONS
from gqa_compiler.ir.onnx_nodes import operand, operator
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, product
from gqa_compiler.ir.sizes.rules import (
    Stride,
    listed_axes,
    pad_widths,
    slice_strides,
    split_strides,
    static,
)
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven


class TokenAxis(NamedTuple):
    """The one axis whose size varies. Its index i belongs to token i // run % new."""

    axis: int
    per_token: int  # its size is this many times the number of tokens
    run: int


# For each input that may hold tokens, the axes along which the node moves or combines elements.
Mixed = Mapping[int, Collection[int]]
_Rule = Callable[[Tensors, ir.Node], Mixed]

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
# Inputs that matter only through sizes or types, which are checked in their place.
SHAPE_INPUTS = {
    "CastLike": [1], "ConstantOfShape": [0], "Expand": [1], "Reshape": [1], "Slice": [1, 2],
}  # fmt: skip


def _contrib(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def _along_axis(default: int, inputs: int | None = 1) -> _Rule:
    def rule(_: Tensors, node: ir.Node) -> Mixed:
        axes = [node.attributes.get_int("axis", default)]
        return dict.fromkeys(range(inputs or len(node.inputs)), axes)

    return rule


def _from_axis_on(tensors: Tensors, node: ir.Node) -> Mixed:
    is_old = node.op_type.endswith("Softmax") and tensors.opset < 13
    rank = len(tensors.shape(operand(node, 0)))
    return {0: range(node.attributes.get_int("axis", 1 if is_old else -1) % rank, rank)}


def _listed(tensors: Tensors, node: ir.Node) -> Mixed:
    return {0: listed_axes(tensors, node, 1) or range(len(tensors.shape(operand(node, 0))))}


def _matmul(tensors: Tensors, node: ir.Node) -> Mixed:
    return {0: [-1], 1: [-min(2, len(tensors.shape(operand(node, 1))))]}


def _strided(tensors: Tensors, node: ir.Node) -> Mixed:
    parts = (
        [slice_strides(tensors, node)] if node.op_type == "Slice" else split_strides(tensors, node)
    )
    if any(stride.start.symbols for strides in parts for stride in strides):
        return {}
    whole = [Stride(ZERO, size) for size in tensors.shape(operand(node, 0))]
    return {0: [k for strides in parts for k, stride in enumerate(strides) if stride != whole[k]]}


def _tile(tensors: Tensors, node: ir.Node) -> Mixed:
    repeats = tensors.sizes(operand(node, 1))
    return {0: [axis for axis, count in enumerate(repeats) if count != ONE]}


def _pad(tensors: Tensors, node: ir.Node) -> Mixed:
    return {0: [k for k, widths in enumerate(pad_widths(tensors, node)) if {*widths} != {ZERO}]}


_ELEMENTWISE = (
    *FUNCTIONS, "Abs", "Ceil", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish",
    "Identity", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mean", "Mish", "Mod", "PRelu", "Relu",
    "Round", "Selu", "Sigmoid", "Sign", "Softplus", "Softsign", "Sum", "Swish", "Tanh",
    *_contrib("BiasGelu", "FastGelu", "Gelu", "QuickGelu"),
)  # fmt: skip
_KEEP_AXES = (
    "CastLike", "Clip", "DequantizeLinear", "Dropout", "Expand", "OneHot", "QuantizeLinear",
    "Transpose",
)  # fmt: skip
_NORMS = (
    "LayerNormalization", "LogSoftmax", "RMSNormalization", "SimplifiedLayerNormalization",
    "Softmax",
)  # fmt: skip
_REDUCTIONS = (
    "CumSum", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare",
)  # fmt: skip
_SKIP_NORMS = _contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_EXPERTS = _contrib("MoE", "QMoE")
_PAIRED = ("GatherElements", "ScatterElements")  # their inputs are read at the output's index
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_ELEMENTWISE, lambda _, node: dict.fromkeys(range(len(node.inputs)), ())),
    **dict.fromkeys((*_KEEP_AXES, *RESHAPES), lambda *_: {0: ()}),
    **dict.fromkeys(_NORMS, _from_axis_on),
    **dict.fromkeys((*_SKIP_NORMS, *_EXPERTS), lambda *_: {0: [-1], 1: [-1]}),
    **dict.fromkeys(
        ("MatMulInteger", *_contrib("MatMulBnb4", "MatMulNBits")), lambda *_: {0: [-1]}
    ),
    **dict.fromkeys(_REDUCTIONS, _listed),
    **dict.fromkeys(("ArgMax", "ArgMin"), _along_axis(0)),
    **dict.fromkeys(_PAIRED, _along_axis(0, None)),
    **dict.fromkeys(("Slice", "Split"), _strided),
    **dict.fromkeys(_contrib("GatherBlockQuantized"), lambda *_: {1: ()}),
    **dict.fromkeys(
        _contrib("GatedAdd", "GatedRMSNorm", "LinearAttentionGate"),
        lambda *_: dict.fromkeys(range(4), (-1,)),
    ),
    "Concat": _along_axis(0, None),
    "Gather": lambda _, node: {0: [node.attributes.get_int("axis", 0)], 1: ()},
    "Gemm": lambda _, node: {0: [0 if node.attributes.get_int("transA") else 1], 2: ()},
    "LpNormalization": _along_axis(-1),
    "MatMul": _matmul,
    "Pad": _pad,
    "Tile": _tile,
    "TopK": _along_axis(-1),
}


def token_axis(shape: Dims, run: int | None = None) -> TokenAxis:
    """By default, all that a token has on the axis lies together."""
    varying = [axis for axis, size in enumerate(shape) if size.symbols]
    if len(varying) == 1:
        per_token, rest = shape[varying[0]].long_division(NEW)
        if rest == ZERO and (count := per_token.constant):
            return TokenAxis(varying[0], count, run or count)
    raise Unproven("does not keep one axis of tokens")


def output_axis(
    tensors: Tensors, node: ir.Node, output: ir.Value, inputs: Mapping[int, TokenAxis]
) -> TokenAxis:
    """`inputs` has those that hold tokens. The others are constants or SHAPE_INPUTS."""
    name, shape = operator(node), tensors.shape(output)
    if not inputs and name in ("ConstantOfShape", "Expand"):
        return token_axis(shape)
    if name not in _RULES:
        raise Unproven("is not known to work on each token alone")
    mixed = _RULES[name](tensors, node)
    for position, given in inputs.items():
        rank = len(tensors.shape(node.inputs[position]))
        if position not in mixed or given.axis in [axis % rank for axis in mixed[position]]:
            raise Unproven("mixes tokens")
    layouts = {given[1:] for given in inputs.values()}
    if len(layouts) != 1 or (name in _PAIRED and len(inputs) < len(node.inputs)):
        raise Unproven("combines tokens that do not line up")
    if name in _EXPERTS and not all(
        is_rows(tensors, operand(node, k), inputs.get(k)) for k in (0, 1)
    ):
        raise Unproven("does not have one row for each token")
    if name in RESHAPES:
        return _reshaped(tensors.shape(operand(node, 0)), inputs[0], shape)
    per_token, run = layouts.pop()
    if (result := token_axis(shape, run)).per_token != per_token:
        raise Unproven("does not keep one axis of tokens")
    return result


def is_rows(tensors: Tensors, value: ir.Value, tokens: TokenAxis | None) -> bool:
    """Whether it is a matrix with a row for each token, but for axes of size 1."""
    return tokens is not None and [n for n in tensors.shape(value)[:-1] if n != ONE] == [NEW]


def _reshaped(before: Dims, tokens: TokenAxis, after: Dims) -> TokenAxis:
    """The distance from one token's elements to the next one's stays the same."""
    distance = tokens.run * static(product(before[tokens.axis + 1 :]))
    axis, per_token, _ = token_axis(after)
    run, rest = divmod(distance, static(product(after[axis + 1 :])) or 1)
    if rest or not run or per_token % run:
        raise Unproven("spreads the tokens over several axes")
    return TokenAxis(axis, per_token, run)
