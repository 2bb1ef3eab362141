"""Reads a node's inputs, outputs and attributes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir

from gqa_compiler.ir.onnx_nodes import is_used

MICROSOFT = "com.microsoft"


def node_name(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs if value.name), "")


def wired(values: Sequence[ir.Value | None], index: int) -> ir.Value | None:
    """The input or output at this index, unless it is left out."""
    value = values[index] if index < len(values) else None
    return value if value is not None and value.name != "" else None


def interface_faults(
    node: ir.Node,
    attributes: dict[str, ir.AttributeType],
    inputs: int,
    required: Collection[int],
    outputs: Collection[int],
) -> list[str]:
    """Names every attribute, input and output that a converter would otherwise ignore."""
    faults = []
    for name, attribute in node.attributes.items():
        if name not in attributes:
            faults.append(f"unknown attribute {name!r}")
        elif attribute.type != attributes[name]:
            faults.append(f"attribute {name!r} is {attribute.type}, not {attributes[name]}")
    faults += [f"input {i} is missing" for i in required if wired(node.inputs, i) is None]
    for i in range(inputs, len(node.inputs)):
        if (value := wired(node.inputs, i)) is not None:
            faults.append(f"unknown input {i} ({value.name!r})")
    for i, output in enumerate(node.outputs):
        if i not in outputs and is_used(output):
            faults.append(f"output {i} ({output.name!r}) is not supported")
    return faults


def attribute_types(defaults: dict[str, Any]) -> dict[str, ir.AttributeType]:
    kinds = {int: ir.AttributeType.INT, float: ir.AttributeType.FLOAT, str: ir.AttributeType.STRING}
    return {name: kinds[type(default)] for name, default in defaults.items()}


def attribute_values(node: ir.Node, defaults: dict[str, Any]) -> dict[str, Any]:
    return defaults | {name: attribute.value for name, attribute in node.attributes.items()}


def choice_faults(given: dict[str, Any], choices: dict[str, Any]) -> list[str]:
    return [f"{n}={given[n]!r} is not one of {x}" for n, x in choices.items() if given[n] not in x]
