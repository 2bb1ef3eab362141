"""Turns prompts into tokens, and generated tokens back into text."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from gqa_compiler.errors import GqaError
from gqa_compiler.generation.chat import ChatTemplate, Message
from gqa_compiler.generation.files import JsonFile, read_text

TOKENIZER_FILE = "tokenizer.json"
SPECIAL_TOKEN_NAMES = tuple(
    f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
)


class TextCodec:
    """The tokenizer and the chat template in an artifact's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / TOKENIZER_FILE
        if not self._path.exists():
            raise GqaError(
                f"{folder} has no {TOKENIZER_FILE}. Copy the model's tokenizer files into it, or "
                "put them beside the ONNX file and compile again."
            )
        try:
            self._tokenizer = Tokenizer.from_str(read_text(self._path)).compile()
        except ValueError as error:
            raise GqaError(f"{self._path} is not a valid tokenizer: {error}") from error
        self._special_tokens = _named_special_tokens(folder)

    @property
    def end_token(self) -> int | None:
        name = self._special_tokens.get("eos_token")
        return None if name is None else self._tokenizer.token_to_id(name)

    @cached_property
    def template(self) -> ChatTemplate | None:
        return ChatTemplate.find(self._folder)

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, with whatever start token the tokenizer adds."""
        return self._encode(text, add_special_tokens=True)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """Only the template writes control tokens. One inside a message stays text."""
        if self.template is None:
            raise GqaError(
                f"{self._folder} has no chat template, so it takes neither a system prompt nor "
                "a list of messages."
            )
        controls = [t.content for t in self._tokenizer.added_tokens.values() if t.special]
        pattern = re.compile("|".join(map(re.escape, controls)) or "(?!)")
        fence = uuid.uuid4().hex
        fenced = [
            {**m, "content": pattern.sub(rf"{fence}\g<0>{fence}", m["content"])} for m in messages
        ]
        pieces = self.template.render(fenced, self._special_tokens).split(fence)
        return [
            token
            for index, piece in enumerate(pieces)
            for token in self._encode(
                piece, add_special_tokens=False, encode_special_tokens=index % 2 == 1
            )
        ]

    def decode(self, tokens: Iterable[int], context: Sequence[int]) -> Iterator[str]:
        """Yields the text that `tokens` add to `context`, each character once it is whole."""
        stream = self._tokenizer.decode_stream(context, skip_special_tokens=True)
        held: list[int] = []
        for token in tokens:
            held.append(token)
            try:
                piece = stream.step(token)
            except ValueError:
                # A stray byte token makes the decoder take back the valid bytes before it.
                stream = self._tokenizer.decode_stream(skip_special_tokens=True)
                piece = stream.step(held)
            if piece:
                held.clear()
                yield piece
        if rest := self._tokenizer.decode(held):  # the text ends inside a character
            yield rest

    def _encode(self, text: str, **options: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise GqaError(f"The prompt is not valid UTF-8: {error}") from error
        try:
            return self._tokenizer.encode(text, padding=None, truncation=None, **options).ids
        except ValueError as error:
            raise GqaError(f"{self._path} cannot encode the prompt: {error}") from error


def _named_special_tokens(folder: Path) -> dict[str, str]:
    tokens = {}
    for file_name in ("special_tokens_map.json", "tokenizer_config.json"):  # the later one wins
        file = JsonFile(folder / file_name)
        for name in SPECIAL_TOKEN_NAMES:
            value = file.get(name, str, dict)
            if text := file.get(f"{name}.content", str) if isinstance(value, dict) else value:
                tokens[name] = text
    return tokens
