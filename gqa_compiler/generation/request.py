"""A submitted request, as its reader sees it."""

from __future__ import annotations

from collections.abc import Iterator

from gqa_compiler.generation.driver import Driver
from gqa_compiler.generation.sequence import SequenceState, StopReason, Token
from gqa_compiler.support.progress import Progress

_PROGRESS_SECONDS = 0.1


class Request(Iterator[Token]):
    """Yields the reply's tokens, without the end token. Dropping it cancels it."""

    def __init__(
        self, driver: Driver, sequence: SequenceState, progress: Progress | None = None
    ) -> None:
        self._driver, self._sequence, self._progress = driver, sequence, progress
        self._read = self._reported = 0
        driver.add(sequence)

    def __del__(self) -> None:
        self.cancel()

    def __next__(self) -> Token:
        reply = self._sequence.reply
        self._await(self._read + 1)
        if self._read == len(reply):
            self._raise_failure()
            raise StopIteration
        self._read += 1
        return reply[self._read - 1]

    def take(self) -> list[Token]:
        """The unread tokens, without waiting. Raises the request's failure once none is left."""
        done, tokens = self.done, self._sequence.reply[self._read :]
        self._read += len(tokens)
        if done and not tokens:
            self._raise_failure()
        return tokens

    def wait(self) -> list[Token]:
        """The whole reply, once it has ended."""
        self._await(self._sequence.max_tokens + 1)
        self._raise_failure()
        return self._sequence.reply

    def cancel(self) -> None:
        """From any thread. The tokens so far can still be read."""
        self._driver.cancel(self._sequence)

    @property
    def done(self) -> bool:
        return self._sequence.stop_reason is not None

    @property
    def stop_reason(self) -> StopReason | None:
        return self._sequence.stop_reason

    @property
    def prompt_tokens(self) -> int:
        return self._sequence.prompt_tokens

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens did not have to be run."""
        return self._sequence.cached_tokens or 0

    @property
    def prefill_seconds(self) -> float:
        """Times leave out those in which no step ran because nobody was reading."""
        return max(self._sequence.first_draw_at - self._sequence.submitted_at, 0)

    @property
    def decode_seconds(self) -> float:
        return self._sequence.last_draw_at - self._sequence.first_draw_at

    @property
    def decode_steps(self) -> int:
        return max(self._sequence.draws - 1, 0)

    def _await(self, length: int) -> None:
        sequence, progress, total = self._sequence, self._progress, self._sequence.prompt_tokens
        try:
            while sequence.lacks(length):
                reports = progress is not None and sequence.computed < total
                self._driver.advance(sequence, length, _PROGRESS_SECONDS if reports else None)
                if progress and self._reported < (computed := sequence.computed) < total:
                    self._reported = computed
                    progress(f"Reading the prompt: {computed} of {total} tokens")
        except BaseException:
            self.cancel()  # a traceback may keep this request alive for long
            raise

    def _raise_failure(self) -> None:
        if self._sequence.error is not None:
            raise self._sequence.error
