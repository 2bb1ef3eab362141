"""What a phase gave, as text for `--dump-ir`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

import onnx_ir
from tvm import IRModule

from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.frontend.loader.source import Source
from gqa_compiler.frontend.phases import Graph
from gqa_compiler.ir.module import info_of
from gqa_compiler.ir.onnx_nodes import operator
from gqa_compiler.ir.printer import module_lines, plan_lines
from gqa_compiler.targets.common.backend import Planned

_COLUMNS = 120


def as_text(value: Any) -> str:
    return "".join(f"{_folded(line)}\n" for line in _lines(value))


def _lines(value: Source | Graph | IRModule | Planned | Manifest) -> Iterator[str]:
    if isinstance(value, Source | Graph):
        yield from _onnx_lines(
            (value if isinstance(value, Source) else value.rewriting).model.graph
        )
    elif isinstance(value, Planned):
        for entry, plan in zip(info_of(value.module).interfaces, value.plans, strict=True):
            yield from plan_lines(entry, plan)
    elif isinstance(value, Manifest):
        yield from (f"{name}: {file.size} bytes" for name, file in value.files.items())
    else:
        yield from module_lines(value)


def _onnx_lines(graph: onnx_ir.Graph) -> Iterator[str]:
    yield from (f"input {value.name}: {value.type} {value.shape}" for value in graph.inputs)
    for node in graph:
        inputs = [value.name or "" if value else "None" for value in node.inputs]
        inputs += [f"{name}={x.value!s:.200}" for name, x in node.attributes.items()]
        outputs = ", ".join(value.name or "_" for value in node.outputs)
        yield from [f"# {node.name}"] if node.name else []
        yield f"{outputs} = {operator(node)}({', '.join(inputs)})"
    yield from (f"output {value.name}" for value in graph.outputs)


def _folded(line: str) -> str:
    if len(line) <= _COLUMNS:
        return line
    indent = " " * min(len(line) - len(line.lstrip()) + 4, _COLUMNS // 2)
    return textwrap.fill(line, _COLUMNS, subsequent_indent=indent, break_on_hyphens=False)
