"""The high-level calls that stand in a Relax graph until a target lowers them to kernels.

A call is `call_dps_packed("gqa.<class>", (<fields as JSON>, *arguments))`. A kernel takes the
arguments in the same order, tensors as pointers and sizes as int64, and then its outputs.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from tvm import ir, relax
from tvm.ir import Expr

from gqa_compiler.attention.spec import AttentionSpec

# An elementwise formula: ("product", i), ("operand", i), ("constant", value), or the name of a
# function followed by the formulas of its arguments.
Formula = tuple[Any, ...]


@dataclass(frozen=True)
class Weight:
    """A constant from the weights file. No arguments."""

    key: int  # in the model's WeightTable
    transposed: bool = False
    panel: int = 0  # if set, a (depth, width) matrix is stored as (width / panel, depth, panel)


@dataclass(frozen=True)
class View:
    """The same elements under another shape. Arguments: the tensor."""


@dataclass(frozen=True)
class Linear:
    """formula(x @ weights[0], x @ weights[1], ...). Arguments: x, weights, operands, rows."""

    depth: int
    width: int
    dtype: str
    output_dtype: str
    products: int = 1
    formula: Formula = ("product", 0)
    operands: tuple[tuple[str, bool], ...] = ()  # dtype, and whether each row has its own
    panel: int = 0


@dataclass(frozen=True)
class RmsNorm:
    """Arguments: x, [skip], [bias], weight, rows. Outputs: the norm, [x + skip + bias]."""

    width: int
    epsilon: float
    dtype: str
    weight_dtype: str
    output_dtype: str
    skip: bool = False
    bias: bool = False
    keeps_sum: bool = False


@dataclass(frozen=True)
class Lookup:
    """Rows of an embedding table. Arguments: table, indices, their count."""

    rows: int
    width: int
    dtype: str
    index_dtype: str
    panel: int = 0  # if set, the table is a Linear's weight: transposed, in panels


@dataclass(frozen=True)
class CheckIndices:
    """Refuses indices outside an axis, and wraps negative ones. Arguments: indices, count, size."""

    dtype: str


@dataclass(frozen=True)
class CheckPadding:
    """Passes seqlens_k on unless the mask that it counts is padded anywhere but on the right.

    Arguments: mask, seqlens_k, batch, the mask's columns, new tokens.
    """

    mask_dtype: str


Op = AttentionSpec | Weight | View | Linear | RmsNorm | Lookup | CheckIndices | CheckPadding

_PREFIX = "gqa."
_KINDS = {_PREFIX + kind.__name__: kind for kind in get_args(Op)}


def call(op: Op, arguments: Sequence[Expr], result: ir.Type | list[ir.Type]) -> Expr:
    fields = ir.StringImm(json.dumps(asdict(op)))
    return relax.call_dps_packed(_PREFIX + type(op).__name__, (fields, *arguments), result)


def callee(value: Expr | None) -> str | None:
    """The name that a call_dps_packed calls."""
    if operator_name(value) != "relax.call_dps_packed":
        return None
    assert value is not None
    return str(value.args[0].global_symbol)


def operator_name(value: Expr | None) -> str | None:
    return (
        str(value.op.name) if isinstance(value, ir.Call) and isinstance(value.op, ir.Op) else None
    )


def op_of(value: Expr | None) -> Op | None:
    name = callee(value)
    if value is None or name not in _KINDS:
        return None
    return _parse(name, str(value.args[1].fields[0].value))


def arguments_of(value: Expr) -> list[Expr]:
    return list(value.args[1].fields)[1:]


@functools.cache
def _parse(name: str, fields: str) -> Op:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return _KINDS[name](**{key: frozen(value) for key, value in json.loads(fields).items()})
