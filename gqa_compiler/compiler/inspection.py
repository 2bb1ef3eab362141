"""Describes an ONNX model or a compiled artifact."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from gqa_compiler.artifact.manifest import FILE_NAME, Manifest, TensorInfo
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.support.errors import GqaError, Problem


@dataclass(frozen=True)
class AttentionGroup:
    """Nodes that will share a kernel."""

    spec: AttentionSpec
    nodes: list[str]


@dataclass(frozen=True)
class ModelReport:
    compilable: bool
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    attention: list[AttentionGroup]
    rewrites: list[str]
    problems: list[Problem]


def inspect(path: str | os.PathLike[str]) -> ModelReport | Manifest:
    """The manifest of an artifact, or what compiling a model would meet."""
    path = Path(path)
    if (path / FILE_NAME).exists():
        try:
            return Manifest.read(path)
        except GqaError:
            if not any(path.rglob("*.onnx")):  # a model's folder may hold someone else's manifest
                raise
    return _inspect_model(path)


def _inspect_model(path: Path) -> ModelReport:
    from gqa_compiler.compiler.compile import analyze  # imports TVM, which artifacts do not need

    analysis = analyze(path)
    return ModelReport(
        not analysis.problems,
        analysis.inputs,
        analysis.outputs,
        analysis.operators,
        [AttentionGroup(spec, nodes) for spec, nodes in analysis.attention.items()],
        analysis.rewrites,
        analysis.problems,
    )
