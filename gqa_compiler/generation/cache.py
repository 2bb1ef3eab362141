"""The key/value cache of one sequence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.runtime.model import DeviceCache, GpuModel, Model
from gqa_compiler.runtime.tensors import aligned_zeros
from gqa_compiler.support.errors import GqaError

if TYPE_CHECKING:
    from gqa_compiler.generation.config import ModelConfig

ROWS = 2  # the axis of tokens in (batch, heads, rows, head size)
WINDOW_ROWS = "past_sliding_length"
WINDOW_SLACK = 256  # a window cache shifts its rows once in this many steps


class KvCache:
    """Pasts that the model updates in place, and pasts that each step replaces.

    Either kind has a row for each token, or is the state of a convolution or of linear attention.
    """

    def __init__(self, model: Model, config: ModelConfig, *, on_device: bool = False) -> None:
        """With `on_device`, a GPU model's shared pasts stay on the GPU and are no arrays."""
        signature = model.signature
        self._gpu = model if on_device and isinstance(model, GpuModel) else None
        inputs = {info.name: info for info in signature.inputs}
        outputs = {info.name for info in signature.outputs}
        named = {
            present: past
            for layer in range(len(inputs))
            for present, past in config.cache_names(layer).items()
            if past in inputs and present in outputs
        }
        shared = {} if signature.growing else signature.caches
        self._shared = [inputs[past] for past in shared.values()]
        self._growing = {
            present: inputs[past]
            for present, past in (named | signature.caches).items()
            if present not in shared
        }
        states = {*signature.states}.union(*map(config.state_names, range(len(inputs))))
        pairs = (named | signature.caches).items()
        self.states = {past for present, past in pairs if present in states}
        self._with_rows = [info for info in self._shared if info.name not in self.states]
        specs = [entry.spec for entry in model.manifest.attention]
        self._window = max((spec.window for spec in specs if spec.window_cache), default=0)
        self._only_windows = all(spec.window_cache for spec in specs)
        self.pasts = {
            info.name: self._allocate(info, 0) for info in [*self._shared, *self._growing.values()]
        }

    @property
    def in_place(self) -> bool:
        return bool(self._shared)

    @property
    def presents(self) -> list[str]:
        """The outputs that `update` needs."""
        return list(self._growing)

    @property
    def token_bytes(self) -> int:
        """What one more token takes, if no window drops an older one."""
        infos = [x for x in (*self._shared, *self._growing.values()) if x.name not in self.states]
        shapes = [self.pasts[info.name].shape for info in infos]
        return sum(
            math.prod(shape[:ROWS] + shape[ROWS + 1 :]) * np.dtype(info.dtype).itemsize
            for info, shape in zip(infos, shapes, strict=True)
        )

    @property
    def fixed_capacity(self) -> int | None:
        """How many tokens fit, if the graph fixes the size of a cache that keeps them all."""
        sizes = [rows for info in self._with_rows if isinstance(rows := info.shape[ROWS], int)]
        fixed = sizes and len(sizes) == len(self._with_rows) and not self._only_windows
        return max(sizes) if fixed else None

    def keeps_all(self, length: int) -> bool:
        """Whether every row of a sequence this long is still there."""
        return not self.states and (not self._window or length <= self._window)

    def reserve(self, length: int) -> None:
        """Makes room for this many tokens, in every layer or in none. Keeps what is cached."""
        enlarged = {}
        for info in self._with_rows:
            old = self.pasts[info.name]
            if self._rows(info, length) > old.shape[ROWS]:
                new = enlarged[info.name] = self._allocate(info, length)
                if isinstance(new, DeviceCache):
                    new.start_with(old)
                else:
                    new[:, :, : old.shape[ROWS]] = old
        self.pasts.update(enlarged)

    def clear(self) -> None:
        """Resets states and replaced pasts. For the others, the mask says how many rows count."""
        for info in [*self._shared, *self._growing.values()]:
            if info not in self._with_rows:
                self.pasts[info.name] = self._allocate(info, 0)

    def update(self, presents: Sequence[NDArray[Any]]) -> None:
        for info, present in zip(self._growing.values(), presents, strict=True):
            self.pasts[info.name] = present

    def _rows(self, info: TensorInfo, length: int) -> int:
        if isinstance(rows := info.shape[ROWS], int):
            return rows
        if self._window and rows == WINDOW_ROWS:
            return self._window + WINDOW_SLACK
        # Under another name, a window cache cannot be told from the others.
        return max(length, self._window) if info in self._shared else 0

    def _allocate(self, info: TensorInfo, length: int) -> Any:
        match info.shape:
            case [_, *sizes] if info.name in self.states and all(isinstance(n, int) for n in sizes):
                shape: tuple[Any, ...] = (1, *sizes)
            case [_, int(heads), _, int(width)]:
                shape = (1, heads, self._rows(info, length), width)
            case _:
                raise GqaError(
                    f"The cache {info.name!r} has shape {info.shape}. Generation needs "
                    "(batch, heads, tokens, head size) with known heads and head size."
                )
        if self._gpu and info in self._shared:
            return self._gpu.new_cache(shape, info.dtype)
        try:
            return aligned_zeros(shape, np.dtype(info.dtype))
        except (MemoryError, ValueError) as error:
            raise GqaError(f"Not enough memory for a cache of {length} tokens.") from error
