"""One reply while it is generated, and once it is complete."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

StopReason = Literal["end_token", "max_tokens", "context_length"]


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: list[int]  # without the end token
    prompt_tokens: int
    stop_reason: StopReason
    prefill_seconds: float  # until the first token was chosen
    decode_seconds: float  # choosing all later tokens
    decode_steps: int


class TextStream(Iterator[str]):
    """Yields the reply piece by piece. The model runs only when a piece is asked for."""

    def __init__(
        self,
        steps: Iterator[int],
        decode: Callable[[Iterator[int]], Iterator[str]],
        *,
        prompt_tokens: int,
        end_tokens: frozenset[int],
        limit: StopReason,
    ) -> None:
        self._prompt_tokens = prompt_tokens
        self._stop_reason = limit  # unless an end token comes before `steps` run out
        self._tokens: list[int] = []
        self._seconds: list[float] = []
        self._text: list[str] = []
        self._pieces = decode(self._record(steps, end_tokens))
        self._complete = False

    def __next__(self) -> str:
        self._text.append(next(self._pieces))
        return self._text[-1]

    def finish(self) -> Completion:
        """Generates what is left, and returns the whole reply."""
        self._text.extend(self._pieces)
        if not self._complete:
            raise RuntimeError("This stream was cut short by an error.")
        prefill, *decode = self._seconds
        return Completion(
            "".join(self._text),
            self._tokens,
            self._prompt_tokens,
            self._stop_reason,
            prefill,
            sum(decode),
            len(decode),
        )

    def _record(self, steps: Iterator[int], end_tokens: frozenset[int]) -> Iterator[int]:
        started = time.perf_counter()
        for token in steps:
            self._seconds.append(time.perf_counter() - started)
            if token in end_tokens:
                self._stop_reason = "end_token"
                break
            self._tokens.append(token)
            yield token
            started = time.perf_counter()
        self._complete = True
