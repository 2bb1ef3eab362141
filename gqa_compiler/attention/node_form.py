"""What identifies a GroupQueryAttention node to a runtime that asks us to run it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gqa_compiler.attention.spec import AttentionSpec


@dataclass(frozen=True)
class Attribute:
    name: str
    value: int | float | str
    default: int | float | str


@dataclass(frozen=True)
class NodeForm:
    """Several forms can have one spec, such as those that wire an input which is never read."""

    spec: AttentionSpec
    attributes: tuple[Attribute, ...]  # every one that the operator has
    inputs: frozenset[str]  # the operator's names of those that are wired
    outputs: frozenset[str]


def as_ort_may_pass(forms: Iterable[NodeForm]) -> list[NodeForm]:
    """ONNX Runtime's CPU provider turns a float16 node between casts into a float32 one."""
    own = list(forms)
    halves = [form for form in own if form.spec.dtype == "float16"]
    widened = [replace(form, spec=replace(form.spec, dtype="float32")) for form in halves]
    return list(dict.fromkeys(own + widened))
