"""Evaluates and encodes one program of a WebGPU plan. index.js does the same in JavaScript."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gqa_compiler.runtime.library import IN_PLACE, LAST_TOKEN
from gqa_compiler.runtime.values import evaluate
from gqa_compiler.runtime.webgpu_device import Dispatch, Gpu, wgpu
from gqa_compiler.support.errors import GqaError

_WORK_PER_SUBMIT = 1 << 36  # multiplications: a slow GPU is done long before its watchdog fires
_VARYING = ("axis", "element", "inplace", "last_token")


def shader_file(gpu: Gpu, shader: Mapping[str, Any]) -> str:
    return ("shader-f16" in gpu.device.features and shader.get("f16_file")) or shader["file"]


def filled_error(message: str, values: Sequence[int]) -> GqaError:
    for value in values:
        message = message.replace("{}", str(value), 1)
    return GqaError(message)


class Dispatcher:
    def __init__(
        self, gpu: Gpu, sources: Mapping[str, bytes], shaders: Sequence[Any], program: Any
    ) -> None:
        self._gpu, self._shaders, self._program = gpu, shaders, program
        self._sources = [sources[shader_file(gpu, shader)].decode() for shader in shaders]
        self._pipelines: dict[int, tuple[Any, Any]] = {}
        self._groups: dict[int, tuple[list[Any], Any]] = {}
        self._varying = [x for x in program["values"] if isinstance(x, list) and x[0] in _VARYING]
        self._given: list[int] | None = None  # those that were measured last
        self._values: list[int] = []
        self.running: list[Any] = []  # the steps
        # With these values, for the last two lists of buffers: `submit` has two sets of outputs.
        self._prepared: list[tuple[list[Any], list[list[Dispatch]]]] = []
        blocks = program["uniforms"]
        self._sizes = np.zeros(sum(block["size"] for block in blocks) // 4 + 4, np.int32)
        self._places = [b["offset"] // 4 + i for b in blocks for i in range(len(b["values"]))]
        self._picks = [value for block in blocks for value in block["values"]]
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
        self._uniforms = gpu.device.create_buffer(size=self._sizes.nbytes, usage=usage)

    def measure(self, inputs: Sequence[Any], flags: int) -> list[int]:
        """Computes the plan's values and makes its checks, unless the call before had its sizes."""
        sources: dict[str, Callable[..., int]] = {
            "axis": lambda i, axis: inputs[i].shape[axis],
            "element": lambda i, index: int(inputs[i].flat[index]),
            "last_token": lambda: int(bool(flags & LAST_TOKEN)),
            "inplace": lambda: int(bool(flags & IN_PLACE)),
            "limit": self._gpu.limit,
            "feature": lambda name: int(name in self._gpu.features),
        }
        try:
            given = [sources[name](*operands) for name, *operands in self._varying]
        except IndexError as error:
            raise GqaError("An input that gives a size has too few elements.") from error
        if given == self._given:
            return self._values
        values = evaluate(self._program["values"], sources)
        for check in self._program["checks"]:
            if values[check["when"]]:
                raise filled_error(check["message"], [values[i] for i in check["values"]])
        self._given, self._prepared = None, []  # in case Ctrl-C comes now
        self._values = values
        self.running = [step for step in self._program["steps"] if values[step["when"]]]
        # A step that does not run may have sizes that do not fit.
        self._sizes[self._places] = [min(max(values[i], -(2**31)), 2**31 - 1) for i in self._picks]
        self._gpu.write(self._uniforms, self._sizes)
        self._given = given
        return values

    def prepare(self, buffers: list[Any]) -> list[list[Dispatch]]:
        """The dispatches of each submit. They hold until a call with other sizes is measured."""
        for known, submits in self._prepared:
            if known == buffers:
                return submits
        values, submits, work = self._values, [[]], 0
        for step in self.running:
            pipeline, layout = self._pipeline(step["shader"])
            bound, last = [buffers[values[i]] for i in step["buffers"]], self._groups.get(id(step))
            if last is None or last[0] != bound:
                last = self._groups[id(step)] = bound, self._group(layout, step["uniform"], bound)
            workgroups = [values[i] for i in step["workgroups"]]
            own = values[step["work"]] if "work" in step else 0
            if work and own and work + own > _WORK_PER_SUBMIT:
                submits, work = [*submits, []], 0
            submits[-1].append((pipeline, last[1], workgroups))
            work += own
        self._prepared = [(buffers, submits), *self._prepared[:1]]
        return submits

    def _pipeline(self, shader: int) -> tuple[Any, Any]:
        """Compiled on first use: most calls need few of the modules."""
        if shader not in self._pipelines:
            device, writes = self._gpu.device, self._shaders[shader]["writes"]
            kinds = ["uniform", *("storage" if w else "read-only-storage" for w in writes)]
            layout = device.create_bind_group_layout(
                entries=[
                    {"binding": i, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                    for i, kind in enumerate(kinds)
                ]
            )
            pipeline = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": device.create_shader_module(code=self._sources[shader])},
            )
            self._pipelines[shader] = pipeline, layout
        return self._pipelines[shader]

    def _group(self, layout: Any, uniform: int, bound: Sequence[Any]) -> Any:
        block = self._program["uniforms"][uniform]
        resources = [
            {"buffer": self._uniforms, "offset": block["offset"], "size": block["size"]},
            *({"buffer": buffer, "offset": 0, "size": buffer.size} for buffer in bound),
        ]
        entries = [{"binding": i, "resource": resource} for i, resource in enumerate(resources)]
        return self._gpu.device.create_bind_group(layout=layout, entries=entries)
