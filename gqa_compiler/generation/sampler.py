"""Draws a token for each row of a step's logits."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.generation.host_sampler import choose
from gqa_compiler.generation.sequence import SequenceState

Masks = dict[int, NDArray[np.int32]]  # by row
# Each row's token, and its log-probability if that is known. NaN says that no token could be drawn.
Drawn = tuple[list[int], list[float | None]]


class Sampler(ABC):
    @abstractmethod
    def launch(
        self, logits: Any, rows: list[SequenceState], masks: Masks, unread: Any = None
    ) -> list[Any]:
        """The tokens come first. `unread` are those of the step before, which `rows` lack yet."""

    @abstractmethod
    def read(self, launched: list[Any]) -> Drawn: ...


class HostSampler(Sampler):
    def __init__(self, read_logits: Callable[[Any], NDArray[Any]]) -> None:
        self._read_logits = read_logits

    def launch(
        self, logits: Any, rows: list[SequenceState], masks: Masks, unread: Any = None
    ) -> list[Any]:
        logits, tokens = self._read_logits(logits), []
        for row, sequence in enumerate(rows):
            sampling = sequence.sampling
            word = 0 if sampling.greedy else sequence.random_word(len(sequence.reply))
            seen = sequence.seen() if sampling.penalizes else None
            tokens.append(choose(logits[row], sampling, word, seen, masks.get(row)))
        return [tokens]

    def read(self, launched: list[Any]) -> Drawn:
        tokens = launched[0]
        return [t or 0 for t in tokens], [math.nan if t is None else None for t in tokens]
