"""Holds a reply to a JSON schema, through llguidance."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from gqa_compiler.generation.messages import Tool
from gqa_compiler.generation.tool_calls import TOOL_CALL
from gqa_compiler.support.errors import GqaError

Schema = Mapping[str, Any]
# Given free whitespace, a small model may write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NO_PARAMETERS = {"type": "object", "additionalProperties": False}


def json_grammar(schema: Schema | None, tools: Sequence[Tool]) -> str:
    """A value of `schema`, or a call of one of `tools`."""
    choices, rules = ["call"] if tools else [], _call_rules(tools) if tools else []
    if schema is not None:
        choices.append("answer")
        rules.append(f"answer: %json {_with_layout(schema)}")
    return "\n".join([f"start: {' | '.join(choices)}", *rules])


def text_and_calls_grammar(
    tools: Sequence[Tool], opener: int, closer: int, others: Collection[int]
) -> str:
    """Any text and any of the `others`. Calls stand between two tokens, and nowhere else."""
    items = [f'<[{opener}]> "\\n" call "\\n" <[{closer}]>', *(f"<[{token}]>" for token in others)]
    return "\n".join(
        [
            f"start: TEXT? (({' | '.join(items)}) TEXT?)*",
            f"TEXT: /(?s:.+)/ & ~/(?s:.*){TOOL_CALL}(?s:.*)/",
            *_call_rules(tools),
        ]
    )


def _call_rules(tools: Sequence[Tool]) -> list[str]:
    """A rule for each schema, so that each keeps its own `$ref`s."""
    choices, rules = [], []
    for index, function in enumerate(tool["function"] for tool in tools):
        head = f'{{"name": {json.dumps(function["name"], ensure_ascii=False)}, "arguments": '
        choices.append(f'{json.dumps(head, ensure_ascii=False)} arguments_{index} "}}"')
        schema = {"type": "object", **(function.get("parameters") or _NO_PARAMETERS)}
        rules.append(f"arguments_{index}: %json {_with_layout(schema)}")
    return [f"call: {' | '.join(choices)}", *rules]


def _with_layout(schema: Schema) -> str:
    try:
        return json.dumps({"x-guidance": _LAYOUT, **schema}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise GqaError(f"A JSON schema must be a JSON object: {error}") from error


class Vocabulary:
    """The bytes of every token, indexed for llguidance. This takes up to a second."""

    def __init__(self, tokenizer: Any, size: int | None, end_tokens: Collection[int]) -> None:
        self.size = size or tokenizer.get_vocab_size()
        self.end_tokens = sorted(token for token in end_tokens if 0 <= token < self.size)
        try:
            self.tokenizer = LLTokenizer(
                tokenizer.to_str(),
                n_vocab=max(self.size, tokenizer.get_vocab_size()),
                eos_token=self.end_tokens or None,
            )
        except ValueError as error:
            raise GqaError(f"llguidance cannot read this tokenizer: {error}") from error


class Guide:
    """One reply's way through a grammar. Called with the reply, it gives the allowed tokens."""

    def __init__(self, vocabulary: Vocabulary, grammar: str) -> None:
        if not vocabulary.end_tokens:
            raise GqaError("A JSON schema needs a model whose files name an end token.")
        limits = LLParserLimits(verbose_errors=False)
        try:
            self._matcher = LLMatcher(vocabulary.tokenizer, grammar, log_level=0, limits=limits)
        except UnicodeError as error:
            raise GqaError(f"A tool's name is not valid UTF-8: {error}") from error
        self._words, self._consumed = -(-vocabulary.size // 32), 0
        self._check()

    def __call__(self, reply: list[int]) -> NDArray[np.int32]:
        self._matcher.consume_tokens(reply[self._consumed :])
        self._consumed = len(reply)
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.int32, self._words)
        self._check()
        return mask

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0]
            raise GqaError(f"The JSON schema cannot be enforced: {reason:.300}")
