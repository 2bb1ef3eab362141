"""Reads the tool calls in a reply, in the forms that the common models write."""

from __future__ import annotations

import json
import re
import secrets
import string
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gqa_compiler.generation.messages import Tool
from gqa_compiler.generation.scanner import Scanner

TOOL_CALL, END_TOOL_CALL = "<tool_call>", "</tool_call>"
_OPENERS = (TOOL_CALL, "[TOOL_CALLS]", "<|tool_call|>", "<|python_tag|>", "functools[")
_CLOSERS = (END_TOOL_CALL, "<|/tool_call|>")
# Where these are special tokens, they are decoded all the same.
MARKERS = frozenset([*_OPENERS, *_CLOSERS, "[CALL_ID]", "[ARGS]"])

_OPENER = re.compile("|".join(map(re.escape, _OPENERS)).replace(r"functools\[", r"functools(?=\[)"))
_CLOSER = re.compile(rf"\s*({'|'.join(map(re.escape, _CLOSERS))}|;)?\s*")
_SPACE = re.compile(r"\s*")
_NAME_THEN_ARGUMENTS = re.compile(r"([^\s\[{]+)(?:\[CALL_ID\]\w+)?\[ARGS\]\s*")
_FUNCTION = re.compile(r"<function=([^>\n]+)>\s*")
# A value ends only at a closing tag that the next parameter or the function's end follows.
_PARAMETER = re.compile(
    r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>\s*(?=<parameter=|</function>)", re.DOTALL
)
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}  # as templates print them


def _new_id() -> str:
    """Mistral's templates take back only nine letters and digits."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = field(default_factory=_new_id, compare=False)

    def for_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


class CallReader:
    """Passes text on until a call may start. The rest is parsed when the reply has ended.

    Whatever is not a whole call of one of the tools stays text. With `only_tagged`, so does a call
    in any form but `<tool_call>`.
    """

    def __init__(self, tools: Sequence[Tool], *, only_tagged: bool = False) -> None:
        self._schemas = {t["function"]["name"]: t["function"].get("parameters", {}) for t in tools}
        self._scanner = Scanner([TOOL_CALL] if only_tagged else _OPENERS)
        self._opener = re.compile(TOOL_CALL) if only_tagged else _OPENER
        self._takes_bare, self._has_text = not only_tagged, False
        self._blank = ""  # is dropped if a call follows

    def feed(self, piece: str) -> str:
        text = self._blank + self._scanner.feed(piece)
        # Llama 3 and Phi-4 may reply with a call's JSON alone.
        if self._takes_bare and not self._has_text and _may_be_json_object(text):
            self._blank = text
            return ""
        shown = text.rstrip()
        self._has_text, self._blank = True, text[len(shown) :]
        return shown

    def finish(self) -> tuple[str, list[ToolCall]]:
        """The text that was held back, and the calls."""
        rest, text, calls, position = self._blank + self._scanner.held, "", [], 0
        may_be_bare = self._takes_bare and not self._has_text
        while position < len(rest):
            opener = self._opener.search(rest, position)
            if may_be_bare:
                before = start = position
            elif opener:
                before, start = opener.span()
            else:
                break
            try:
                found, end = self._calls_at(rest, start)
            except (ValueError, RecursionError):
                text += rest[position:start]
                position, may_be_bare = start, False
                continue
            text += rest[position:before].rstrip()
            calls += found
            position, may_be_bare = _after(_CLOSER, rest, end), self._takes_bare
        return text + rest[position:], calls

    def _calls_at(self, text: str, start: int) -> tuple[list[ToolCall], int]:
        start = _after(_SPACE, text, start)
        if function := _FUNCTION.match(text, start):
            arguments, end = self._parameters(function[1], text, function.end())
            return [self._call({"name": function[1], "arguments": arguments})], end
        if named := _NAME_THEN_ARGUMENTS.match(text, start):
            arguments, end = _JSON.raw_decode(text, named.end())
            return [self._call({"name": named[1], "arguments": arguments})], end
        value, end = _JSON.raw_decode(text, start)
        return list(map(self._call, value if value and isinstance(value, list) else [value])), end

    def _parameters(self, name: str, text: str, position: int) -> tuple[dict[str, Any], int]:
        """Qwen3.5's form, in which only the schema tells the number 1 from the text "1"."""
        properties, arguments = self._schemas.get(name, {}).get("properties"), {}
        while parameter := _PARAMETER.match(text, position):
            key, value = parameter.groups()
            schema = properties.get(key) if isinstance(properties, Mapping) else None
            arguments[key], position = _typed(value, schema), parameter.end()
        if not text.startswith("</function>", position):
            raise ValueError("the function does not end")
        return arguments, position + len("</function>")

    def _call(self, value: Any) -> ToolCall:
        match value:
            case {"name": str(name), **others} if name in self._schemas:
                arguments = others.pop("arguments", others.pop("parameters", {}))
                arguments = _JSON.decode(arguments) if isinstance(arguments, str) else arguments
                if isinstance(arguments, dict) and others.keys() <= {"id", "type"}:
                    return ToolCall(name, arguments)
        raise ValueError("not a call of a known tool")


def _may_be_json_object(text: str) -> bool:
    return text.lstrip().removeprefix("[").lstrip()[:1] in ("", "{")


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    return found.end() if (found := pattern.match(text, position)) else position


def _typed(text: str, schema: Any) -> Any:
    types = _types(schema)
    with suppress(ValueError):
        value = _JSON.decode(_PYTHON_CONSTANTS.get(text, text))
        if "string" not in types or (value is None and "null" in types):
            return value
    return text


def _types(schema: Any) -> list[Any]:
    match schema:
        case {"type": [*types]}:
            return types
        case {"type": name}:
            return [name]
        case {"anyOf": [*options]} | {"oneOf": [*options]}:
            return [name for option in options for name in _types(option)]
        case {"enum": [str(), *_]} | {"const": str()}:
            return ["string"]
    return []


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)


_JSON = json.JSONDecoder(parse_constant=_not_json, strict=False)  # models write raw line feeds
