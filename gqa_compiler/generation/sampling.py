"""Chooses the next token from a row of logits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.support.errors import GqaError


@dataclass(frozen=True)
class Sampling:
    """Greedy, unless a temperature above 0, `top_k` or `top_p` is given."""

    temperature: float | None = None  # 1 when only a filter is given
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise GqaError(f"The temperature must be 0 or more, not {self.temperature}.")
        if self.top_k is not None and self.top_k < 1:
            raise GqaError(f"top-k must be 1 or more, not {self.top_k}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise GqaError(f"top-p must be above 0 and at most 1, not {self.top_p}.")
        if self.seed is not None and self.seed < 0:
            raise GqaError(f"The seed must be 0 or more, not {self.seed}.")

    @property
    def greedy(self) -> bool:
        if self.temperature is None:
            return self.top_k is None and self.top_p is None
        return self.temperature == 0

    def choose(self, logits: NDArray[Any], rng: np.random.Generator) -> int:
        scores = logits.astype(np.float32, copy=False)
        best = int(scores.argmax())  # or the first NaN
        if not math.isfinite(scores[best]):
            raise GqaError(f"The model's logits contain {scores[best]}, so no token is likeliest.")
        if self.greedy:
            return best
        peak, tokens = scores[best], np.arange(scores.size)
        if self.top_k is not None and self.top_k < scores.size:
            tokens = np.flatnonzero(scores >= np.partition(scores, -self.top_k)[-self.top_k])
            scores = scores[tokens]
        if self.top_p is not None:
            # Sorting the scores is several times faster than ranking the tokens.
            ranked = np.sort(scores)[::-1]
            mass = self._running_mass(ranked - peak)
            kept = scores >= ranked[mass.searchsorted(self.top_p * mass[-1])]
            tokens, scores = tokens[kept], scores[kept]
        mass = self._running_mass(scores - peak)
        return int(tokens[mass.searchsorted(rng.random() * mass[-1], side="right")])

    def _running_mass(self, below_peak: NDArray[np.float32]) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):  # a temperature near 0 gives -inf, so a weight of 0
            return np.exp(below_peak / np.float64(self.temperature or 1)).cumsum()
