"""Runs a language model on one sequence of tokens, computing only what is not cached."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.generation.cache import KvCache
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.fork_safe import ProcessLock
from gqa_compiler.support.progress import Progress

if TYPE_CHECKING:
    from gqa_compiler.generation.config import ModelConfig
    from gqa_compiler.runtime.model import Model

Tokens = NDArray[np.int64]


class Decoder:
    """Remembers which tokens its cache holds, so callers always pass the whole sequence."""

    def __init__(self, model: Model, config: ModelConfig, chunk: int) -> None:
        if chunk < 1:
            raise GqaError(f"The prefill chunk must be 1 token or more, not {chunk}.")
        self._model, self._chunk = model, chunk
        self._rotary_switch = model.manifest.rotary_switch
        self._cache = KvCache(model, config, on_device=True)
        self._ids, self._mask, self._positions = (
            config.names[f"inputs.{key}"] for key in ("input_ids", "attention_mask", "position_ids")
        )
        self._logits = config.names["outputs.logits"]
        self._types = {info.name: info.dtype for info in model.signature.inputs}
        self._check_interface()
        self._outputs = [self._logits, *self._cache.presents]
        self._cached: Tokens = np.empty(0, np.int64)
        self._lock = ProcessLock()
        limits = (config.context_length, config.rotary_limit, self._cache.fixed_capacity)
        self.context_length = min(filter(None, limits), default=None)

    def reserve(self, length: int) -> None:
        """Sizes the cache for sequences up to this length."""
        with self._lock.held():
            self._cache.reserve(length)

    def next_logits(self, tokens: Tokens, progress: Progress | None = None) -> NDArray[Any]:
        """The logits of the token after `tokens`, which must not be changed afterwards."""
        with self._lock.held():
            start = self._reusable(tokens)
            self._cached = tokens[:0]  # after an interruption or a fork, nothing counts
            if start == 0:
                self._cache.clear()
            while True:
                end = self._chunk_end(start, len(tokens))
                logits = self._run(tokens, start, end)
                if end == len(tokens):
                    self._cached = tokens
                    return logits
                start = end
                if progress:
                    progress(f"Reading the prompt: {end} of {len(tokens)} tokens")

    def _reusable(self, tokens: Tokens) -> int:
        """How many leading tokens need not be run again. The last one always is."""
        cached = len(self._cached)
        if not self._cache.pasts or self._is_long(cached) != self._is_long(len(tokens)):
            return 0
        shared = min(cached, len(tokens) - 1)
        differences = np.flatnonzero(self._cached[:shared] != tokens[:shared])
        if differences.size:
            shared = int(differences[0])
        if not self._cache.in_place:
            return cached if shared == cached == len(tokens) - 1 else 0
        if shared == cached:
            return cached
        if not self._cache.keeps_all(cached) or self._is_long(cached):
            return 0
        # The same chunks as a fresh run, so that a repeated prompt is rounded the same way.
        return shared - shared % self._chunk

    def _is_long(self, length: int) -> bool:
        return self._rotary_switch is not None and length > self._rotary_switch

    def _chunk_end(self, start: int, length: int) -> int:
        if not self._cache.in_place:
            return length  # some such graphs can build their mask only for one token after a past
        end = min(start + self._chunk, length)
        if self._rotary_switch is not None and self._is_long(length):
            return max(end, self._rotary_switch + 1)  # every chunk must select the long tables
        return end

    def _run(self, tokens: Tokens, start: int, end: int) -> NDArray[Any]:
        types = self._types
        feeds = self._cache.pasts.copy()
        feeds[self._ids] = tokens[None, start:end].astype(types[self._ids])
        if self._mask in types:
            feeds[self._mask] = np.ones((1, end), types[self._mask])
        if self._positions in types:
            feeds[self._positions] = np.arange(start, end, dtype=types[self._positions])[None]
        logits, *presents = self._model.run(
            self._outputs,
            feeds,
            inplace=self._cache.in_place,
            last_token=self._model.signature.last_token,
        )
        self._cache.update(presents)
        return logits.reshape(-1, logits.shape[-1])[-1]

    def _check_interface(self) -> None:
        outputs = {info.name for info in self._model.signature.outputs}
        if self._ids not in self._types or self._logits not in outputs:
            raise GqaError(
                f"{self._model.folder} is not a language model: generation needs an input "
                f"{self._ids!r} and an output {self._logits!r}."
            )
        known = {self._ids, self._mask, self._positions, *self._cache.pasts}
        if unknown := [name for name in self._types if name not in known]:
            raise GqaError(f"Generation has no values for the model's inputs {unknown}.")
        if self._cache.in_place and self._types.keys().isdisjoint({self._mask, self._positions}):
            raise GqaError(
                f"Generation needs an input {self._mask!r} to say how full the model's cache is."
            )
