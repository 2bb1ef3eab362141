"""Formats a conversation with the model's chat template, as transformers does."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gqa_compiler.generation.control_tokens import END, START
from gqa_compiler.generation.messages import Conversation, Message
from gqa_compiler.model_files.settings import SettingsFiles
from gqa_compiler.support.errors import GqaError

_FILE = "chat_template.jinja"
_OWN_VARIABLES = {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"}


class ChatTemplate:
    """A template is a program that comes with the model, so it runs in Jinja's sandbox."""

    def __init__(self, source: str, origin: Path) -> None:
        self._origin = origin
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        with self._failures():
            tree = environment.parse(source)
            constants = [node.value for node in tree.find_all(nodes.Const)]
            self.literals = {node.data for node in tree.find_all(nodes.TemplateData)}
            self.literals |= {value for value in constants if isinstance(value, str)}
            self._variables = {n.name for n in tree.find_all(nodes.Name) if n.ctx == "load"}
            self._words = self.literals | {node.attr for node in tree.find_all(nodes.Getattr)}
            self._template = environment.from_string(source)

    @staticmethod
    def find(files: SettingsFiles, *, for_tools: bool) -> ChatTemplate | None:
        if (text := files.text(_FILE)) is not None:
            return ChatTemplate(text, files.folder / _FILE)
        config = files.json("tokenizer_config.json")
        source = config.get("chat_template", str, list)
        if isinstance(source, list):
            for wanted in ["tool_use", "default"] if for_tools else ["default"]:
                for entry in source:
                    match entry:
                        case {"name": name, "template": str(template)} if name == wanted:
                            return ChatTemplate(template, config.path)
            raise GqaError(f'{config.path} has no chat template named "default".')
        return ChatTemplate(source, config.path) if source else None

    def variables(self, conversation: Conversation) -> dict[str, Any]:
        """The conversation as this template reads it. What it would pass over is refused."""
        for name in conversation.template_args:
            if name in _OWN_VARIABLES or name not in self._variables:
                raise GqaError(
                    f"The chat template in {self._origin} has no variable {name!r:.80} to set."
                )
        messages, tools = list(map(self._adapted, conversation.messages)), conversation.tools
        if tools and "tools" not in self._variables:
            if "tools" not in self._words:
                raise GqaError(f"The chat template in {self._origin} has no place for tools.")
            # Phi-4 reads them from the system message.
            if messages[0]["role"] != "system":
                messages.insert(0, {"role": "system", "content": ""})
            with self._failures():
                listed = _to_json([tool["function"] for tool in tools])
            messages[0] = {**messages[0], "tools": listed}
        return {**conversation.template_args, "messages": messages, "tools": list(tools) or None}

    def render(
        self, variables: Mapping[str, Any], special_tokens: Mapping[str, str], now: datetime
    ) -> str:
        """The conversation as text, ending where the assistant's reply starts."""
        with self._failures():
            text = self._template.render(
                {"documents": None, **special_tokens, **variables},
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=lambda pattern: now.strftime(pattern),
            )
        if not text.strip():
            raise GqaError(f"The chat template in {self._origin} produced no text.")
        return text

    def _adapted(self, message: Message) -> Message:
        if message["role"] == "developer" and "developer" not in self._words:
            return {**message, "role": "system"}
        if "tool_calls" in message and "tool_calls" not in self._words:
            with self._failures():
                calls = _to_json([call["function"] for call in message["tool_calls"]])
            return {**message, "content": message["content"] + calls}
        return message

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a template can raise whatever Python can
            raise GqaError(f"The chat template in {self._origin} failed: {error}") from error


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training. Here it only passes it on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which models were not trained on."""
    text = json.dumps(value, ensure_ascii=ensure_ascii, **options)
    for mark in (START, END):
        text = text.replace(json.dumps(mark)[1:-1], mark)
    return text


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
