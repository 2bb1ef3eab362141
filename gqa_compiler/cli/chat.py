"""A conversation in the terminal, or through a pipe."""

from __future__ import annotations

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from gqa_compiler.cli import render, terminal
from gqa_compiler.generation.generator import TextGenerator
from gqa_compiler.generation.messages import Message
from gqa_compiler.generation.stream import TextStream
from gqa_compiler.support.errors import ContextFull, GqaError

_HELP = """\
Enter sends a message, and Alt-Enter starts a new line. Ctrl-C stops a reply.
/undo takes back the last turn, /clear starts over, and /exit or Ctrl-D leaves."""
_WAYS_OUT = " /undo takes back the last turn, and /clear starts over."


class Chat:
    def __init__(self, generator: TextGenerator, **options: Any) -> None:
        self._generator, self._options = generator, options
        self._messages: list[Message] = []
        self._is_terminal = sys.stdin is not None and sys.stdin.isatty()

    def run(self) -> None:
        if not self._generator.has_chat_template:
            raise GqaError("This model has no chat template. `gqac generate` continues a text.")
        if not self._is_terminal:
            for turn in _piped_turns():
                self._answer(turn)
            return
        terminal.note(_HELP)
        for turn in _typed_turns():
            match turn.strip():
                case "/exit" | "/quit":
                    return
                case "/help" | "/?":
                    terminal.note(_HELP)
                case "/clear":
                    self._messages.clear()
                    terminal.note("A new conversation starts.")
                case "/undo":
                    terminal.note("The last turn is gone." if self._messages else "No turn yet.")
                    del self._messages[-2:]
                case _:
                    try:
                        self._answer(turn)
                    except GqaError as error:
                        terminal.note(str(error))
                    except KeyboardInterrupt:
                        terminal.note("Stopped.")

    def _answer(self, turn: str) -> None:
        messages = [*self._messages, {"role": "user", "content": turn}]
        advice = _WAYS_OUT if self._is_terminal and self._messages else ""
        try:
            stream = self._generator.stream(messages, split_reasoning=True, **self._options)
        except ContextFull as error:
            raise GqaError(f"The context is full. {error}{advice}") from error
        with _ctrl_c_cancels(stream) if self._is_terminal else nullcontext():
            render.reply(stream.deltas())
        completion = stream.finish()
        self._messages = [*messages, completion.message]
        if completion.stop_reason == "context_length":
            terminal.note(
                f"The context is full: the reply was cut at {self._generator.context_length} "
                f"tokens.{_WAYS_OUT if self._is_terminal else ''}"
            )
        elif reason := render.STOP_REASONS[completion.stop_reason]:
            terminal.note(reason.strip())


@contextmanager
def _ctrl_c_cancels(stream: TextStream) -> Iterator[None]:
    """A KeyboardInterrupt in the middle of a step would cost the cache of the whole chat."""
    previous = signal.signal(signal.SIGINT, lambda *_: stream.cancel())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _piped_turns() -> Iterator[str]:
    if sys.stdin is None:
        raise GqaError("Standard input is closed.")
    try:
        for line in io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig"):
            if line.strip():
                yield line.removesuffix("\n")
    except UnicodeDecodeError as error:
        raise GqaError(f"Standard input is not UTF-8 text: {error}") from error


def _typed_turns() -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    session: PromptSession[str] = PromptSession(
        [("bold", "> ")], key_bindings=keys, output=create_output(sys.stderr)
    )
    with suppress(EOFError):
        while True:
            terminal.note("")
            try:
                turn = session.prompt()
            except KeyboardInterrupt:
                terminal.note("Ctrl-D leaves.")
                continue
            if turn.strip():
                yield turn
