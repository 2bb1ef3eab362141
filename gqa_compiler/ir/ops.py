"""The high-level calls that stand in a Relax graph until a target lowers them to kernels.

A call is `call_dps_packed("gqa.<class>", (<fields as JSON>, *arguments))`. A kernel takes the
arguments in the same order, tensors as pointers and sizes as int64, and then its outputs.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args, get_type_hints

from tvm import ir, relax
from tvm.ir import Expr

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir.block_layout import BlockFormat
from gqa_compiler.ir.workloads import MatMul

# An elementwise formula: ("product", i), ("operand", i), ("constant", value), or the name of a
# function followed by the formulas of its arguments.
Formula = tuple[Any, ...]


@dataclass(frozen=True)
class Weight:
    """A constant from the weights file. No arguments."""

    key: int  # in the model's WeightTable
    transposed: bool = False
    panel: int = 0  # if set, each (depth, width) matrix is stored as (width / panel, depth, panel)


@dataclass(frozen=True)
class View:
    """The same elements under another shape. Arguments: the tensor."""


@dataclass(frozen=True)
class QuantizedWeight:
    """A block-quantized matrix, stored as block_layout.py describes. No arguments."""

    form: BlockFormat
    keys: tuple[int, ...]  # of its codes, scales and any zero points
    panel: int = 0


@dataclass(frozen=True)
class Choice:
    """One of two weights. Arguments: a size that is not 0 to pick the first, and the weights."""


@dataclass(frozen=True)
class Product:
    """formula(x @ weights[0], x @ weights[1], ...). Arguments: x, weights, operands, rows."""

    depth: int
    width: int
    dtype: str
    output_dtype: str
    products: int = 1
    formula: Formula = ("product", 0)
    operands: tuple[tuple[str, bool], ...] = ()  # dtype, and whether each row has its own
    panel: int = 0
    wide_input: bool = False  # x is float32, whatever `dtype` is
    row_factors: bool = False  # the last operand has just one value for each row

    @property
    def input_dtype(self) -> str:
        return "float32" if self.wide_input else self.dtype

    @property
    def panels(self) -> int:
        return -(-self.width // self.panel)

    @property
    def weight_dtype(self) -> str:
        return self.dtype

    @property
    def weight_size(self) -> int:
        """The elements of one packed matrix."""
        return self.panels * self.panel * self.depth


@dataclass(frozen=True)
class Linear(Product):
    """The weights have the type `dtype`."""

    @property
    def matmul(self) -> MatMul:
        """What its knobs are tuned for."""
        return MatMul(self.depth, self.width, self.dtype)


@dataclass(frozen=True, kw_only=True)
class QuantizedLinear(Product):
    form: BlockFormat
    int8_input: bool  # the model allows rounding each block of x to int8
    whole_input: bool = False  # x holds only values of int8, so integer products are exact

    @property
    def weight_dtype(self) -> str:
        return "uint8"

    @property
    def weight_size(self) -> int:
        return self.panels * self.form.panel_bytes(self.depth, self.panel)


@dataclass(frozen=True)
class Experts:
    """Each row goes through the few two-layer networks that its router logits favour.

    Arguments: x, the logits, then the weights and biases of `up` and of `down`, each stacked by
    expert, and rows.
    """

    count: int
    chosen: int
    normalize: bool  # the chosen experts' shares add up to 1
    up: Linear | QuantizedLinear
    down: Linear | QuantizedLinear
    given_shares: bool = False  # each row of logits goes on with its shares, and has no softmax

    @property
    def router_width(self) -> int:
        return self.count * (1 + self.given_shares)


@dataclass(frozen=True)
class QuantizedLookup:
    """Columns of a QuantizedWeight. Arguments: the weight, indices, their count."""

    rows: int
    width: int
    index_dtype: str
    form: BlockFormat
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


Stored = Weight | QuantizedWeight
# These only name memory, so they need no kernel.
Alias = Stored | View | Choice
Op = (
    Alias | AttentionSpec | Linear | QuantizedLinear | Experts | RmsNorm | Lookup | QuantizedLookup
    | CheckIndices | CheckPadding
)  # fmt: skip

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
    return _restored(_KINDS[name], json.loads(fields))


def _restored(kind: Any, value: Any) -> Any:
    if isinstance(value, dict):
        # Of a union, the class that has these fields.
        kind = next(k for k in get_args(kind) or [kind] if get_type_hints(k).keys() == value.keys())
        hints = get_type_hints(kind)
        return kind(**{name: _restored(hints[name], field) for name, field in value.items()})
    return tuple(_restored(None, item) for item in value) if isinstance(value, list) else value
