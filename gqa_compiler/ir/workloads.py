"""What is tuned: attention, linear attention or a matrix product."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Annotated, TypeAlias

from pydantic import Field

from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.support.dtypes import FLOAT_TYPES

AxisLength = Annotated[int, Field(gt=0, lt=1 << 40)]


@dataclass(frozen=True)
class MatMul:
    """Rows times a constant (depth, width) matrix, whatever is done with the result."""

    depth: AxisLength
    width: AxisLength
    dtype: Annotated[str, Field(pattern=f"^({'|'.join(FLOAT_TYPES)})$")]


Workload: TypeAlias = AttentionSpec | MatMul | LinearAttentionSpec


@dataclass(frozen=True)
class CallShape:
    """The shape of one call. A matrix product has `tokens` rows."""

    tokens: int
    length: int  # new tokens included
    batch: int = 1


def label(workload: Workload) -> str:
    if isinstance(workload, MatMul):
        return f"matmul-{workload.depth}x{workload.width}-{workload.dtype}"
    if isinstance(workload, LinearAttentionSpec):
        return f"linear-attention-{'x'.join(map(str, workload.state_shape))}-{workload.state_dtype}"
    return f"attention-{workload.heads}x{workload.kv_heads}x{workload.head_size}-{workload.dtype}"


def describe(workload: Workload) -> str:
    """The label, and the features that tell two specs with the same heads apart."""
    if isinstance(workload, MatMul):
        return label(workload)
    if isinstance(workload, LinearAttentionSpec):
        return f"{label(workload)} decay={workload.decay} delta={workload.delta}"
    plain = asdict(
        AttentionSpec(workload.heads, workload.kv_heads, workload.head_size, workload.dtype)
    )
    features = [f"{k}={v}" for k, v in asdict(workload).items() if v != plain[k]]
    return " ".join([label(workload), *features])


def distance(a: Workload, b: Workload) -> float | None:
    """None unless the two have the same inner loops, so that one's knobs should suit the other."""
    if isinstance(a, MatMul) and isinstance(b, MatMul):
        pairs = [sorted((a.depth, b.depth)), sorted((a.width, b.width))]
        if a.dtype == b.dtype and all(0 < large <= 2 * small for small, large in pairs):
            return sum(math.log2(large / small) for small, large in pairs)
    if isinstance(a, AttentionSpec) and isinstance(b, AttentionSpec):
        loops = {(spec.group, spec.head_size, spec.cache_dtype) for spec in (a, b)}
        if len(loops) == 1:
            return sum(getattr(b, name) != value for name, value in vars(a).items())
    return None
