"""Writes the tables of nodes.h: the nodes that the library runs, and the types that it takes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from gqa_compiler.attention.node_form import Attribute, NodeForm
from gqa_compiler.attention.spec import OUTPUTS, AttentionSpec
from gqa_compiler.targets.native.program_source import c_list, c_string

_KINDS = {int: "integer", float: "real", str: "text"}


def node_source(programs: Mapping[NodeForm, int]) -> str:
    """`programs` gives the number of the program that runs each form. All have one operator."""
    first = next(iter(programs)).spec
    lines = ['#include "nodes.h"', f"const char gqa_operator[] = {c_string(first.op_type)};"]
    for side, names in [("input", first.input_names), ("output", OUTPUTS)]:
        lines.append(f"const char* const gqa_{side}_names[] = {c_list(map(c_string, names))};")
        lines.append(f"const int gqa_{side}_ports = {len(names)};")
    lines += [
        f"const gqa_form gqa_forms[] = {c_list(_form(*entry) for entry in programs.items())};",
        f"const int gqa_form_count = {len(programs)};",
    ]
    return "\n".join(lines) + "\n"


def _onnx_type(dtype: str) -> str:
    return str(np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _form(form: NodeForm, program: int) -> str:
    spec = form.spec
    attributes = c_list([*map(_attribute, form.attributes), "{0}"])
    never_borrows = spec.packed or spec.window_cache or spec.paged
    new_rows = -1 if never_borrows else list(spec.input_types).index("key")
    return c_list(
        [
            f"\n{program}",
            str(new_rows),
            f"(const gqa_attribute[]){attributes}",
            _ports(spec.input_names, form.inputs, spec.input_types, _widths(spec)),
            _ports(OUTPUTS, form.outputs, spec.output_types, {}),
        ]
    )


def _widths(spec: AttentionSpec) -> dict[str, int]:
    shapes = {name: shape for name, shape in spec.input_shapes.items() if len(shape) > 1}
    return {name: width for name, (*_, width) in shapes.items() if isinstance(width, int)}


def _ports(
    names: Sequence[str], wired: Iterable[str], types: Mapping[str, str], widths: Mapping[str, int]
) -> str:
    def port(name: str) -> str:
        read = [list(types).index(name), _onnx_type(types[name])] if name in types else [-1, 0]
        return c_list(map(str, [int(name in wired), *read, widths.get(name, 0)]))

    return c_list(map(port, names))


def _attribute(attribute: Attribute) -> str:
    kind = _KINDS[type(attribute.default)]
    settings = (f"{{.{kind} = {_literal(x)}}}" for x in (attribute.value, attribute.default))
    return c_list([c_string(attribute.name), f"GQA_{kind.upper()}", *settings])


def _literal(value: int | float | str) -> str:
    if isinstance(value, str):
        return c_string(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"({np.sign(np.nan_to_num(value))} / 0.0)"
    return repr(value)
