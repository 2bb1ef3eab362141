"""How the elements of the attention kernels' arguments are found, read and written."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention import quantization, score
from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Index, Memory, let
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.device import ARITHMETIC, LANE
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu.attention.operands import Cache, CheckedOperands, Entry, Query
from gqa_compiler.schedules.gpu.threads import f32

_SMALLEST_STEP = 1e-30


def span(spec: AttentionSpec) -> int:
    """Neighbouring channels that one thread loads or stores at once."""
    return math.gcd(spec.head_size, 8)


class Operands(CheckedOperands):
    def __init__(self, spec: AttentionSpec, *, reports: bool = False) -> None:
        super().__init__(spec, reports=reports)
        self.softmax = Softmax(spec, ARITHMETIC)

    def is_first_prompt(self, entry: Entry) -> Expr:
        """Whether all of the entry's keys and values are inputs of this call."""
        return let(
            tirx.all(
                entry.lengths.past == 0, tirx.Not(length_rules.is_borrowed(self.spec, self.sizes))
            )
        )

    def cached(self, cache: Cache, entry: Entry, kv_head: Expr) -> tuple[Memory, Memory]:
        """Where position 0 of a head's keys and values is, or would be."""
        offset = self.cache_row(cache, entry, kv_head) * self.spec.cache_width
        keys, values = ((side + offset).rebased() for side in (cache.keys, cache.values))
        return keys, values

    def scales(self, name: str, kv_head: Expr, channel: Index, count: int) -> list[Expr]:
        if not self.spec.per_channel:
            return [let(self.tensors[name][0])] * count
        return memory.load(self.tensors[name] + (kv_head * self.spec.head_size + channel), count)

    def key_step(self, kv_head: Expr) -> Expr:
        """The largest step of a head's keys, which scales the scores. A whole warp must ask.

        Folded into a 16-bit query instead, it could leave only subnormal numbers.
        """
        spec = self.spec
        if not spec.quantized:
            return f32(1.0)
        largest = f32(_SMALLEST_STEP)
        for first in range(0, spec.head_size if spec.per_channel else 1, WARP):
            channel = tirx.min(LANE + first, spec.head_size - 1)
            step = let(quantization.step(spec, *self.scales("k_scale", kv_head, channel, 1)))
            largest = tirx.Max(largest, tirx.Max(step, step * -1.0))
        return device.across(largest, tirx.Max, WARP if spec.per_channel else 1)

    def score_factor(self, key_step: Expr) -> Expr:
        """Multiplies dot products. It is positive: the query carries the sign."""
        return key_step * abs(score.query_factor(self.spec))

    def bias_row(self, query: Query) -> Memory:
        return (self.tensors["attention_bias"] + self.bias_offset(query)).rebased()

    def logit(self, scaled_dot: Expr, bias_row: Memory | None, key: Expr) -> Expr:
        value = score.capped(self.spec, ARITHMETIC, scaled_dot)
        if bias_row is None:
            return value
        return score.biased(self.spec, value, memory.load_one(bias_row + self.bias_column(key)))

    def final_factor(self, query: Query, state: State) -> Expr:
        sink = self.tensors.get("head_sink")
        return self.softmax.finish(state, sink and memory.load_one(sink + query.head))

    def output_row(self, query: Query) -> Memory:
        return self.tensors["output"] + self.flat_index(query) * self.spec.head_size

    def write_output(self, query: Query, channel: Expr, sums: Sequence[Expr], state: State) -> None:
        spec, factor = self.spec, self.final_factor(query, state)
        values = [x * factor for x in sums]
        if spec.quantized:
            scales = self.scales("v_scale", query.head // spec.group, channel, len(sums))
            values = [x * quantization.step(spec, s) for x, s in zip(values, scales, strict=True)]
        values = [query.if_real(x) for x in values]
        memory.store(self.output_row(query) + channel, values)
