"""Every use of a private TVM name. Check this file first when TVM is upgraded."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tvm import relax
from tvm.ir import Expr
from tvm.relax.frontend.onnx import onnx_frontend

_converters = functools.cache(onnx_frontend._get_convert_map)


def convert_standard_operator(
    builder: relax.BlockBuilder,
    op_type: str,
    opset: int,
    inputs: Sequence[Expr | None],
    attributes: dict[str, Any],
    outputs: int,
) -> Expr:
    """TVM's table ignores the domain, so only standard operators may be looked up in it."""
    convert = _converters()[op_type].get_converter(opset)
    attributes = attributes | {"tvm_custom": {"name": op_type, "num_outputs": outputs}}
    return convert(builder, onnx_frontend.onnx_input(inputs), attributes, [{}, {}])
