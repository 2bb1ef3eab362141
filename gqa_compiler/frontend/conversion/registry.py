"""Converters by (domain, operator), and what each one accepts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import interface_faults
from gqa_compiler.support.errors import REFUSAL

MIN_OPSET = 7  # as in ONNX Runtime; earlier ones broadcast by other rules

Convert = Callable[[Context, ir.Node], "Value | Sequence[Value | None]"]
Check = Callable[[ir.Node], list[str]]


@dataclass(frozen=True)
class Converter:
    convert: Convert
    check: Check | None  # None: ONNX's own schema says what the node may have


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(
    *op_types: str, domain: str = "", check: Check | None = None
) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERTERS.update({(domain, op): Converter(convert, check) for op in op_types})
        return convert

    return register


def takes(
    inputs: int, required: int, outputs: Sequence[int] = (0,), **attributes: ir.AttributeType
) -> Check:
    """The check of an operator with no other rule. The first `required` inputs must be given."""
    return lambda node: interface_faults(node, attributes, inputs, range(required), outputs)


def schema_opset(op_type: str, opset: int) -> int:
    """ONNX Runtime had LayerNormalization before the standard did, and older exports use that."""
    return max(opset, 17) if op_type == "LayerNormalization" else opset


def node_faults(node: ir.Node, opset: int) -> list[str]:
    """What is wrong with a node, as far as that shows without its inputs' types."""
    converter = CONVERTERS.get((node.domain, node.op_type))
    if converter is None:
        return [node.meta.get(REFUSAL, "the operator is not supported")]
    if converter.check is not None:
        return converter.check(node)
    if opset < MIN_OPSET:
        return [f"opset {opset} is older than {MIN_OPSET}, the first that is supported"]
    try:
        schema = onnx.defs.get_schema(node.op_type, schema_opset(node.op_type, opset))
    except onnx.defs.SchemaError:
        return [f"opset {opset} does not have this operator"]
    declared: dict[str, Any] = dict(schema.attributes)  # ONNX's stubs leave out the enum's value
    attributes = {name: ir.AttributeType(a.type.value) for name, a in declared.items()}
    absent = [
        name for name, a in schema.attributes.items() if a.required and name not in node.attributes
    ]
    return [f"attribute {name!r} is missing" for name in absent] + interface_faults(
        node,
        attributes,
        min(schema.max_input, len(node.inputs)),
        range(schema.min_input),
        range(schema.max_output),
    )


@functools.cache
def _input_types(op_type: str, opset: int) -> list[tuple[str, set[str]]]:
    """Each input's type parameter, and the types that it has in this opset or in the newest."""
    own, newest = onnx.defs.get_schema(op_type, opset).inputs, onnx.defs.get_schema(op_type).inputs
    return [(a.type_str, set(a.types) | set(b.types)) for a, b in zip(own, newest, strict=False)]


def type_faults(node: ir.Node, opset: int, dtypes: dict[int, str]) -> list[str]:
    """Holds the types of a node's inputs, by index, against ONNX's schema."""
    # ONNX Runtime's older LayerNormalization lets the weights have another type.
    if CONVERTERS[node.domain, node.op_type].check or opset < schema_opset(node.op_type, opset):
        return []
    formals, faults = _input_types(node.op_type, opset), []
    bound: dict[str, int] = {}
    for index, dtype in dtypes.items():
        parameter, allowed = formals[min(index, len(formals) - 1)]
        first = bound.setdefault(parameter, index)
        if f"tensor({ir.DataType.from_numpy(np.dtype(dtype)).name.lower()})" not in allowed:
            faults.append(f"input {index} is {dtype}, which the operator does not take")
        elif dtype != dtypes[first]:
            faults.append(f"input {index} is {dtype}, but input {first} is {dtypes[first]}")
    return faults
