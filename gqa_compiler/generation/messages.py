"""Checks messages and tools in OpenAI's shapes, and gives them the shapes that templates read."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gqa_compiler.support.errors import GqaError

Message = Mapping[str, Any]
Tool = Mapping[str, Any]
_REASONING = ("reasoning_content", "thinking", "reasoning")  # three names of one field


@dataclass(frozen=True)
class Conversation:
    """All that a template is given by the user."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    template_args: Mapping[str, Any] = field(default_factory=dict)


def checked_conversation(
    prompt: str | Sequence[Message],
    system: str | None = None,
    tools: Sequence[Tool] | None = None,
    template_args: Mapping[str, Any] | None = None,
) -> Conversation:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if system is not None:
        messages.insert(0, {"role": "system", "content": system})
    if not isinstance(template_args, Mapping | None):
        raise GqaError(f"template_args must map names to values: {template_args!r:.80}")
    checked = [_tool(tool) for tool in _listed(tools, "tools")]
    if len({tool["function"]["name"] for tool in checked}) < len(checked):
        raise GqaError("Two tools have the same name.")
    return Conversation(list(map(_message, messages)), checked, template_args or {})


def _message(message: object) -> Message:
    fields = dict(message) if isinstance(message, Mapping) else {}
    fields = {key: value for key, value in fields.items() if value is not None}
    if calls := _listed(fields.pop("tool_calls", None), "tool_calls"):
        fields["tool_calls"] = list(map(_call, calls))
    for name in ("function_call", "audio"):
        if name in fields:
            raise GqaError(f"A message's {name!r} is not supported.")
    if fields.get("role") == "assistant":
        fields.setdefault("content", fields.get("refusal", ""))
    if isinstance(fields.get("content"), list | tuple):
        fields["content"] = "\n".join(map(_text_of_part, fields["content"]))
    if not all(isinstance(fields.get(key), str) for key in ("role", "content")):
        raise GqaError(f'A message needs a "role" and a "content" string: {message!r:.80}')
    if reasoning := [fields[name] for name in _REASONING if name in fields]:
        return {"thinking": reasoning[0], **fields, "reasoning_content": reasoning[0]}
    return fields


def _text_of_part(part: object) -> str:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
    raise GqaError(f'Only content parts with the type "text" are supported: {part!r:.80}')


def _call(call: Any) -> Mapping[str, Any]:
    """OpenAI sends the arguments as JSON text, and templates read an object."""
    function = _function(call, "A tool call")
    arguments = function.get("arguments") or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, Mapping):
        raise GqaError(f"A tool call's arguments must be a JSON object: {arguments!r:.80}")
    named = {"name": function["name"], "arguments": parsed}
    return {**({"id": call["id"]} if "id" in call else {}), "type": "function", "function": named}


def _tool(tool: object) -> Tool:
    function = _function(tool, "A tool")
    if not isinstance(function.get("parameters", {}), Mapping):
        raise GqaError(f"The parameters of the tool {function['name']!r:.80} must be a schema.")
    return {"type": "function", "function": function}


def _function(holder: object, what: str) -> Mapping[str, Any]:
    if isinstance(holder, Mapping) and holder.get("type", "function") == "function":
        match function := holder.get("function", holder):
            case {"name": str(name)} if name:
                return {key: value for key, value in function.items() if value is not None}
    raise GqaError(f'{what} must be a function with a "name": {holder!r:.80}')


def _listed(values: object, name: str) -> Sequence[Any]:
    if not isinstance(values, list | tuple | None):
        raise GqaError(f"{name} must be a list: {values!r:.80}")
    return values or ()
