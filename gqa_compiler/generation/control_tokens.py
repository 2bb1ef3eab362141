"""Tells the control tokens that a template writes from those that come out of a message.

As in transformers, a message's control tokens are put between two marks. But a template can cut a
mark off, or join two halves of a token. So it is rendered once more, with the messages' brackets
disguised: a token that changes with them is a message's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from gqa_compiler.support.errors import GqaError

START, END = "\U000f0000", "\U000f0001"  # for private use
_DISGUISE = "~"  # one character, which no filter escapes

Render = Callable[[Any], str]


class ControlTokens:
    def __init__(self, tokens: Collection[str], literals: Iterable[str]) -> None:
        """`literals` are the strings that the template may look for in a message."""
        self._token = re.compile(_any_of(tokens))
        self._marked = re.compile(f"{START}({self._token.pattern}){END}|[{START}{END}]")
        edges = {edge for token in tokens for edge in (token[:1], token[-1:])}
        self._brackets = {edge for edge in edges if edge.strip() and not edge.isalnum()}
        self._literals = sorted({text for text in literals if self._brackets & set(text)})

    def pieces(self, render: Render, messages: Any) -> Iterator[tuple[str, bool]]:
        """The prompt, piece by piece, each with whether it is a control token that stays text."""
        marked = _each_string(messages, self._mark)
        text = render(marked)
        probe = self._probe(render, marked, text)
        start = 0
        for mark in self._marked.finditer(text):
            yield from self._split(text, probe, start, mark.start())
            if mark[1]:
                yield mark[1], True
            start = mark.end()
        yield from self._split(text, probe, start, len(text))

    def _mark(self, text: str) -> str:
        return self._token.sub(rf"{START}\g<0>{END}", text.replace(START, "").replace(END, ""))

    def _split(self, text: str, probe: str, start: int, end: int) -> Iterator[tuple[str, bool]]:
        for token in self._token.finditer(text, start, end):
            if token[0] != probe[token.start() : token.end()]:
                yield text[start : token.start()], False
                yield token[0], True
                start = token.end()
        yield text[start:end], False

    def _probe(self, render: Render, messages: Any, text: str) -> str:
        """`text`, except for the brackets that came from the messages."""

        def disguised(spared: Collection[str]) -> str:
            pattern = re.compile(f"({_any_of(spared)})|{_any_of(self._brackets)}")
            changed = _each_string(messages, partial(pattern.sub, lambda m: m[1] or _DISGUISE))
            try:
                return text if changed == messages else render(changed)
            except GqaError:
                return ""

        if _lines_up(whole := disguised(()), text):
            return whole
        # The template reacts to something, such as "</think>". Only that stays undisguised.
        strings: list[str] = []
        _each_string(messages, strings.append)
        spared = [literal for literal in self._literals if any(literal in s for s in strings)]
        for literal in list(spared):
            if _lines_up(disguised(fewer := [other for other in spared if other != literal]), text):
                spared = fewer
        if _lines_up(probe := disguised(spared), text):
            return probe
        if self._unmarked(whole) == self._unmarked(text):  # as when it escapes HTML
            return text
        raise GqaError(
            "The chat template rewrites a message in a way that could turn its text into a "
            "control token. Format the prompt yourself, and pass it as a raw one."
        )

    def _unmarked(self, text: str) -> list[str]:
        return self._token.findall(self._marked.sub(END, text))


def _lines_up(probe: str, text: str) -> bool:
    pairs = zip(probe, text, strict=True)
    return len(probe) == len(text) and all(ours in (theirs, _DISGUISE) for ours, theirs in pairs)


def _any_of(strings: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)"


def _each_string(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {_each_string(k, change): _each_string(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_each_string(item, change) for item in value]
    if not isinstance(value, str):
        return value
    changed = change(value)
    return _MarkedText(changed) if changed and START in changed else changed


class _MarkedText(str):
    """A template may print a tool or its arguments as Python does, which would escape the marks."""

    def __repr__(self) -> str:
        return super().__repr__().replace(repr(START)[1:-1], START).replace(repr(END)[1:-1], END)
