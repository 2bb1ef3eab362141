"""One reply while it is generated, and once it is complete."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gqa_compiler.generation.reply import ReplyFormat, ReplyReader
from gqa_compiler.generation.request import Request
from gqa_compiler.generation.sequence import StopReason, Token
from gqa_compiler.generation.tool_calls import ToolCall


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
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of its conversation, in OpenAI's shape."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["content"] = self.text or None
            message["tool_calls"] = [call.for_openai() for call in self.tool_calls]
        return message


class Delta(NamedTuple):
    """What some more tokens add to a reply."""

    tokens: list[Token]
    reasoning: str
    text: str


class TextStream(Iterator[str]):
    """Yields the reply's text piece by piece. Dropping it cancels the request."""

    def __init__(self, request: Request, form: ReplyFormat, *, logprobs: bool) -> None:
        self._request, self._format, self._logprobs = request, form, logprobs
        self._start_reading()

    def __next__(self) -> str:
        for delta in self.deltas():
            if delta.text:
                return delta.text
        raise StopIteration

    def deltas(self) -> Iterator[Delta]:
        """Waits for each token in turn. Unlike the text alone, these show the reasoning."""
        while not self.is_read:
            token = next(self._request, None)
            yield self._read([] if token is None else [token], is_last=token is None)

    def take(self) -> Delta:
        """What has come since the last call, without waiting."""
        done = self.done
        tokens = self._request.take()
        return self._read(tokens, is_last=done and not tokens)

    @property
    def done(self) -> bool:
        """Whether the model has finished. `is_read` follows once all of it has been taken."""
        return self._request.done

    def cancel(self) -> None:
        """From any thread. `finish` then gives the reply so far."""
        self._request.cancel()

    def finish(self) -> Completion:
        """Generates what is left, and returns the whole reply."""
        request = self._request
        reply = request.wait()
        if self._is_torn:
            self._start_reading()
        self._read(reply[self._count :], is_last=True)
        assert request.stop_reason is not None
        return Completion(
            "".join(self._text),
            [token.id for token in reply],
            request.prompt_tokens,
            "stop" if self._reader.has_stopped else request.stop_reason,
            request.prefill_seconds,
            request.decode_seconds,
            request.decode_steps,
            request.cached_tokens,
            reply if self._logprobs else None,
            "".join(self._reasoning),
            self._reader.tool_calls,
        )

    def _start_reading(self) -> None:
        self._reader = ReplyReader(self._format)
        self._reasoning: list[str] = []
        self._text: list[str] = []
        self._count, self.is_read, self._is_torn = 0, False, False

    def _read(self, tokens: list[Token], *, is_last: bool) -> Delta:
        if self.is_read:
            return Delta([], "", "")
        try:
            parts = [self._reader.feed(token.id) for token in tokens]
            parts.append(self._reader.finish() if is_last else ("", ""))
            delta = Delta(tokens, *map("".join, zip(*parts, strict=True)))
            self._reasoning.append(delta.reasoning)
            self._text.append(delta.text)
            self._count, self.is_read = self._count + len(tokens), is_last
        except BaseException:  # such as Ctrl-C
            self._is_torn = self.is_read = True
            self.cancel()
            raise
        return delta
