"""The features of a linear attention node. linear.py has its formulas."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from gqa_compiler.attention.packing import Packing
from gqa_compiler.support.dtypes import FLOAT_TYPES
from gqa_compiler.support.errors import GqaError

MAX_KEY_SIZE, MAX_VALUE_SIZE, MAX_GROUP = 256, 512, 64
# Our own attributes of com.microsoft.LinearAttention, which only a rewrite sets.
PACKED_WIDTHS = "gqac_packed_widths"  # of the query, key and value, which input 0 holds in a row
L2_NORM = "gqac_l2_norm"


@dataclass(frozen=True)
class LinearAttentionSpec:
    """Only the state has a type of its own. All else is float32."""

    heads: int  # each has a value and a state
    query_heads: int
    key_heads: int
    key_size: int
    value_size: int
    scale: float
    state_dtype: str = "float32"
    decay: Literal["none", "per_head", "per_channel"] = "per_head"
    delta: bool = True  # a token writes only what the state gets wrong, times its beta
    l2_epsilon: float | None = None  # if set, queries and keys are first scaled to length 1
    packed: bool = False  # the query's rows go on with the key and the value
    value_major: bool = False  # a state is (value_size, key_size), not the reverse
    packing: Packing = "even"

    def __post_init__(self) -> None:
        counts = self.heads, self.query_heads, self.key_heads
        fewer, more = sorted(counts[:2])
        if min(counts) < 1 or more % fewer or self.heads % self.key_heads:
            raise GqaError(
                f"{self.query_heads} query heads and {self.key_heads} key heads "
                f"cannot be grouped with {self.heads} value heads"
            )
        for what, size, limit in [
            ("the size of a key", self.key_size, MAX_KEY_SIZE),
            ("the size of a value", self.value_size, MAX_VALUE_SIZE),
            ("the number of query heads for each state", self.group, MAX_GROUP),
        ]:
            if not 0 < size <= limit:
                raise GqaError(f"{what} is {size}, not from 1 to {limit}")
        if self.state_dtype not in FLOAT_TYPES:
            raise GqaError(f"a state of {self.state_dtype} is not supported")

    @property
    def evenly_packed(self) -> LinearAttentionSpec:
        """What its knobs are tuned for."""
        return replace(self, packing="even")

    @property
    def group(self) -> int:
        """The queries that read one state."""
        return max(self.query_heads // self.heads, 1)

    @property
    def state_shape(self) -> tuple[int, int, int]:
        sizes = (self.key_size, self.value_size)
        return (self.heads, *(sizes[::-1] if self.value_major else sizes))

    @property
    def decay_size(self) -> int:
        return {"none": 0, "per_head": 1, "per_channel": self.key_size}[self.decay]

    @property
    def part_widths(self) -> dict[str, int]:
        return {
            "query": self.query_heads * self.key_size,
            "key": self.key_heads * self.key_size,
            "value": self.heads * self.value_size,
        }

    @property
    def input_widths(self) -> dict[str, int]:
        """Of the inputs that have a row for each token."""
        parts = self.part_widths
        gates = {"decay": self.heads * self.decay_size, "beta": self.heads * self.delta}
        rows = {"query": sum(parts.values())} if self.packed else parts
        return rows | {name: width for name, width in gates.items() if width}

    @property
    def output_width(self) -> int:
        return self.heads * self.group * self.value_size

    def place(self, part: str, token: Any, head: Any) -> tuple[str, Any]:
        """The tensor and the offset of what a state uses of a token. A group's heads follow on."""
        widths = self.input_widths | {"output": self.output_width}
        heads, size = {
            "query": (self.query_heads, self.key_size),
            "key": (self.key_heads, self.key_size),
            "value": (self.heads, self.value_size),
            "decay": (self.heads, self.decay_size),
            "beta": (self.heads, 1),
            "output": (self.heads * self.group, self.value_size),
        }[part]
        offset = head * heads // self.heads * size
        if part not in widths:
            before = list(self.part_widths).index(part)
            part, offset = "query", offset + sum(list(self.part_widths.values())[:before])
        return part, token * widths[part] + offset
