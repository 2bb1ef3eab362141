"""Where a plan's symbols get their values at run time, and what is checked before it runs."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Var

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.ir.extents import Extent, expression
from gqa_compiler.ir.interface import Requirement, too_large
from gqa_compiler.ir.plan import Buffer, Plan
from gqa_compiler.support.faults import Fault

# ("axis", input, axis), ("element", input, index) ("last_token",) or ("copies_cache",)
SizeOrigin = tuple[str, *tuple[int, ...]]


class RunTimeSizes:
    def __init__(self, plan: Plan) -> None:
        interface = plan.interface
        self.sources: dict[Var, SizeOrigin] = {}
        self.checks: list[Requirement] = []
        for i, (info, shape) in enumerate(zip(interface.inputs, plan.input_shapes, strict=True)):
            for axis, size in enumerate(shape):
                self._bind(info, axis, size, ("axis", i, axis))
        for symbol, (i, element) in interface.elements.items():
            self.sources[symbol] = ("element", i, element)
            self.checks.append(
                Requirement(f"Input {interface.inputs[i].name!r}", too_large(symbol))
            )
        self.sources[interface.copies_cache] = ("copies_cache",)
        if interface.last_token is not None:
            self.sources[interface.last_token] = ("last_token",)
        self.checks += interface.requirements
        # The inputs whose elements decide sizes, and those that a step reads.
        self.sizing = {i for i, _ in interface.elements.values()}
        buffers = [x for step in plan.steps for x in step.arguments if isinstance(x, Buffer)]
        self.read = {buffer.index for buffer in buffers if buffer.place == "input"}

    def _bind(self, info: TensorInfo, axis: int, size: Extent, source: SizeOrigin) -> None:
        if isinstance(size, Var) and size not in self.sources:
            self.sources[size] = source
            return
        actual = Var("actual", "int64")
        self.sources[actual] = source
        label = "" if isinstance(size, int) else f" ({info.declared_shape[axis]})"
        fault = Fault(
            tirx.NE(actual, expression(size)), "its size is {}, not {}", (actual, expression(size))
        )
        self.checks.append(Requirement(f"Input {info.name!r}, axis {axis}{label}", fault))
