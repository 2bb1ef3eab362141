"""Formats a conversation with the model's chat template, as transformers does."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gqa_compiler.errors import GqaError
from gqa_compiler.generation.files import JsonFile, read_text

Message = Mapping[str, str]


class ChatTemplate:
    """A template is a program that comes with the model, so it runs in Jinja's sandbox."""

    def __init__(self, source: str, origin: Path) -> None:
        self._source, self._origin = source, origin

    @staticmethod
    def find(folder: Path) -> ChatTemplate | None:
        if (path := folder / "chat_template.jinja").exists():
            return ChatTemplate(read_text(path), path)
        config = JsonFile(folder / "tokenizer_config.json")
        source = config.get("chat_template", str, list)
        if isinstance(source, list):
            for entry in source:
                match entry:
                    case {"name": "default", "template": str(default)}:
                        return ChatTemplate(default, config.path)
            raise GqaError(f'{config.path} has no chat template named "default".')
        return ChatTemplate(source, config.path) if source else None

    def render(self, messages: Sequence[Message], special_tokens: Mapping[str, str]) -> str:
        """The conversation as text, ending where the assistant's reply starts."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        try:
            text = environment.from_string(self._source).render(
                special_tokens,
                messages=messages,
                tools=None,
                documents=None,
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=lambda pattern: datetime.now().strftime(pattern),
            )
        except Exception as error:  # a template can raise whatever Python can
            raise GqaError(f"The chat template in {self._origin} failed: {error}") from error
        if not text.strip():
            raise GqaError(f"The chat template in {self._origin} produced no text.")
        return text


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training. Here it only passes it on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
