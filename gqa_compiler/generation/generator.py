"""A prompt goes in and text comes out."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gqa_compiler.generation.config import ModelConfig, model_sampling
from gqa_compiler.generation.defaults import MAX_TOKENS
from gqa_compiler.generation.engine import Engine, check_count
from gqa_compiler.generation.grammar import Guide, Schema, Vocabulary
from gqa_compiler.generation.messages import Message, Tool, checked_conversation
from gqa_compiler.generation.prompt import ToolChoice, chat_prompt, checked_stops, raw_prompt
from gqa_compiler.generation.reply import ReplyReader
from gqa_compiler.generation.request import Request
from gqa_compiler.generation.sampling import Sampling
from gqa_compiler.generation.scheduler import Counters
from gqa_compiler.generation.sequence import AllowedTokens, SequenceState, StopReason
from gqa_compiler.generation.stream import Completion, TextStream
from gqa_compiler.generation.text import TextCodec
from gqa_compiler.generation.tokenizer import TOKENIZER_FILE
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.errors import ContextFull, GqaError
from gqa_compiler.support.fork_safe import cached_property
from gqa_compiler.support.progress import Progress
from gqa_compiler.targets.registry import load

GREEDY = Sampling()
_JOINED_TABLES = (
    " This export leaves the switch to its long rotary table to its provider's kernels. An export"
    " for the CPU or CUDA has the whole context."
)


class TextGenerator:
    """Generates from a loaded language model. Requests from any thread run in one batch."""

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        *,
        prefill_chunk: int | None = None,
        max_batch: int | None = None,
        max_waiting: int | None = None,
        cache_bytes: int | None = None,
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
        engine = Engine(
            model,
            self._config,
            prefill_chunk=prefill_chunk,
            max_batch=max_batch,
            max_waiting=max_waiting,
            cache_bytes=cache_bytes,
        )
        self._driver = engine.driver
        self.context_length, self.vocabulary_size = engine.context_length, engine.vocabulary_size

    def generate(
        self, prompt: str | Sequence[Message] | Sequence[int], **options: Any
    ) -> Completion:
        """The whole reply at once. Takes the options of `stream`."""
        return self.stream(prompt, **options).finish()

    def generate_batch(
        self,
        prompts: Iterable[str | Sequence[Message]],
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> list[Completion]:
        """A reply to each prompt, in order. Takes the options of `stream`."""
        if isinstance(prompts, str):
            raise GqaError("generate_batch takes a list of prompts. For one prompt, use generate.")
        streams, completions = list[TextStream](), list[Completion]()
        try:
            for prompt in prompts:
                streams.append(self.stream(prompt, **options))
            for stream in streams:
                if progress:
                    progress(f"Generating: {len(completions)} of {len(streams)} replies")
                completions.append(stream.finish())
        finally:
            for stream in streams:
                stream.cancel()
        return completions

    def stream(
        self,
        prompt: str | Sequence[Message] | Sequence[int],
        *,
        max_tokens: int = MAX_TOKENS,
        sampling: Sampling = GREEDY,
        system: str | None = None,
        raw: bool = False,
        stop: str | Sequence[str] | None = None,
        json_schema: Schema | None = None,
        tools: Sequence[Tool] | None = None,
        tool_choice: ToolChoice = "auto",
        template_args: Mapping[str, Any] | None = None,
        split_reasoning: bool = False,
        logprobs: int | None = None,
        notify: Callable[[], object] | None = None,
        progress: Progress | None = None,
    ) -> TextStream:
        """Replies to a user's text or a list of messages. `raw` continues text or token ids."""
        codec, stops = self._codec, checked_stops(stop)
        given = _checked_prompt(prompt, raw)
        is_plain = system is None and not tools and not template_args and tool_choice == "auto"
        if is_plain and isinstance(given, str) and (raw or not codec.has_template):
            ready = raw_prompt(codec, codec.encode(given), stops, json_schema)
        elif not raw:
            conversation = checked_conversation(given, system, tools, template_args)
            ready = chat_prompt(
                codec, conversation, stops, json_schema, tool_choice, split_reasoning
            )
        elif is_plain and not isinstance(given[0], Mapping):
            ready = raw_prompt(codec, self._checked(given).tolist(), stops, json_schema)
        else:
            raise GqaError(
                "A raw prompt is plain text, with no system prompt and no messages, tools or "
                "template variables."
            )
        request = self.submit(
            ready.tokens,
            max_tokens=max_tokens,
            sampling=sampling,
            logprobs=logprobs,
            allowed=None if ready.grammar is None else Guide(self._vocabulary, ready.grammar),
            # A reader of its own, since the stream's may lag behind or be in another thread.
            stop=ReplyReader(ready.reply).stops_at if stops else None,
            notify=notify,
            progress=progress,
        )
        return TextStream(request, ready.reply, logprobs=logprobs is not None)

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character."""
        alone = self._codec.spell([token])
        if "\ufffd" in alone:
            return self._vocabulary.tokenizer.decode_bytes([token])
        return self._codec.spell([token, token])[len(alone) :].encode()  # with its leading space

    def stream_tokens(
        self, tokens: Sequence[int], *, max_tokens: int = MAX_TOKENS, sampling: Sampling = GREEDY
    ) -> Iterator[int]:
        """Continues a sequence of token ids, up to an end token. Needs no tokenizer."""
        return (token.id for token in self.submit(tokens, max_tokens=max_tokens, sampling=sampling))

    def submit(
        self,
        tokens: Sequence[int],
        *,
        max_tokens: int = MAX_TOKENS,
        sampling: Sampling = GREEDY,
        logprobs: int | None = None,
        allowed: AllowedTokens | None = None,
        stop: Callable[[int], bool] | None = None,
        notify: Callable[[], object] | None = None,
        progress: Progress | None = None,
    ) -> Request:
        """Queues token ids without waiting.

        `allowed`, `stop` and `notify` are called by the thread that runs the steps. With `notify`,
        the request runs whether or not it is read.
        """
        if not isinstance(sampling, Sampling):
            raise GqaError(f"sampling must be a Sampling, not a {type(sampling).__name__}.")
        check_count("logprobs", logprobs, 0)
        prompt = self._checked(tokens)
        count = self._token_budget(len(prompt), max_tokens)
        limit: StopReason = "max_tokens" if count == max_tokens else "context_length"
        sequence = SequenceState(
            prompt, count, sampling, limit, self.end_tokens, logprobs, allowed, stop, notify
        )
        return Request(self._driver, sequence, progress)

    def score(self, text: str | Sequence[int], *, progress: Progress | None = None) -> list[float]:
        """The log-probability of each token but the first, given those before it."""
        tokens = self._checked(self._codec.encode(text) if isinstance(text, str) else text)
        if not tokens:
            raise GqaError("The text is empty: it has no tokens.")
        if self.context_length is not None and len(tokens) > self.context_length:
            raise GqaError(
                f"The text has {len(tokens)} tokens, more than the model's context length of "
                f"{self.context_length}."
            )
        if len(tokens) == 1:
            return []
        sequence = SequenceState(
            tokens[:-1], len(tokens) - 1, GREEDY, logprobs=0, scored=tokens[1:]
        )
        scored = Request(self._driver, sequence, progress).wait()
        return [token.logprob for token in scored if token.logprob is not None]

    def counters(self) -> Counters:
        return self._driver.counters()

    @property
    def has_chat_template(self) -> bool:
        return self._codec.has_template

    @cached_property
    def model_sampling(self) -> Sampling:
        """What the model's own files recommend."""
        return model_sampling(self._model)

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        named = self._codec.end_token if TOKENIZER_FILE in self._model.companions else None
        return self._config.end_tokens if named is None else self._config.end_tokens | {named}

    @cached_property
    def _codec(self) -> TextCodec:
        return TextCodec(self._model.folder, self._model.companions, self.context_length)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return self._codec.vocabulary(self.vocabulary_size, self.end_tokens)

    def _checked(self, tokens: Sequence[int]) -> array[int]:
        given = tokens.tolist() if isinstance(tokens, np.ndarray) else list(tokens)
        size = self.vocabulary_size or 2**31
        try:
            ids = array("I", given)
            if np.frombuffer(ids, np.uint32).max(initial=0) < size:
                return ids
        except TypeError:
            raise GqaError("Token ids must be a flat sequence of integers.") from None
        except OverflowError:
            pass
        outside = next(token for token in given if not 0 <= token < size)
        raise GqaError(f"Token ids must be integers from 0 to {size - 1}, not {outside}.")

    def _token_budget(self, prompt_tokens: int, max_tokens: int) -> int:
        if max_tokens is None:
            raise GqaError("max_tokens must be a number. Leave it out for the default.")
        check_count("The number of tokens to generate", max_tokens, 1)
        if prompt_tokens == 0:
            raise GqaError("The prompt is empty: it has no tokens.")
        context = self.context_length
        if context is None:
            return max_tokens
        if prompt_tokens >= context:
            advice = _JOINED_TABLES if context == self._config.rotary_limit else ""
            raise ContextFull(
                f"The prompt has {prompt_tokens} tokens, which leaves no room for a reply within "
                f"the model's context length of {context}.{advice}"
            )
        return min(max_tokens, context - prompt_tokens)


def _checked_prompt(prompt: object, raw: bool) -> Any:
    if isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
        raise GqaError(f"A prompt is a text or a list of messages, not {prompt!r:.80}.")
    given = prompt if isinstance(prompt, str) else list(prompt)
    if not given:
        raise GqaError("The prompt is empty.")
    if not raw and isinstance(given, list) and all(isinstance(part, str) for part in given):
        raise GqaError("The prompt is a list of texts. For several prompts, use generate_batch.")
    if not raw and isinstance(given[0], int | np.integer):
        raise GqaError("A prompt of token ids needs raw=True.")
    return given
