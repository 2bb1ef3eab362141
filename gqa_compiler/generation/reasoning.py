"""Separates what a model thinks from what it answers."""

from __future__ import annotations

import re
from typing import Protocol

from gqa_compiler.generation.scanner import Scanner

THINK, END_THINK = "<think>", "</think>"
CHANNEL = "<|channel|>"
FINAL_CHANNEL = f"{CHANNEL}final<|message|>"


class Splitter(Protocol):
    def feed(self, piece: str, special: str) -> tuple[str, str]:
        """From a token's text, or its name if it is special, to more reasoning and more answer."""

    def release(self) -> tuple[str, str]:
        """What is still held back at the end."""


class AllAnswer:
    def feed(self, piece: str, special: str) -> tuple[str, str]:
        return "", piece

    def release(self) -> tuple[str, str]:
        return "", ""


class ThinkTags:
    """A reply that starts with `<think>`, or whose prompt ends with it."""

    def __init__(self, is_open: bool) -> None:
        self._start: str | None = THINK if is_open else ""  # None once it is known what it opens
        self._end: Scanner | None = None
        self._trims = False  # the blank lines after a tag

    def feed(self, piece: str, special: str) -> tuple[str, str]:
        if self._start is not None:
            piece = self._start + piece + (special if special in (THINK, END_THINK) else "")
            if piece.lstrip().startswith(THINK):
                piece = piece.lstrip().removeprefix(THINK)
                self._end, self._trims = Scanner([END_THINK]), True
            elif THINK.startswith(piece.lstrip()):
                self._start = piece
                return "", ""
            self._start = None
        elif self._end is not None and special == END_THINK:
            piece += special
        if (end := self._end) is None:
            return "", self._trimmed(piece)
        reasoning = self._trimmed(end.feed(piece))
        if not end.found:
            return reasoning, ""
        self._end, self._trims = None, True
        return reasoning, self._trimmed(end.held.removeprefix(END_THINK))

    def release(self) -> tuple[str, str]:
        return self._end.release() if self._end else "", self._start or ""

    def _trimmed(self, piece: str) -> str:
        if self._trims:
            piece = piece.lstrip("\n")
            self._trims = not piece
        return piece


class Channels:
    """gpt-oss replies in several messages. Each has a header that names a channel or a tool."""

    def __init__(self) -> None:
        self._header: str | None = ""  # None inside a message
        self._thinks = self._had_message = False

    def feed(self, piece: str, special: str) -> tuple[str, str]:
        if (header := self._header) is None:
            if special in ("<|end|>", "<|call|>", "<|start|>"):
                self._header = ""
            return (piece, "") if self._thinks else ("", piece)
        if special != "<|message|>":
            self._header = header + piece + special
            return "", ""
        call = re.search(r"to=functions\.([^\s<]+)", header)
        self._header, self._had_message = None, True
        self._thinks = not call and f"{CHANNEL}analysis" in header
        return "", f"[TOOL_CALLS]{call[1]}[ARGS]" if call else ""  # a form that tool_calls reads

    def release(self) -> tuple[str, str]:
        is_plain_text = not self._had_message and CHANNEL not in (self._header or "")
        return "", self._header or "" if is_plain_text else ""
