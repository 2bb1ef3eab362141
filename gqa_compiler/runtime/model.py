"""A loaded artifact, called as an onnxruntime.InferenceSession is."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.artifact import companions
from gqa_compiler.artifact.manifest import (
    CACHE_FLAG,
    WITH_DEFAULTS_FED,
    Manifest,
    Signature,
    TensorInfo,
)
from gqa_compiler.runtime import tensors
from gqa_compiler.runtime.library import IN_PLACE, LAST_TOKEN
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.fork_safe import cached_property

_ONNX_TYPES = {"float32": "float", "float64": "double", "float8_e4m3fn": "float8e4m3fn"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    shape: list[int | str | None]
    type: str

    @staticmethod
    def of(info: TensorInfo) -> NodeArg:
        element = _ONNX_TYPES.get(info.dtype, info.dtype)
        return NodeArg(info.name, list(info.declared_shape), f"tensor({element})")


class Model(ABC):
    """Several threads may run one model at once."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int, program: int = 0) -> None:
        self.folder, self.manifest, self.threads = folder, manifest, threads
        # The tokenizer and its like by file name, as they were at load. The folder may change.
        self.companions: Mapping[str, bytes] = (
            companions.read_checked(folder, manifest) if program == 0 else {}
        )
        self.signature: Signature = manifest.signatures()[program]
        self._names = [info.name for info in self.signature.inputs]
        self._positions = {info.name: i for i, info in enumerate(self.signature.outputs)}
        self._not_caches = [i for x, i in self._positions.items() if x not in self.signature.caches]
        self._optional = not program and (manifest.defaults or manifest.switched_pasts is not None)

    @property
    def arch(self) -> str:
        """Whose kernels run. Of a family of processors, it is the level of this one."""
        return self.manifest.arch

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self.signature.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and may be fed."""
        points = [p for p in self.manifest.entry_points if p.name == WITH_DEFAULTS_FED]
        inputs = (info for point in points for info in point.signature.inputs)
        return [NodeArg.of(info) for info in inputs if info.name in self.manifest.defaults]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self.signature.outputs]

    def attention(self, index: int) -> Model:
        """The kernel of manifest.attention[index] alone, with the operator's own input names."""
        if not 0 <= index < len(self.manifest.attention):
            raise GqaError(f"The artifact has no attention kernel {index}.")
        return self._other_program(index + 1)

    def entry(self, name: str) -> Model | None:
        """One of manifest.entry_points, on this model's weights. None if there is no such one."""
        programs = {point.name: point.program for point in self.manifest.entry_points}
        return self._other_program(programs[name]) if name in programs else None

    def _other_program(self, program: int) -> Model:
        """From what is already loaded, since the folder may have changed."""
        raise GqaError("This model's other programs cannot be run alone.")

    def new_cache(self, shape: Sequence[int], dtype: str) -> Any:
        """A zeroed past for calls in place. It stays where the model runs."""
        try:
            return tensors.aligned_zeros(shape, tensors.numpy_dtype(dtype))
        except (MemoryError, TypeError, ValueError) as error:
            raise GqaError(f"Cannot allocate a cache: {error}") from error

    def submit(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Starts a run in place, and returns the outputs that are not caches, for `read`.

        They stay where the model runs, and can be inputs of other calls. On a GPU, the second
        submit after this one writes over them.
        """
        return self._without_caches(self._run(feeds, IN_PLACE))

    def read(self, outputs: Sequence[Any]) -> list[NDArray[Any]]:
        """Waits for outputs of `submit`, and raises if a kernel has met bad lengths or indices."""
        return list(outputs)

    def _without_caches(self, outputs: Sequence[Any]) -> list[Any]:
        return [outputs[i] for i in self._not_caches]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        inplace: bool = False,
        last_token: bool = False,
    ) -> list[Any]:
        """Returns the named outputs, or all of them.

        With inplace, each present is written into its past's buffer, which is also returned.
        With last_token, the logits are computed for the last position only.
        """
        flags = (IN_PLACE if inplace else 0) | (LAST_TOKEN if last_token else 0)
        wanted = self._find_outputs(output_names) if output_names else None
        if self._optional and isinstance(input_feed, Mapping):
            outputs = self._run_with_optional_inputs(dict(input_feed), flags)
        else:
            outputs = self._run(input_feed, flags)
        return outputs if wanted is None else [outputs[i] for i in wanted]

    def _run_with_optional_inputs(self, feeds: dict[str, Any], flags: int) -> list[Any]:
        pasts = self.manifest.switched_pasts
        if pasts is not None and not np.all(feeds.pop(CACHE_FLAG, True)) and not flags & IN_PLACE:
            feeds |= {name: _without_rows(feeds[name]) for name in pasts if name in feeds}
        if self.manifest.defaults.keys().isdisjoint(feeds):
            return self._run(feeds, flags)
        program, defaults = self._with_defaults_fed
        return program._run(defaults | feeds, flags)

    @cached_property
    def _with_defaults_fed(self) -> tuple[Model, dict[str, NDArray[Any]]]:
        program, defaults = self.entry(WITH_DEFAULTS_FED), {}
        assert program is not None
        for info in program.signature.inputs:
            if default := self.manifest.defaults.get(info.name):
                dtype = tensors.numpy_dtype(info.dtype)
                content = default.content(dtype.itemsize)
                defaults[info.name] = np.frombuffer(content, dtype).reshape(default.shape)
        return program, defaults

    @abstractmethod
    def _run(self, feeds: Mapping[str, Any], flags: int) -> list[Any]:
        """Every output, in order."""

    def _find_outputs(self, names: Sequence[str]) -> list[int]:
        if unknown := [name for name in names if name not in self._positions]:
            raise GqaError(
                f"The model has no output {unknown[0]!r}. It has: {', '.join(self._positions)}."
            )
        return [self._positions[name] for name in names]

    def _check_request(self, feeds: Mapping[str, Any], flags: int) -> None:
        if not isinstance(feeds, Mapping):
            raise GqaError(
                f"The inputs must be a dict of names to tensors, not a {type(feeds).__name__}."
            )
        faults = [f"Missing input {name!r}." for name in self._names if name not in feeds]
        if faults or len(feeds) != len(self._names):
            faults += [f"The model has no input {x!r}." for x in feeds if x not in self._names]
        if flags & LAST_TOKEN and not self.signature.last_token:
            faults.append(
                "last_token needs an output named logits that comes from a matrix product."
            )
        if flags & IN_PLACE and self.signature.growing:
            faults.append(
                f"inplace cannot be used: the graph does not let {self.signature.growing[0]!r} "
                "share its past's buffer. Feed each present back as the next past."
            )
        if faults:
            raise GqaError(" ".join(faults))

    def _check_writable(self, index: int, given: list[Any], inputs: list[Any]) -> None:
        name, past = self._names[index], given[index]
        if not tensors.is_foreign(past) and not (
            isinstance(past, np.ndarray) and past.flags.writeable
        ):
            raise GqaError(f"inplace needs {name!r} to be a writable array.")
        if inputs[index] is not past:
            array = tensors.as_array(past)
            axes = zip(array.shape, array.strides, strict=True)
            if array.size and any(n > 1 and not step for n, step in axes):
                raise GqaError(f"inplace cannot write {name!r}: it is broadcast along an axis.")
        # The library finds overlaps itself, but not those of an array that it gets a copy of.
        for other, value in enumerate(given):
            copied = inputs[index] is not past or inputs[other] is not value
            if (
                other != index
                and copied
                and np.shares_memory(tensors.as_array(past), tensors.as_array(value))
            ):
                raise GqaError(
                    f"inplace cannot write {name!r}: its memory overlaps {self._names[other]!r}."
                )


def _without_rows(past: Any) -> Any:
    return past[:, :, :0] if getattr(past, "ndim", None) == 4 else past


class DeviceCache(ABC):
    """A zeroed cache that stays on a GPU."""

    shape: tuple[int, ...]

    @abstractmethod
    def start_with(self, shorter: Self) -> None:
        """Copies from a cache that has fewer rows in each head, or a pool of fewer blocks."""


class GpuModel(Model):
    adapter: str | None = None  # which one wgpu chose; it may be a software one
    most_tensor_bytes = math.inf

    @abstractmethod
    def new_cache(self, shape: Sequence[int], dtype: str) -> DeviceCache:
        """A past for `run(..., inplace=True)` that is not copied at each step, as NumPy's is."""
