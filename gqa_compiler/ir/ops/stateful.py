"""Operators that carry a state of fixed size along each sequence. It may be updated in place."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.attention.packing import Packing
from gqa_compiler.ir.ops.operator import Inputs, Operator, Tensor
from gqa_compiler.ir.workloads import Workload


def _state_inputs(state: Tensor, packing: Packing) -> Inputs:
    inputs: Inputs = {"past_state": state}
    if packing != "even":
        inputs["cumulative_lengths"] = Tensor("int32", ("bounds",))
    if packing == "slots":
        inputs["state_slots"] = Tensor("int32")
    return inputs


def _rows(width: int) -> Tensor:
    return Tensor("float32", ("*tokens", width))


@dataclass(frozen=True)
class LinearAttention(Operator):
    spec: LinearAttentionSpec

    @property
    def state(self) -> Tensor:
        return Tensor(self.spec.state_dtype, ("states", *self.spec.state_shape))

    @property
    def workloads(self) -> Counter[Workload]:
        return Counter([self.spec.evenly_packed])

    def with_packing(self, packing: Packing) -> LinearAttention:
        return LinearAttention(replace(self.spec, packing=packing))

    @property
    def inputs(self) -> Inputs:
        rows: Inputs = {name: _rows(width) for name, width in self.spec.input_widths.items()}
        return rows | _state_inputs(self.state, self.spec.packing)

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"output": _rows(self.spec.output_width), "present_state": self.state}


@dataclass(frozen=True)
class CausalConvolution(Operator):
    """Depthwise, along the tokens. The state holds the last inputs."""

    channels: int
    taps: int
    dilation: int
    bias: bool
    silu: bool
    state_dtype: str
    state_channels_last: bool = False
    packing: Packing = "even"

    @property
    def kept(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def state_shape(self) -> tuple[int, int]:
        shape = (self.channels, self.kept)
        return shape[::-1] if self.state_channels_last else shape

    @property
    def state_strides(self) -> tuple[int, int]:
        """From a channel to the next, and from a token to the next."""
        return (1, self.channels) if self.state_channels_last else (self.kept, 1)

    @property
    def state(self) -> Tensor:
        return Tensor(self.state_dtype, ("states", *self.state_shape))

    def with_packing(self, packing: Packing) -> CausalConvolution:
        return replace(self, packing=packing)

    @property
    def inputs(self) -> Inputs:
        weights = Tensor("float32", (self.taps + self.bias, self.channels))  # the bias comes last
        inputs: Inputs = {"x": _rows(self.channels), "weights": weights}
        return inputs | _state_inputs(self.state, self.packing)

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"output": _rows(self.channels), "present_state": self.state}


Stateful = LinearAttention | CausalConvolution
