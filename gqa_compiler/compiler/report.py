"""What `inspect` says of an ONNX model."""

from __future__ import annotations

from dataclasses import dataclass

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.support.errors import Problem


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
    no_step: str | None = None  # as in the manifest
