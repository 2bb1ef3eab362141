"""From a prompt and its controls to tokens, a grammar and the format of the reply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gqa_compiler.generation.grammar import Schema, json_grammar, text_and_calls_grammar
from gqa_compiler.generation.messages import Conversation, Tool
from gqa_compiler.generation.reasoning import (
    CHANNEL,
    END_THINK,
    FINAL_CHANNEL,
    THINK,
    AllAnswer,
    Channels,
    ThinkTags,
)
from gqa_compiler.generation.reply import ReplyFormat
from gqa_compiler.generation.text import TextCodec
from gqa_compiler.generation.tool_calls import END_TOOL_CALL, TOOL_CALL
from gqa_compiler.support.errors import GqaError

MAX_STOPS, MAX_STOP_LENGTH = 64, 1024
ToolChoice = str | Tool


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    reply: ReplyFormat
    grammar: str | None


def raw_prompt(
    codec: TextCodec, tokens: list[int], stop: Sequence[str], schema: Schema | None
) -> Prompt:
    grammar = None if schema is None else json_grammar(schema, ())
    return Prompt(tokens, ReplyFormat(codec, tokens, stop), grammar)


def chat_prompt(
    codec: TextCodec,
    conversation: Conversation,
    stop: Sequence[str],
    schema: Schema | None,
    tool_choice: ToolChoice,
    split_reasoning: bool,
) -> Prompt:
    tools = _callable_tools(conversation.tools, tool_choice)
    must_call = tool_choice not in ("auto", "none")
    if tool_choice == "none":  # a model that is shown tools would call them in its text
        conversation = Conversation(conversation.messages, (), conversation.template_args)
    tokens = codec.encode_chat(conversation)
    has_channels = CHANNEL in codec.special_tokens.values() and codec.template_writes(CHANNEL)
    is_thinking = codec.spell(tokens[-8:]).rstrip().endswith(THINK)

    if must_call or schema is not None:
        # The grammar holds from the first token, so the prompt leads up to the answer.
        lead = FINAL_CHANNEL if has_channels else f"\n{END_THINK}\n\n" if is_thinking else ""
        if must_call and codec.template_writes(TOOL_CALL):
            lead += f"{TOOL_CALL}\n"
        grammar = json_grammar(None if must_call else schema, tools)
        reply = ReplyFormat(codec, (), stop, AllAnswer, tools)
        return Prompt(tokens + codec.encode_more(lead), reply, grammar)

    is_strict = any(tool["function"].get("strict") for tool in tools)
    think_tags = partial(ThinkTags, is_thinking) if split_reasoning or tools else AllAnswer
    reply = ReplyFormat(codec, (), stop, Channels if has_channels else think_tags, tools, is_strict)
    return Prompt(tokens, reply, _strict_grammar(codec, tools) if is_strict else None)


def _strict_grammar(codec: TextCodec, tools: Sequence[Tool]) -> str:
    opener, closer, *others = map(codec.token_id, [TOOL_CALL, END_TOOL_CALL, THINK, END_THINK])
    if opener is None or closer is None or not codec.template_writes(TOOL_CALL):
        raise GqaError(
            f'This model does not mark its calls with a {TOOL_CALL} token, so a "strict" tool '
            'needs a tool_choice of "required" or of one function.'
        )
    return text_and_calls_grammar(tools, opener, closer, [t for t in others if t is not None])


def checked_stops(stop: str | Sequence[str] | None) -> Sequence[str]:
    stops = [stop] if isinstance(stop, str) else () if stop is None else stop
    if not isinstance(stops, list | tuple | set) or not all(isinstance(s, str) for s in stops):
        raise GqaError(f"stop must be a string or a list of strings, not {stop!r:.80}.")
    if len(stops) > MAX_STOPS or not all(0 < len(s) <= MAX_STOP_LENGTH for s in stops):
        raise GqaError(
            f"stop takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_LENGTH} characters."
        )
    return tuple(stops)


def _callable_tools(tools: Sequence[Tool], choice: ToolChoice) -> Sequence[Tool]:
    match choice:
        case "none":
            return ()
        case "auto":
            return tools
        case "required":
            chosen = tools
        case str(name) | {"type": "function", "function": {"name": str(name)}}:
            chosen = [tool for tool in tools if tool["function"]["name"] == name]
        case _:
            raise GqaError(
                f'tool_choice must be "auto", "none", "required" or a function: {choice!r:.80}'
            )
    if not chosen:
        raise GqaError(f"tool_choice asks for a tool that is not among the tools: {choice!r:.80}")
    return chosen
