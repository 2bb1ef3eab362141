"""Formats a conversation with the model's chat template, as transformers does."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gqa_compiler.generation.control_tokens import END, START
from gqa_compiler.model_files.settings import SettingsFiles
from gqa_compiler.support.errors import GqaError

Message = Mapping[str, Any]
_FILE = "chat_template.jinja"
_REASONING = ("reasoning_content", "thinking", "reasoning")  # three names of one field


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
            self._template = environment.from_string(source)

    @staticmethod
    def find(files: SettingsFiles) -> ChatTemplate | None:
        if (text := files.text(_FILE)) is not None:
            return ChatTemplate(text, files.folder / _FILE)
        config = files.json("tokenizer_config.json")
        source = config.get("chat_template", str, list)
        if isinstance(source, list):
            for entry in source:
                match entry:
                    case {"name": "default", "template": str(default)}:
                        return ChatTemplate(default, config.path)
            raise GqaError(f'{config.path} has no chat template named "default".')
        return ChatTemplate(source, config.path) if source else None

    def render(
        self, messages: Sequence[Message], special_tokens: Mapping[str, str], now: datetime
    ) -> str:
        """The conversation as text, ending where the assistant's reply starts."""
        with self._failures():
            text = self._template.render(
                special_tokens,
                messages=list(map(_as_templates_expect, messages)),
                tools=None,
                documents=None,
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=lambda pattern: now.strftime(pattern),
            )
        if not text.strip():
            raise GqaError(f"The chat template in {self._origin} produced no text.")
        return text

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a template can raise whatever Python can
            raise GqaError(f"The chat template in {self._origin} failed: {error}") from error


def _as_templates_expect(message: Message) -> Message:
    fields = {key: value for key, value in message.items() if value is not None}
    if reasoning := [fields[name] for name in _REASONING if name in fields]:
        return {"thinking": reasoning[0], **fields, "reasoning_content": reasoning[0]}
    return fields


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
