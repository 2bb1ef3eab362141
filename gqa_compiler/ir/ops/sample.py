"""Chooses a token from each row of logits. docs/formats.md describes the inputs."""

from __future__ import annotations

from dataclasses import dataclass

from gqa_compiler.artifact.manifest import SAMPLE_SETTINGS
from gqa_compiler.ir.ops.operator import Inputs, Operator, Tensor

MAX_VOCABULARY = 1 << 23  # kernels count tokens in float32


@dataclass(frozen=True)
class Sample(Operator):
    vocabulary: int
    dtype: str

    @property
    def inputs(self) -> Inputs:
        return {
            "logits": Tensor(self.dtype, ("rows", self.vocabulary)),
            "settings": Tensor("float32", ("rows", len(SAMPLE_SETTINGS))),
            "seeds": Tensor("uint32", ("rows",)),
            "seen_tokens": Tensor("int32", ("rows", "seen")),
            "seen_counts": Tensor("int32", ("rows", "seen")),
            "latest": Tensor("int64", ("rows",)),
            "allowed": Tensor("int32", ("rows", "words")),
        }

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"tokens": Tensor("int64", ("rows",)), "logprobs": Tensor("float32", ("rows",))}
