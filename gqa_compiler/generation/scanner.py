"""Finds strings in text that arrives piece by piece."""

from __future__ import annotations

from collections.abc import Collection


class Scanner:
    """Passes text on, up to the first of `strings`. What may be the start of one is held back."""

    def __init__(self, strings: Collection[str]) -> None:
        self._strings = strings
        self.held = ""  # once a string is found, that string and all that follows
        self.found = False

    def feed(self, piece: str) -> str:
        self.held += piece
        if self.found:
            return ""
        text, strings = self.held, self._strings
        if starts := [start for string in strings if (start := text.find(string)) >= 0]:
            self.found, end = True, min(starts)
        else:
            end = 0 if strings else len(text)
            while end < len(text) and not any(s.startswith(text[end:]) for s in strings):
                end += 1
        self.held = text[end:]
        return text[:end]

    def release(self) -> str:
        """At the end of the text: what was held back in vain."""
        return "" if self.found else self.held
