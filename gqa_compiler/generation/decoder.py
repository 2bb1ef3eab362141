"""Runs a language model's `run` on one sequence, with a cache of its own."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gqa_compiler.attention.packing import POSITION_STREAMS
from gqa_compiler.generation.cache import KvCache
from gqa_compiler.support.errors import GqaError

if TYPE_CHECKING:
    from gqa_compiler.artifact.manifest import TensorInfo
    from gqa_compiler.generation.config import ModelConfig
    from gqa_compiler.runtime.model import Model


def one_sequence(info: TensorInfo, row: ArrayLike) -> NDArray[Any]:
    """A batch of one. For text, the three streams of multimodal positions are equal."""
    batch = np.array([row], info.dtype)
    return np.stack([batch] * POSITION_STREAMS) if len(info.shape) == 3 else batch


class Decoder:
    def __init__(self, model: Model, config: ModelConfig) -> None:
        self._model, self._rotary_switch = model, model.manifest.rotary_switch
        self.cache = KvCache(model, config, on_device=True)
        self.capacity = 0  # in tokens
        # A graph that concatenates its cache may build its mask only for one token after a past.
        self._takes_chunks = self.cache.in_place
        self.left_behind: Sequence[int] = []  # what the cache held when its last sequence ended
        self._ids, self._mask, self._positions = (
            config.names[f"inputs.{key}"] for key in ("input_ids", "attention_mask", "position_ids")
        )
        self._kept = config.names["inputs.num_logits_to_keep"]
        self._logits = config.names["outputs.logits"]
        self._types = {info.name: info.dtype for info in model.signature.inputs}
        self._kept_shape = [1 for t in model.signature.inputs if t.name == self._kept and t.shape]
        self._inputs = {info.name: info for info in model.signature.inputs}
        self._check_interface()
        self._outputs = [self._logits, *self.cache.presents]
        shape = next(info.shape for info in model.signature.outputs if info.name == self._logits)
        self.only_last_logits = len(shape) == 2 or shape[1:2] == [1]

    def reserve(self, capacity: int) -> None:
        self.cache.reserve(capacity)
        self.capacity = capacity

    def can_continue(self, cached: int, length: int) -> bool:
        """Whether what was cached for a shorter sequence holds for one of this length."""
        return bool(self.cache.pasts) and self._is_long(cached) == self._is_long(length)

    def reusable(self, tokens: Sequence[int], most: int, chunk: int) -> int:
        """How many leading tokens of a new sequence need not be run again."""
        cached = len(self.left_behind)
        if not self.can_continue(cached, len(tokens)):
            return 0
        pairs = zip(self.left_behind, tokens[:most], strict=False)
        shared = next((i for i, (old, new) in enumerate(pairs) if old != new), min(cached, most))
        if not self._takes_chunks:
            return cached if shared == cached == len(tokens) - 1 else 0
        if shared == cached:
            return cached
        if not self.cache.keeps_all(cached) or self._is_long(cached):
            return 0
        # The same chunks as a fresh run, so that a repeated prompt is rounded the same way.
        return shared - shared % chunk

    def chunk_end(self, start: int, count: int, length: int) -> int:
        if not self._takes_chunks:
            return length
        if self._rotary_switch is not None and self._is_long(length):
            # Every chunk must select the long tables.
            return max(start + count, self._rotary_switch + 1)
        return start + count

    def run(self, tokens: Sequence[int], start: int, end: int, rows: int) -> NDArray[Any]:
        """The logits of the last `rows` of tokens[start:end]."""
        if start == 0 or end - start == 1:
            return self._run(tokens, start, end, rows)
        if self._takes_chunks:
            # Rewritten to run in place, such a graph still refuses, and only a run shows it.
            with suppress(GqaError):
                return self._run(tokens, start, end, rows)
        logits = self._run(tokens, 0, end, rows)
        self._takes_chunks = False
        return logits

    def _run(self, tokens: Sequence[int], start: int, end: int, rows: int) -> NDArray[Any]:
        if start == 0:
            self.cache.clear()
        types = self._types
        feeds = self.cache.pasts.copy()
        feeds[self._ids] = np.array([tokens[start:end]], types[self._ids])
        if self._mask in types:
            feeds[self._mask] = np.ones((1, end), types[self._mask])
        if self._positions in types:
            feeds[self._positions] = one_sequence(self._inputs[self._positions], range(start, end))
        if self._kept in types:
            feeds[self._kept] = np.full(self._kept_shape, max(rows, 1), types[self._kept])
        logits, *presents = self._model.run(
            self._outputs,
            feeds,
            inplace=self.cache.in_place,
            last_token=self._model.signature.last_token and rows <= 1,
        )
        self.cache.update(presents)
        logits = logits.reshape(-1, logits.shape[-1])
        if len(logits) < rows:
            raise GqaError("The model gives logits for its last position only.")
        return logits[len(logits) - rows :]

    def _is_long(self, length: int) -> bool:
        return self._rotary_switch is not None and length > self._rotary_switch

    def _check_interface(self) -> None:
        outputs = {info.name for info in self._model.signature.outputs}
        if self._ids not in self._types and "inputs_embeds" in self._types:
            raise GqaError(
                f"{self._model.folder} takes embeddings, and generation needs token ids. Put the "
                "model's embed_tokens.onnx or embedding.onnx beside it, and compile that folder."
            )
        if self._ids not in self._types or self._logits not in outputs:
            raise GqaError(
                f"{self._model.folder} is not a language model: generation needs an input "
                f"{self._ids!r} and an output {self._logits!r}."
            )
        known = {self._ids, self._mask, self._positions, self._kept, *self.cache.pasts}
        if unknown := [name for name in self._types if name not in known]:
            raise GqaError(f"Generation has no values for the model's inputs {unknown}.")
        if self.cache.in_place and self._types.keys().isdisjoint({self._mask, self._positions}):
            raise GqaError(
                f"Generation needs an input {self._mask!r} to say how full the model's cache is."
            )
