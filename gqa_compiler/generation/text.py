"""Turns prompts into tokens, and generated tokens back into text."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers.decoders import DecodeStream

from gqa_compiler.artifact import companions
from gqa_compiler.generation.chat import ChatTemplate
from gqa_compiler.generation.control_tokens import ControlTokens
from gqa_compiler.generation.grammar import Vocabulary
from gqa_compiler.generation.messages import Conversation
from gqa_compiler.generation.tokenizer import TOKENIZER_FILE, end_token_text, load_tokenizer
from gqa_compiler.model_files.settings import SettingsFiles
from gqa_compiler.support.errors import ContextFull, GqaError

_CHARACTERS_PER_TOKEN = 16  # few texts have more


class TextCodec:
    """The tokenizer and the chat template in a folder, or in `contents`, read from it earlier."""

    def __init__(
        self,
        folder: Path,
        contents: Mapping[str, bytes] | None = None,
        context_length: int | None = None,
    ) -> None:
        self._context_length = context_length
        files = SettingsFiles(folder, companions.read(folder) if contents is None else contents)
        self._files, self._path = files, folder / TOKENIZER_FILE
        self._tokenizer, self._named = load_tokenizer(files)
        added = self._tokenizer.get_added_tokens_decoder()
        specials = {number: token for number, token in added.items() if token.special}
        self.special_tokens: dict[int, str] = {n: token.content for n, token in specials.items()}
        self._normalized_specials = [t.content for t in specials.values() if t.normalized]
        self._chats: dict[bool, tuple[ChatTemplate, ControlTokens] | None] = {}
        end = end_token_text(files, self._named)
        self.end_token: int | None = None if end is None else self._tokenizer.token_to_id(end)

    @property
    def has_template(self) -> bool:
        return self._chat(for_tools=False) is not None

    def template_writes(self, text: str) -> bool:
        chat = self._chat(for_tools=True)
        return chat is not None and any(text in literal for literal in chat[0].literals)

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, with whatever start token the tokenizer adds."""
        return self._encode(self._unless_far_too_long(text), add_special_tokens=True)

    def encode_more(self, text: str) -> list[int]:
        """The tokens of text that goes on from a prompt, control tokens included."""
        return self._continue(text, self._encode) if text else []

    def encode_chat(self, conversation: Conversation) -> list[int]:
        """Only the template writes control tokens. One inside a message or a tool stays text."""
        if (chat := self._chat(for_tools=bool(conversation.tools))) is None:
            raise GqaError(
                f"{self._files.folder} has no chat template, so it takes neither a system prompt "
                "nor a list of messages."
            )
        template, controls = chat
        render = partial(template.render, special_tokens=self._named, now=datetime.now())
        variables = template.variables(conversation)
        text = self._unless_far_too_long(render(variables))
        if (changed := _with_other_results(variables)) and render(changed) == text:
            raise GqaError("The chat template has no place for a tool's result.")
        try:
            (first, _), *others = controls.pieces(render, variables)
        except RecursionError as error:
            raise GqaError("A message or a tool is nested too deeply.") from error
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

    def decoder(self, context: Sequence[int]) -> Detokenizer:
        return Detokenizer(self._tokenizer, self.special_tokens, context)

    def spell(self, tokens: Sequence[int]) -> str:
        """The text of tokens, the special ones included."""
        return self._tokenizer.decode(tokens, skip_special_tokens=False)

    def token_id(self, text: str) -> int | None:
        return self._tokenizer.token_to_id(text)

    def vocabulary(self, size: int | None, end_tokens: Collection[int]) -> Vocabulary:
        return Vocabulary(self._tokenizer, size, end_tokens)

    def _unless_far_too_long(self, text: str) -> str:
        """Megabytes take seconds to encode, and their start is enough to refuse them."""
        context = self._context_length or len(text)
        start = text[: 2 * context * _CHARACTERS_PER_TOKEN]
        if start != text and len(self._encode(start)) > 2 * context:
            raise ContextFull(
                f"The prompt has {len(text):,} characters, far more than fit in the model's "
                f"context length of {context} tokens."
            )
        return text

    def _chat(self, *, for_tools: bool) -> tuple[ChatTemplate, ControlTokens] | None:
        """On first use, since a raw prompt needs no template and works with a broken one."""
        if for_tools not in self._chats:
            self._chats[for_tools] = self._load_chat(for_tools)
        return self._chats[for_tools]

    def _load_chat(self, for_tools: bool) -> tuple[ChatTemplate, ControlTokens] | None:
        if (template := ChatTemplate.find(self._files, for_tools=for_tools)) is None:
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


class Detokenizer:
    """Gives the text that each token adds to `context`, each character once it is whole."""

    def __init__(self, tokenizer: Any, specials: Collection[int], context: Sequence[int]) -> None:
        # The library's own skipping misses a special token that the normalizer changes.
        self._tokenizer, self._specials = tokenizer, specials
        self._stream = DecodeStream([token for token in context if token not in specials])
        self._held: list[int] = []

    def feed(self, token: int) -> str:
        if token in self._specials:
            return ""
        self._held.append(token)
        try:
            piece = self._stream.step(self._tokenizer, token)
        except Exception:  # the library raises nothing narrower
            # A stray byte token makes the decoder take back the valid bytes before it.
            self._stream = DecodeStream()
            piece = self._stream.step(self._tokenizer, self._held)
        if piece:
            self._held.clear()
        return piece or ""

    def release(self) -> str:
        """What is left if the text ends inside a character."""
        return self._tokenizer.decode(self._held)


def _with_other_results(variables: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Shows whether a template skips the messages of tools. None if there are none."""
    messages = variables["messages"]
    changed = [{**m, "content": m["content"] + "."} if m["role"] == "tool" else m for m in messages]
    return None if changed == messages else {**variables, "messages": changed}


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise GqaError(f"The prompt is not valid UTF-8: {error}") from error
    return text
