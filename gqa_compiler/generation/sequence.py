"""What the scheduler knows about one request."""

from __future__ import annotations

import random
import threading
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.generation.sampling import Sampling, SeenTokens

StopReason = Literal["end_token", "max_tokens", "context_length", "stop", "cancelled"]
# From the reply so far to the tokens that may follow: bit t % 32 of word t // 32. None allows all.
AllowedTokens = Callable[[list[int]], NDArray[np.int32] | None]


@dataclass(slots=True)
class Token:
    """Log-probabilities are the model's own, before any penalty, temperature or mask."""

    id: int
    logprob: float | None = None
    top: list[tuple[int, float]] = field(default_factory=list)  # the likeliest first


@dataclass(eq=False, slots=True)
class SequenceState:
    """The prompt and `reply` are the truth. `rewind` rebuilds the rest from them."""

    tokens: array[int]  # the prompt, and then the reply
    max_tokens: int
    sampling: Sampling
    limit: StopReason = "max_tokens"  # what reaching max_tokens means
    end_tokens: frozenset[int] = frozenset()
    logprobs: int | None = None
    allowed: AllowedTokens | None = None
    stop: Callable[[int], bool] | None = None
    notify: Callable[[], object] | None = None
    scored: array[int] | None = None  # instead of drawing: the token that follows each of `tokens`

    prompt_tokens: int = field(init=False)
    reply: list[Token] = field(default_factory=list)
    stop_reason: StopReason | None = None
    error: BaseException | None = None
    computed: int = 0  # tokens in the cache, once every launched step has run
    cached_tokens: int | None = None  # of the prompt, found in the cache when it was first admitted
    shares_prefix: bool = True  # until it meets a NaN, which may be another request's

    thread: int = field(default_factory=threading.get_ident)
    awaited: int = 0  # the length of the reply at which a reader wants to be woken
    # Unlike an Event it takes no Python lock, so neither Ctrl-C nor a finalizer can leave one held.
    wakeups: SimpleQueue[None] = field(default_factory=SimpleQueue)

    # By the scheduler's clock.
    submitted_at: float = 0
    first_draw_at: float = 0
    last_draw_at: float = 0
    draws: int = 0  # the end token included

    _seen: SeenTokens | None = None
    _random: random.Random | None = None
    _random_words: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.tokens)

    @property
    def first_row(self) -> int:
        """The first position whose logits are still needed."""
        return len(self.tokens) - 1 if self.scored is None else len(self.reply)

    @property
    def most_cached(self) -> int:
        """How many of its tokens may be taken from the cache."""
        return self.first_row if self.shares_prefix else 0

    def lacks(self, length: int) -> bool:
        """Whether the reply is shorter than this, and goes on."""
        return self.stop_reason is None and len(self.reply) < length

    def seen(self) -> SeenTokens:
        if self._seen is None:
            self._seen = SeenTokens(self.tokens[: self.prompt_tokens])
        self._seen.add(self.tokens[self.prompt_tokens + self._seen.reply_length :])
        return self._seen

    def random_word(self, index: int) -> int:
        """32 bits for the reply's token at `index`: the same, however often its step is run."""
        if self._random is None:
            seed = self.sampling.seed
            self._random = random.Random(None if seed is None else int(seed))
        while len(self._random_words) <= index:
            self._random_words.append(self._random.getrandbits(32))
        return self._random_words[index]

    def end(self, reason: StopReason) -> None:
        if self.stop_reason is None:
            self.stop_reason = reason
        self.wakeups.put(None)

    def fail(self, error: BaseException) -> None:
        if self.stop_reason is None:
            self.error = error
        self.end("cancelled")

    def rewind(self) -> None:
        """After a step that was cut short anywhere."""
        self.computed, self._seen = 0, None
        if self.scored is None:
            self.tokens[self.prompt_tokens :] = array("I", [token.id for token in self.reply])
        if len(self.reply) >= self.max_tokens:
            self.end(self.limit)
        self.wakeups.put(None)


class Work(NamedTuple):
    """One sequence's share of a step."""

    sequence: SequenceState
    start: int
    end: int
    rows: int  # how many of the last positions need logits
