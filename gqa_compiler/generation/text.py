"""Turns prompts into tokens, and generated tokens back into text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from tokenizers.decoders import DecodeStream

from gqa_compiler.artifact import companions
from gqa_compiler.generation.chat import ChatTemplate, Message
from gqa_compiler.generation.control_tokens import ControlTokens
from gqa_compiler.generation.tokenizer import TOKENIZER_FILE, end_token_text, load_tokenizer
from gqa_compiler.model_files.settings import SettingsFiles
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.fork_safe import cached_property


class TextCodec:
    """The tokenizer and the chat template in a folder, or in `contents`, read from it earlier."""

    def __init__(self, folder: Path, contents: Mapping[str, bytes] | None = None) -> None:
        files = SettingsFiles(folder, companions.read(folder) if contents is None else contents)
        self._files, self._path = files, folder / TOKENIZER_FILE
        self._tokenizer, self._named = load_tokenizer(files)
        added = self._tokenizer.get_added_tokens_decoder()
        self._specials = {number: token for number, token in added.items() if token.special}
        self._normalized_specials = [t.content for t in self._specials.values() if t.normalized]
        end = end_token_text(files, self._named)
        self.end_token: int | None = None if end is None else self._tokenizer.token_to_id(end)

    @property
    def has_template(self) -> bool:
        return self._chat is not None

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, with whatever start token the tokenizer adds."""
        return self._encode(text, add_special_tokens=True)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """Only the template writes control tokens. One inside a message stays text."""
        if (chat := self._chat) is None:
            raise GqaError(
                f"{self._files.folder} has no chat template, so it takes neither a system prompt "
                "nor a list of messages."
            )
        template, controls = chat
        render = partial(template.render, special_tokens=self._named, now=datetime.now())
        (first, _), *others = controls.pieces(render, messages)
        for piece in [first, *(piece for piece, is_text in others if not is_text)]:
            self._refuse_lookalikes(piece)
        tokens = self._encode(first)
        for piece, is_text in others:
            own = self._continue(piece, self._encode_plainly if is_text else self._encode)
            if is_text and self._tokenizer.token_to_id(piece) in own:
                raise GqaError(
                    f"A message holds {piece!r}, which {self._path} can encode only as a control "
                    "token."
                )
            tokens += own
        return tokens

    def decode(self, tokens: Iterable[int], context: Sequence[int]) -> Iterator[str]:
        """Yields the text that `tokens` add to `context`, each character once it is whole."""
        stream = DecodeStream(list(self._without_specials(context)))
        held: list[int] = []
        for token in self._without_specials(tokens):
            held.append(token)
            try:
                piece = stream.step(self._tokenizer, token)
            except Exception:  # the library raises nothing narrower
                # A stray byte token makes the decoder take back the valid bytes before it.
                stream = DecodeStream()
                piece = stream.step(self._tokenizer, held)
            if piece:
                held.clear()
                yield piece
        if rest := self._tokenizer.decode(held):  # the text ends inside a character
            yield rest

    def _without_specials(self, tokens: Iterable[int]) -> Iterator[int]:
        """The library's own skipping misses a special token that the normalizer changes."""
        return (token for token in tokens if token not in self._specials)

    @cached_property
    def _chat(self) -> tuple[ChatTemplate, ControlTokens] | None:
        """On first use, since a raw prompt needs no template and works with a broken one."""
        if (template := ChatTemplate.find(self._files)) is None:
            return None
        listed = self._files.json("tokenizer_config.json").get("chat_control_tokens", list)
        written = "\0".join(template.literals)

        def has_a_role(text: str) -> bool:
            return text in written and not text.isspace() if listed is None else text in listed

        added = self._tokenizer.get_added_tokens_decoder().values()
        controls = [token.content for token in added if token.special or has_a_role(token.content)]
        return template, ControlTokens(controls, [*template.literals, *self._named.values()])

    def _refuse_lookalikes(self, text: str) -> None:
        """A token that is matched after normalizing also has other spellings, as in capitals."""
        if not self._normalized_specials or (normalizer := self._tokenizer.normalizer) is None:
            return
        normalized = normalizer.normalize_str(_checked(text))
        for token in self._normalized_specials:
            if normalized.count(normalizer.normalize_str(token)) > text.count(token):
                raise GqaError(f"A message holds text that {self._path} takes for {token!r}.")

    def _continue(self, text: str, encode: Callable[[str], list[int]]) -> list[int]:
        """After a newline, so that SentencePiece does not add the space that starts a text."""
        newline, tokens = self._encode("\n"), encode("\n" + text)
        return tokens[len(newline) :] if tokens[: len(newline)] == newline else encode(text)

    def _encode_plainly(self, text: str) -> list[int]:
        """The tokenizer's steps, without the one that looks for added tokens."""
        normalizer, splitter = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        try:
            text = text if normalizer is None else normalizer.normalize_str(text)
            words = [text] if splitter is None else [w for w, _ in splitter.pre_tokenize_str(text)]
            return [token.id for word in words for token in self._tokenizer.model.tokenize(word)]
        except Exception as error:
            raise GqaError(f"{self._path} cannot encode the prompt: {error}") from error

    def _encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        _checked(text)
        try:
            return self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        except Exception as error:  # the library raises nothing narrower
            raise GqaError(f"{self._path} cannot encode the prompt: {error}") from error


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise GqaError(f"The prompt is not valid UTF-8: {error}") from error
    return text
