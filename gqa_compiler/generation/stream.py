"""One reply while it is generated, and once it is complete."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gqa_compiler.generation.request import Request
from gqa_compiler.generation.sequence import StopReason, Token


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: list[int]  # without the end token
    prompt_tokens: int
    stop_reason: StopReason
    prefill_seconds: float  # until the first token was chosen
    decode_seconds: float  # choosing all later tokens
    decode_steps: int
    cached_tokens: int = 0  # of the prompt
    logprobs: list[Token] | None = None  # one for each of `tokens`, if asked for


class TextStream(Iterator[str]):
    """Yields the reply piece by piece. Dropping it cancels the request."""

    def __init__(
        self, request: Request, decode: Callable[[Iterator[int]], Iterator[str]], *, logprobs: bool
    ) -> None:
        self._request, self._logprobs = request, logprobs
        self._decode, self._is_interrupted = decode, False
        self._text: list[str] = []
        self._pieces = decode(token.id for token in request)

    def __next__(self) -> str:
        try:
            self._text.append(next(self._pieces))
        except StopIteration:
            raise
        except BaseException:
            self._request.cancel()
            self._is_interrupted = True
            raise
        return self._text[-1]

    def cancel(self) -> None:
        self._request.cancel()

    def finish(self) -> Completion:
        """Generates what is left, and returns the whole reply."""
        request = self._request
        reply = request.wait()
        tokens = [token.id for token in reply]
        if self._is_interrupted:  # which ends `_pieces`
            self._text = list(self._decode(iter(tokens)))
        self._text.extend(self._pieces)
        assert request.stop_reason is not None
        return Completion(
            "".join(self._text),
            tokens,
            request.prompt_tokens,
            request.stop_reason,
            request.prefill_seconds,
            request.decode_seconds,
            request.decode_steps,
            request.cached_tokens,
            reply if self._logprobs else None,
        )
