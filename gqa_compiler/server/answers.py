"""Replies in OpenAI's shapes, whole and in chunks."""

from __future__ import annotations

import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from gqa_compiler.generation.sequence import Token
from gqa_compiler.generation.stream import Completion, Delta
from gqa_compiler.server.parameters import ChatParameters, Object, Parameters, TextParameters

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Answer(ABC):
    prefix: ClassVar[str]
    whole_kind: ClassVar[str]
    chunk_kind: ClassVar[str]

    def __init__(
        self, asked: Parameters, model: str, token_bytes: Callable[[int], bytes], logprobs: bool
    ) -> None:
        self._asked, self._token_bytes, self._has_logprobs = asked, token_bytes, logprobs
        name = f"{self.prefix}-{secrets.token_hex(12)}"
        self._head = {"id": name, "created": int(time.time()), "model": model}

    def whole(self, completions: Sequence[Completion]) -> Object:
        choices = [
            self._choice(index, self._content(each), each.logprobs or [], each)
            for index, each in enumerate(completions)
        ]
        usage = self._usage(completions)
        return self._head | {"object": self.whole_kind, "choices": choices, "usage": usage}

    def chunks(self, index: int, delta: Delta, end: Completion | None) -> list[Object]:
        """With `end`, the choice's last ones."""
        choices = []
        if delta.text or delta.reasoning or (delta.tokens and self._has_logprobs):
            choices.append(self._choice(index, self._change(delta), delta.tokens))
        if end is not None:
            *changes, last = self._closing(end)
            choices += [self._choice(index, change) for change in changes]
            choices.append(self._choice(index, last, None, end))
        return [self._chunk([choice]) for choice in choices]

    def first_chunks(self) -> list[Object]:
        return []

    def last_chunks(self, completions: Sequence[Completion]) -> list[Object]:
        if not self._asked.stream_options.include_usage:
            return []
        return [self._chunk([]) | {"usage": self._usage(completions)}]

    def _chunk(self, choices: list[Object]) -> Object:
        usage = {"usage": None} if self._asked.stream_options.include_usage else {}
        return self._head | {"object": self.chunk_kind, "choices": choices} | usage

    def _choice(
        self,
        index: int,
        content: Object,
        tokens: list[Token] | None = None,
        end: Completion | None = None,
    ) -> Object:
        has_logprobs = self._has_logprobs and tokens is not None
        return content | {
            "index": index,
            "logprobs": self._logprobs(index, tokens or []) if has_logprobs else None,
            "finish_reason": end and _finish_reason(end),
        }

    def _usage(self, completions: Sequence[Completion]) -> Object:
        prompts = completions[:: self._asked.n]
        read = sum(completion.prompt_tokens for completion in prompts)
        written = sum(len(completion.tokens) for completion in completions)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(c.cached_tokens for c in prompts)},
        }

    def _name(self, token: int) -> str:
        return self._token_bytes(token).decode(errors="backslashreplace")

    @abstractmethod
    def _content(self, completion: Completion) -> Object: ...

    @abstractmethod
    def _change(self, delta: Delta) -> Object: ...

    @abstractmethod
    def _closing(self, completion: Completion) -> list[Object]: ...

    @abstractmethod
    def _logprobs(self, index: int, tokens: list[Token]) -> Object: ...


class ChatAnswer(Answer):
    prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, asked: ChatParameters, model: str, token_bytes: Callable[[int], bytes]):
        super().__init__(asked, model, token_bytes, asked.logprobs)
        self._most_calls = None if asked.parallel_tool_calls else 1

    def first_chunks(self) -> list[Object]:
        role = {"delta": {"role": "assistant", "content": ""}}
        return [self._chunk([self._choice(index, role)]) for index in range(self._asked.n)]

    def _content(self, completion: Completion) -> Object:
        calls = completion.tool_calls[: self._most_calls]
        return {"message": replace(completion, tool_calls=calls).message | {"refusal": None}}

    def _change(self, delta: Delta) -> Object:
        parts = {"reasoning_content": delta.reasoning, "content": delta.text}
        return {"delta": {name: part for name, part in parts.items() if part}}

    def _closing(self, completion: Completion) -> list[Object]:
        calls = enumerate(completion.tool_calls[: self._most_calls])
        deltas = [{"tool_calls": [{"index": index} | call.for_openai()]} for index, call in calls]
        return [{"delta": delta} for delta in [*deltas, {}]]

    def _logprobs(self, index: int, tokens: list[Token]) -> Object:
        def entry(token: int, logprob: float | None) -> Object:
            name, content = self._name(token), list(self._token_bytes(token))
            return {"token": name, "bytes": content, "logprob": _finite(logprob)}

        entries = [
            entry(token.id, token.logprob) | {"top_logprobs": [entry(*top) for top in token.top]}
            for token in tokens
        ]
        return {"content": entries, "refusal": None}


class TextAnswer(Answer):
    prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, asked: TextParameters, model: str, token_bytes: Callable[[int], bytes]):
        super().__init__(asked, model, token_bytes, asked.logprobs is not None)
        self._characters: Counter[int] = Counter()  # of each choice so far

    def _content(self, completion: Completion) -> Object:
        return {"text": completion.text}

    def _change(self, delta: Delta) -> Object:
        return {"text": delta.text}

    def _closing(self, completion: Completion) -> list[Object]:
        return [{"text": ""}]

    def _logprobs(self, index: int, tokens: list[Token]) -> Object:
        offsets = []
        for token in tokens:
            offsets.append(self._characters[index])
            self._characters[index] += sum(b & 0xC0 != 0x80 for b in self._token_bytes(token.id))
        tops: list[Any] = [[*token.top, (token.id, token.logprob)] for token in tokens]
        return {
            "tokens": [self._name(token.id) for token in tokens],
            "token_logprobs": [_finite(token.logprob) for token in tokens],
            "top_logprobs": [{self._name(t): _finite(p) for t, p in top} for top in tops],
            "text_offset": offsets,
        }


def _finish_reason(completion: Completion) -> str:
    if completion.stop_reason in ("max_tokens", "context_length"):
        return "length"
    return "tool_calls" if completion.tool_calls else "stop"


def _finite(logprob: float | None) -> float:
    assert logprob is not None
    return max(float(logprob), _IMPOSSIBLE)
