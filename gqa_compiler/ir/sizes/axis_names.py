"""Which declared axes have one size, given what GroupQueryAttention says of its operands."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.attention.spec import INPUTS, AttentionSpec
from gqa_compiler.ir.onnx_nodes import GQA, operator

ALL_INPUTS = AttentionSpec(
    heads=1, kv_heads=1, head_size=2, rotary_size=2, positions="given", bias=True, sink="per_head",
    quantization="int8", q_norm_epsilon=0.0, k_norm_epsilon=0.0, query_lengths=True,
)  # fmt: skip
_KEEPS_THE_SHAPE = ("Cast", "Identity")
_PLACEHOLDERS = (None, "", "?", "-1", "None")  # exporters' ways to write an unnamed dimension
_TOKEN_AXES = ("batch", "sequence", "key_rows")
_AXIS_NAMES = "gqac.axis_names"


def axis_names(value: ir.Value) -> list[tuple[str, str] | None]:
    """Each declared axis's name and scope. Axes that share both have one size.

    ONNX Runtime never compares names, so files reuse one for a query's and a cache's rows. The
    answer is kept with the value, so that the importer checks what the rewrites have relied on.
    """
    if _AXIS_NAMES not in value.meta:
        dims, operand = list(value.shape or []), operand_of(value)
        roles = [] if operand is None else axis_roles(operand)
        scopes = ["" if role in _TOKEN_AXES else role for role in roles]
        value.meta[_AXIS_NAMES] = [
            None if isinstance(dim, int) or dim.value in _PLACEHOLDERS else (dim.value, scope)
            for dim, scope in zip(
                dims, scopes if len(roles) == len(dims) else [""] * len(dims), strict=True
            )
        ]
    return list(value.meta[_AXIS_NAMES])


def operand_of(value: ir.Value) -> str | None:
    """The operator's name for the input that this value feeds."""
    for user, index in value.uses():
        if operator(user) == GQA:
            return INPUTS[index] if index < len(INPUTS) else None
        if user.op_type in _KEEPS_THE_SHAPE and (name := operand_of(user.outputs[0])):
            return name
    return None


def axis_roles(operand: str) -> list[str]:
    """A name for each axis. Axes with one name must have one size."""
    shape = ALL_INPUTS.input_shapes[operand]
    return [role if isinstance(role, str) else f"{operand}[{i}]" for i, role in enumerate(shape)]
