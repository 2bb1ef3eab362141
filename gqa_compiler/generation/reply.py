"""Reads a reply's tokens into text, reasoning and tool calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gqa_compiler.generation.messages import Tool
from gqa_compiler.generation.reasoning import AllAnswer, Splitter
from gqa_compiler.generation.scanner import Scanner
from gqa_compiler.generation.text import TextCodec
from gqa_compiler.generation.tool_calls import MARKERS, CallReader, ToolCall


@dataclass(frozen=True)
class ReplyFormat:
    codec: TextCodec
    context: Sequence[int] = ()  # the tokens whose text the reply goes on from
    stop: Sequence[str] = ()
    splitter: Callable[[], Splitter] = AllAnswer
    tools: Sequence[Tool] = ()
    only_tagged_calls: bool = False


class ReplyReader:
    """Each method returns the reasoning and the text that have become certain."""

    def __init__(self, form: ReplyFormat) -> None:
        self._specials = form.codec.special_tokens
        self._decoder = form.codec.decoder(form.context)
        self._splitter = form.splitter()
        self._stops = Scanner(form.stop)
        self._calls = (
            CallReader(form.tools, only_tagged=form.only_tagged_calls) if form.tools else None
        )
        self.tool_calls: list[ToolCall] = []

    @property
    def has_stopped(self) -> bool:
        return self._stops.found

    def stops_at(self, token: int) -> bool:
        self.feed(token)
        return self.has_stopped

    def feed(self, token: int) -> tuple[str, str]:
        special, piece = self._specials.get(token, ""), self._decoder.feed(token)
        if self._calls and special in MARKERS:
            piece += special
        reasoning, answer = self._splitter.feed(piece, special)
        text = self._stops.feed(answer)
        return reasoning, self._calls.feed(text) if self._calls else text

    def finish(self) -> tuple[str, str]:
        parts = self._splitter.feed(self._decoder.release(), ""), self._splitter.release()
        reasoning, answer = map("".join, zip(*parts, strict=True))
        text = self._stops.feed(answer) + self._stops.release()
        if self._calls:
            text = self._calls.feed(text)
            rest, self.tool_calls = self._calls.finish()
            text += rest
        return reasoning, text
