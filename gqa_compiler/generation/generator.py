"""The generation loop: a prompt goes in and text comes out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from gqa_compiler.generation.chat import Message
from gqa_compiler.generation.config import ModelConfig
from gqa_compiler.generation.decoder import Decoder
from gqa_compiler.generation.defaults import MAX_TOKENS, PREFILL_CHUNK
from gqa_compiler.generation.sampling import Sampling
from gqa_compiler.generation.stream import Completion, TextStream
from gqa_compiler.generation.text import TextCodec
from gqa_compiler.generation.tokenizer import TOKENIZER_FILE
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.fork_safe import cached_property
from gqa_compiler.support.progress import Progress
from gqa_compiler.targets.registry import load

GREEDY = Sampling()
_JOINED_TABLES = (
    " This export leaves the switch to its long rotary table to its provider's kernels. An export"
    " for the CPU or CUDA has the whole context."
)


class TextGenerator:
    """Generates from a loaded language model, and keeps its cache from one call to the next."""

    def __init__(
        self, model: Model | str | os.PathLike[str], *, prefill_chunk: int = PREFILL_CHUNK
    ) -> None:
        """Takes a loaded model, or an artifact's folder to load."""
        if isinstance(model, str | os.PathLike):
            model = load(model)
        if not hasattr(model, "companions"):
            raise GqaError(
                "TextGenerator takes an artifact's folder or what `load` returns, not a value of "
                f"type {type(model).__name__}."
            )
        self._model, self._config = model, ModelConfig.of(model)
        self._decoder = Decoder(model, self._config, prefill_chunk)

    def generate(self, prompt: str | Sequence[Message], **options: Any) -> Completion:
        """The whole reply at once. Takes the options of `stream`."""
        return self.stream(prompt, **options).finish()

    def stream(
        self,
        prompt: str | Sequence[Message],
        *,
        max_tokens: int = MAX_TOKENS,
        sampling: Sampling = GREEDY,
        system: str | None = None,
        raw: bool = False,
        progress: Progress | None = None,
    ) -> TextStream:
        """Replies to a user's text or a list of messages. `raw` skips the chat template."""
        codec = self._codec
        if not prompt:
            raise GqaError("The prompt is empty.")
        if isinstance(prompt, str) and system is None and (raw or not codec.has_template):
            tokens = context = codec.encode(prompt)
        elif raw:
            raise GqaError("A raw prompt is plain text, with no system prompt and no messages.")
        else:
            # A reply is a text of its own, whereas raw text goes on from its prompt.
            tokens, context = codec.encode_chat(_conversation(prompt, system)), []
        count = self._token_budget(len(tokens), max_tokens)
        return TextStream(
            self._steps(tokens, count, sampling, progress),
            partial(codec.decode, context=context),
            prompt_tokens=len(tokens),
            end_tokens=self._end_tokens,
            limit="max_tokens" if count == max_tokens else "context_length",
        )

    def stream_tokens(
        self, tokens: Sequence[int], *, max_tokens: int = MAX_TOKENS, sampling: Sampling = GREEDY
    ) -> Iterator[int]:
        """Continues a sequence of token ids, up to an end token. Needs no tokenizer."""
        if not all(isinstance(token, int | np.integer) and 0 <= token < 2**31 for token in tokens):
            raise GqaError("Token ids must be a flat sequence of integers from 0 to 2**31 - 1.")
        steps = self._steps(tokens, self._token_budget(len(tokens), max_tokens), sampling, None)
        return takewhile(lambda token: token not in self._end_tokens, steps)

    @cached_property
    def _codec(self) -> TextCodec:
        return TextCodec(self._model.folder, self._model.companions)

    @cached_property
    def _end_tokens(self) -> frozenset[int]:
        named = self._codec.end_token if TOKENIZER_FILE in self._model.companions else None
        return self._config.end_tokens if named is None else self._config.end_tokens | {named}

    def _token_budget(self, prompt_tokens: int, max_tokens: int) -> int:
        if max_tokens < 1:
            raise GqaError(f"The number of tokens to generate must be 1 or more, not {max_tokens}.")
        if prompt_tokens == 0:
            raise GqaError("The prompt is empty: it has no tokens.")
        context = self._decoder.context_length
        if context is None:
            return max_tokens
        if prompt_tokens >= context:
            advice = _JOINED_TABLES if context == self._config.rotary_limit else ""
            raise GqaError(
                f"The prompt has {prompt_tokens} tokens, which leaves no room for a reply within "
                f"the model's context length of {context}.{advice}"
            )
        return min(max_tokens, context - prompt_tokens)

    def _steps(
        self, prompt: Sequence[int], count: int, sampling: Sampling, progress: Progress | None
    ) -> Iterator[int]:
        self._decoder.reserve(len(prompt) + count)
        rng = np.random.default_rng(sampling.seed)
        tokens = np.array(prompt, np.int64)
        for _ in range(count):
            token = sampling.choose(self._decoder.next_logits(tokens, progress), rng)
            yield token
            tokens, progress = np.concatenate((tokens, (token,))), None


def _conversation(prompt: str | Sequence[Message], system: str | None) -> list[Message]:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if system is not None:
        messages.insert(0, {"role": "system", "content": system})
    for message in messages:
        if not isinstance(message, Mapping) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            raise GqaError(f'A message needs a "role" and a "content" string: {message!r:.80}')
    return list(messages)
