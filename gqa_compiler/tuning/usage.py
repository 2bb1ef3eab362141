"""The workload to tune for, and the time that it spends in each kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.generation import defaults
from gqa_compiler.generation.engine import check_count
from gqa_compiler.ir.workloads import CallShape, MatMul, Workload
from gqa_compiler.profiling.shape import StepShape
from gqa_compiler.tuning.defaults import NEW_TOKENS, PROMPT_TOKENS

Steps = Mapping[StepShape, float]  # how often each is run

_OPERATIONS_PER_BYTE = 8  # where a device turns from waiting for memory to computing


@dataclass(frozen=True)
class Usage:
    """`batch` requests at once, each with a prompt and a reply of these lengths."""

    batch: int = 1
    prompt_tokens: int = PROMPT_TOKENS
    new_tokens: int = NEW_TOKENS

    def __post_init__(self) -> None:
        for name, least in [("batch", 1), ("prompt_tokens", 1), ("new_tokens", 0)]:
            check_count(name, getattr(self, name), least)

    def lengths(self, context: int | None) -> tuple[int, int]:
        """Of the prompt and the reply, cut to fit."""
        room = context or self.prompt_tokens + self.new_tokens
        prompt = max(min(self.prompt_tokens, room - min(self.new_tokens, room // 2)), 1)
        return prompt, min(self.new_tokens, room - prompt)

    def steps(self, target: str, context: int | None) -> Steps:
        """The middle chunk of a prompt and the middle decode step, within the model's context."""
        prompt, new = self.lengths(context)
        most = defaults.PREFILL_CHUNK if target == "cpu" else defaults.GPU_PREFILL_CHUNK
        chunk = min(prompt, most)
        steps = {StepShape(1, chunk, (prompt - chunk) // 2): self.batch * prompt / chunk}
        if new:
            steps[StepShape(self.batch, 1, prompt + new // 2)] = new
        return steps


@dataclass(frozen=True)
class Demand:
    """What all the steps of one shape spend on one kind of call."""

    step: StepShape
    workload: Workload
    call: CallShape
    seconds: float


def call_shape(workload: Workload, step: StepShape) -> CallShape:
    if isinstance(workload, MatMul):
        return CallShape(step.batch * step.tokens, step.batch * step.tokens)
    return CallShape(step.tokens, step.length, step.batch)


def estimated(calls: Mapping[Workload, int], steps: Steps) -> Iterator[Demand]:
    """By the roofline, in no particular unit, for a model that cannot be profiled here."""
    for step, uses in steps.items():
        for workload, count in calls.items():
            call = call_shape(workload, step)
            yield Demand(step, workload, call, uses * count * roofline(workload, call))


def roofline(workload: Workload, call: CallShape) -> float:
    if isinstance(workload, MatMul):
        columns = workload.width * workload.products * workload.chosen
        size, elements, rows = (
            columns * workload.column_bytes,
            columns * workload.depth,
            call.tokens,
        )
    elif isinstance(workload, LinearAttentionSpec):  # its state is read twice and written once
        elements, rows = 3 * call.batch * math.prod(workload.state_shape), call.tokens
        size = elements * np.dtype(workload.state_dtype).itemsize
    else:
        keys = min(call.length - call.tokens // 2, workload.window or call.length)
        vectors, rows = 2 * call.batch * workload.kv_heads * keys, call.tokens * workload.group
        size, elements = vectors * workload.row_bytes, vectors * workload.head_size
    return max(size, 2 * rows * elements / _OPERATIONS_PER_BYTE)
