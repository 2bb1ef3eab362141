"""Continuous batching: which tokens of which requests go into each step."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gqa_compiler.generation.executor import Executor, Limits, Unread
from gqa_compiler.generation.host_sampler import with_logprobs
from gqa_compiler.generation.sampler import Masks, Sampler
from gqa_compiler.generation.sequence import SequenceState, Token, Work
from gqa_compiler.support.errors import GqaError

_SCORED_ROWS = 128  # in one step, since each is a row of logits on the host


class QueueFull(GqaError):
    """As many requests wait as `max_waiting` allows. The same request may succeed later."""


@dataclass(frozen=True)
class Counters:
    running: int
    waiting: int
    blocks: int  # allocated so far
    free_blocks: int  # that no request holds
    cached_blocks: int  # free ones that still hold a prefix
    # Totals.
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    evictions: int
    steps: int


class _Launched(NamedTuple):
    batch: list[SequenceState]
    rows: list[SequenceState]  # the owner of each row of logits
    logits: Any
    drawn: list[Any]  # empty until the sampler is launched too


class Scheduler:
    """First come, first served. Only `add` and `counters` may be called during a step."""

    def __init__(self, start: Callable[[], tuple[Executor, Sampler]], limits: Limits) -> None:
        self._start, self._limits = start, limits
        self._executor, self._sampler = start()
        # Oldest first. The youngest is evicted first, so those that run are always at the front.
        self.queue: list[SequenceState] = []
        self._running = 0
        self._out_of_room = False  # so nothing is admitted until a sequence leaves
        self._unread: _Launched | None = None
        self.ended: deque[SequenceState] = deque()  # and may still be in the queue
        # Ctrl-C or a fork can stop a call anywhere. The next one finds this set, and starts over.
        self.is_torn = False
        self._involved: list[SequenceState] = []  # in what is being done, should it fail
        self._suspects: set[SequenceState] = set()  # were in a step that failed
        self._spoiled: set[SequenceState] = set()  # have just got logits of NaN
        self._clock = self._clock_offset = 0.0  # seconds spent in steps
        self.step_seconds = 0.0  # of the latest
        self._prompt_tokens = self._cached_tokens = self._generated_tokens = 0
        self._evictions = self._steps = 0

    @property
    def _places(self) -> int:
        """How many sequences may run now."""
        return self._running if self._out_of_room else self._limits.max_batch

    def add(self, sequence: SequenceState) -> None:
        most = self._limits.max_waiting
        if most is not None and len(self.queue) >= self._places + most:
            raise QueueFull(f"The queue is full: the limit is {most} waiting requests.")
        sequence.submitted_at = self._clock
        self.queue.append(sequence)

    def counters(self) -> Counters:
        running = self._running
        return Counters(
            running,
            max(len(self.queue) - running, 0),
            *self._executor.block_counts(),
            self._prompt_tokens,
            self._cached_tokens,
            self._generated_tokens,
            self._evictions,
            self._steps,
        )

    def step(self) -> None:
        self._clock_offset = self._clock - perf_counter()
        self.tidy()
        self.is_torn = True
        try:
            self._advance()
        except Exception as error:
            self._blame(error)
        else:
            self.is_torn = bool(self._spoiled)
        before, self._clock = self._clock, self._clock_offset + perf_counter()
        self.step_seconds = self._clock - before
        self.tidy()

    def tidy(self) -> None:
        """Frees what the sequences that have ended hold."""
        if self.is_torn:
            self._start_over()
        while self.ended:
            self.is_torn = True
            self._remove(self.ended.popleft())
            self.is_torn = False

    def _remove(self, sequence: SequenceState) -> None:
        sequence.end("cancelled")  # unless it has a reason already
        try:
            index = self.queue.index(sequence)
        except ValueError:  # it was refused, or has ended twice
            return
        if index < self._running:
            self._executor.release(sequence)
            self._running -= 1
        del self.queue[index]
        self._suspects.discard(sequence)
        self._out_of_room = False
        if sequence.notify is not None:
            with suppress(Exception):  # the request is over, so there is nothing to fail
                sequence.notify()

    def _start_over(self) -> None:
        self._running, self._out_of_room, self._unread, self._involved = 0, False, None, []
        self._spoiled.clear()
        self._executor, self._sampler = self._start()
        for sequence in self.queue[:]:
            sequence.rewind()
            if sequence.stop_reason is not None:
                self.ended.append(sequence)
        self.is_torn = False

    def fail(self, sequence: SequenceState, error: BaseException) -> None:
        sequence.fail(error)
        self.ended.append(sequence)

    def _blame(self, error: Exception) -> None:
        """A sequence fails only by a step of its own. After a shared one, each runs alone once."""
        involved = set(self._involved)
        if len(involved) > 1:
            self._suspects |= involved
            return
        if isinstance(error, GqaError):
            error.__traceback__ = None  # its frames would keep the old cache's memory
        for sequence in involved or self.queue[:]:
            sequence.fail(error)

    def _advance(self) -> None:
        """On a GPU, the host reads a step and plans the one after it while another runs."""
        earlier, self._unread, self._involved = self._unread, None, []
        batch = [] if earlier and self._suspects else self._plan(earlier.rows if earlier else [])
        self._involved = [work.sequence for work in batch] + (earlier.batch if earlier else [])
        launched = self._launch(batch, earlier) if batch else None
        if earlier:
            self._deliver(earlier)
        if launched is None:
            return
        if rows := launched.rows:  # only now, since penalties and masks need the earlier tokens
            launched.drawn.extend(self._sampler.launch(launched.logits, rows, self._masks(rows)))
        if self._limits.runs_ahead:
            self._unread = launched
        else:
            self._deliver(launched)

    # Planning.

    def _plan(self, unread: list[SequenceState]) -> list[Work]:
        """A token for everything that decodes, and a chunk of prompts in the order they came."""
        limits, queue, batch = self._limits, self.queue, list[Work]()
        ahead = {sequence for sequence in unread if sequence.scored is None}
        decodes = any(
            first in ahead or (first.reply and first.scored is None)
            for first in queue[: min(self._running, 1)]
        )
        budget = limits.chunk_beside_decoding if decodes else limits.chunk
        if limits.decodes_fill_chunk:
            budget = max(budget - self._running * decodes, budget // 2)
        index = 0
        while index < self._running or (budget > 0 and self._admit_next(batch)):
            sequence = queue[index]
            index += 1
            if sequence in ahead:  # without room it misses this step, and evicts in the next
                self._involved = [sequence]
                goes_on = len(sequence.reply) + 1 < sequence.max_tokens
                if goes_on and self._executor.extend(sequence, 1):
                    batch.append(Work(sequence, sequence.computed, sequence.computed + 1, 1))
                continue
            count = len(sequence.tokens) - sequence.computed
            is_prompt = count > 1 or not sequence.reply
            if is_prompt:
                count = min(count, budget if sequence.scored is None else min(budget, _SCORED_ROWS))
            if count > 0 and (work := self._fit(sequence, count)):
                batch.append(work)
                budget -= (work.end - work.start) * is_prompt
        if self._suspects:
            return [work for work in batch if work.sequence in self._suspects][:1] or batch
        return batch

    def _admit_next(self, batch: list[Work]) -> bool:
        if self._out_of_room or self._running >= min(len(self.queue), self._limits.max_batch):
            return False
        sequence = self.queue[self._running]
        self._involved = [sequence]
        if self._executor.will_cache(sequence, batch):
            return False
        if not self._executor.admit(sequence):
            self._lacks_room(sequence)
            return False
        self._running += 1
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
            self._prompt_tokens += sequence.prompt_tokens
            self._cached_tokens += sequence.computed
        return True

    def _fit(self, sequence: SequenceState, count: int) -> Work | None:
        """Evicts younger sequences, and then this one, until there is room."""
        self._involved = [sequence]
        while not (granted := self._executor.extend(sequence, count)):
            self._running -= 1
            youngest = self.queue[self._running]
            self._executor.release(youngest)
            youngest.computed = 0
            self._evictions += 1
            self._lacks_room(youngest)
            if youngest is sequence:
                return None
        start, end = sequence.computed, sequence.computed + granted
        return Work(sequence, start, end, max(end - max(start, sequence.first_row), 0))

    def _lacks_room(self, sequence: SequenceState) -> None:
        self._out_of_room = True
        if not self._running:
            message = (
                f"Not enough memory for a cache of {len(sequence.tokens)} tokens. The budget, "
                f"cache_bytes, is {self._limits.cache_bytes:,}."
            )
            self.fail(sequence, GqaError(message))

    # Running.

    def _launch(self, batch: list[Work], earlier: _Launched | None) -> _Launched:
        unread = Unread(earlier.rows, earlier.drawn[0]) if earlier and earlier.rows else None
        logits = self._executor.launch(batch, unread)
        rows = []
        for sequence, _, end, count in batch:
            sequence.computed = end
            rows += [sequence] * count
        self._steps += 1
        return _Launched([work.sequence for work in batch], rows, logits, [])

    def _masks(self, rows: list[SequenceState]) -> Masks:
        masks = {}
        for row, sequence in enumerate(rows):
            if sequence.allowed is None or sequence.stop_reason is not None:
                continue
            try:
                reply = sequence.tokens[sequence.prompt_tokens :].tolist()
                if (mask := sequence.allowed(reply)) is not None:
                    masks[row] = _checked_mask(mask, self._limits.vocabulary)
            except Exception as error:
                self.fail(sequence, error)
        return masks

    def _deliver(self, launched: _Launched) -> None:
        if not launched.rows:
            self._executor.read(launched.logits)  # for its faults
            return
        tokens, logprobs = self._sampler.read(launched.drawn)
        now, logits = self._clock_offset + perf_counter(), None
        for row, sequence in enumerate(launched.rows):
            if sequence.stop_reason is not None or sequence in self._spoiled:
                continue
            logprob, top = logprobs[row], sequence.logprobs
            if logprob != logprob:  # NaN
                logits = self._executor.read(launched.logits) if logits is None else logits
                self._draw_failed(sequence, logits[row])
                continue
            if top is None:
                token = Token(tokens[row])
            elif top or logprob is None or sequence.scored is not None:
                logits = self._executor.read(launched.logits) if logits is None else logits
                chosen = sequence.scored[len(sequence.reply)] if sequence.scored else tokens[row]
                token = with_logprobs(chosen, logits[row], top, Token(tokens[row], logprob))
            else:
                token = Token(tokens[row], logprob)
            self._accept(sequence, token, now)
        if self._suspects:
            self._suspects.difference_update(launched.rows)

    def _draw_failed(self, sequence: SequenceState, logits: Any) -> None:
        """Attention spreads a NaN to earlier tokens of its chunk, which others may have shared."""
        if np.isnan(logits).any():
            self._spoiled.add(sequence)
            if sequence.shares_prefix:
                sequence.shares_prefix = False
                return
        self.fail(sequence, GqaError(_no_token(sequence, self._limits)))

    def _accept(self, sequence: SequenceState, token: Token, now: float) -> None:
        if not sequence.draws:
            sequence.first_draw_at = now
        sequence.last_draw_at = now
        sequence.draws += 1
        if token.id in sequence.end_tokens:
            sequence.end("end_token")
        else:
            sequence.reply.append(token)
            if sequence.scored is None:
                sequence.tokens.append(token.id)
                self._generated_tokens += 1
            try:
                if sequence.stop is not None and sequence.stop(token.id):
                    sequence.end("stop")
                elif len(sequence.reply) == sequence.max_tokens:
                    sequence.end(sequence.limit)
                elif sequence.notify is not None:
                    sequence.notify()
            except Exception as error:
                sequence.fail(error)
            if len(sequence.reply) == sequence.awaited:
                sequence.wakeups.put(None)
        if sequence.stop_reason is not None:
            self.ended.append(sequence)


def _checked_mask(mask: Any, vocabulary: int | None) -> Any:
    words = np.array(mask).reshape(-1)  # a copy, since its owner may fill one buffer for many
    if words.dtype not in (np.int32, np.uint32):
        raise GqaError(f"A mask of allowed tokens must be int32, not {words.dtype}.")
    if vocabulary is not None and words.size != (expected := -(-vocabulary // 32)):
        raise GqaError(f"A mask of allowed tokens must have {expected} words, not {words.size}.")
    return words.view(np.int32)


def _no_token(sequence: SequenceState, limits: Limits) -> str:
    masked = ", or the mask allows none" if sequence.allowed is not None else ""
    message = f"No token is likeliest: the model's logits contain nan or inf{masked}."
    if limits.cache_may_overflow:
        message += (
            " A key or value beyond 65,504 overflows --kv-cache float16, so try compiling"
            " without that option."
        )
    return message
