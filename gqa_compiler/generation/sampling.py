"""How a token is to be chosen from a row of logits."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

from gqa_compiler.support.errors import GqaError

_LARGEST_PENALTY = 1e6  # far past any use, and far from overflowing float32


@dataclass(frozen=True)
class Sampling:
    """Greedy, unless a temperature above 0, `top_k`, `top_p` or `min_p` is given."""

    temperature: float | None = None  # 1 when only a filter is given
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    min_p: float | None = None
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kind, noun = (
                (Integral, "an integer") if name in ("top_k", "seed") else (Real, "a number")
            )
            if not isinstance(value, kind) and (value is not None or name.endswith("penalty")):
                raise GqaError(f"{name} must be {noun}, not {value!r:.40}.")
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise GqaError(f"The temperature must be 0 or more, not {self.temperature}.")
        if self.top_k is not None and self.top_k < 1:
            raise GqaError(f"top-k must be 1 or more, not {self.top_k}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise GqaError(f"top-p must be above 0 and at most 1, not {self.top_p}.")
        if self.min_p is not None and not 0 <= self.min_p <= 1:
            raise GqaError(f"min-p must be from 0 to 1, not {self.min_p}.")
        if self.seed is not None and self.seed < 0:
            raise GqaError(f"The seed must be 0 or more, not {self.seed}.")
        for name, value, lowest in [
            ("repetition", self.repetition_penalty, 1 / _LARGEST_PENALTY),
            ("presence", self.presence_penalty, -_LARGEST_PENALTY),
            ("frequency", self.frequency_penalty, -_LARGEST_PENALTY),
        ]:
            if not lowest <= value <= _LARGEST_PENALTY:
                raise GqaError(
                    f"The {name} penalty must be from {lowest:g} to {_LARGEST_PENALTY:g}, "
                    f"not {value}."
                )

    @property
    def greedy(self) -> bool:
        if self.temperature is None:
            return self.top_k is None and self.top_p is None and self.min_p is None
        return self.temperature == 0

    @property
    def is_repeatable(self) -> bool:
        return self.greedy or self.seed is not None

    @property
    def penalizes(self) -> bool:
        return bool(self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty)


class SeenTokens:
    """The distinct tokens of a prompt and its reply, and how often the reply has each."""

    def __init__(self, prompt: Iterable[int]) -> None:
        self.tokens = array("i", set(prompt))
        self.counts = array("i", [0]) * len(self.tokens)
        self.reply_length = 0
        self._places = {token: place for place, token in enumerate(self.tokens)}

    def add(self, reply: Iterable[int]) -> None:
        for token in reply:
            place = self._places.setdefault(token, len(self.tokens))
            if place == len(self.tokens):
                self.tokens.append(token)
                self.counts.append(0)
            self.counts[place] += 1
            self.reply_length += 1
