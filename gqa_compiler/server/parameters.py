"""The parameters of OpenAI's requests that are honoured. Any other is refused."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gqa_compiler.generation.sampling import Sampling
from gqa_compiler.server.errors import ApiError
from gqa_compiler.server.limits import MAX_CHOICES, MAX_LOGPROBS

Object = dict[str, Any]
Count = Annotated[int, Field(ge=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_LOGPROBS)]
_TEXT_TOKENS = 16  # OpenAI's default for /v1/completions


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class _StreamOptions(_Closed):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class _NamedSchema(_Closed):
    content: Object = Field(alias="schema")
    name: str = ""
    description: str = ""
    strict: bool = False  # a schema is enforced either way


class _ResponseFormat(_Closed):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None

    def enforced(self) -> Object | None:
        if (self.type == "json_schema") != (self.json_schema is not None):
            message = 'response_format needs a json_schema exactly if its type is "json_schema".'
            raise ApiError(400, message, "invalid_value", "response_format")
        if self.json_schema is not None:
            return self.json_schema.content
        return {"type": "object"} if self.type == "json_object" else None


class Parameters(_Closed):
    """What both endpoints take."""

    model: str | None = None
    max_tokens: Count | None = None
    n: Count = 1
    stop: str | list[str] | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    response_format: _ResponseFormat = _ResponseFormat()

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: int | None = None

    user: str = ""  # a label, which asks nothing of the reply
    logit_bias: Annotated[Object, Field(max_length=0)] = {}

    def choices(self, defaults: Sampling, longest: int) -> list[Object]:
        """The arguments of `TextGenerator.stream` for each choice."""
        prompts = self._prompts()
        if len(prompts) * self.n > MAX_CHOICES:
            message = f"A request may ask for {MAX_CHOICES} choices, over all of its prompts."
            raise ApiError(400, message, "invalid_value", "n")
        options = {"stop": self.stop, "json_schema": self.response_format.enforced()}
        options |= self._options(longest)
        return [
            options | {"prompt": prompt, "sampling": self._sampling(defaults, index)}
            for prompt in prompts
            for index in range(self.n)
        ]

    def _sampling(self, defaults: Sampling, index: int) -> Sampling:
        given = {
            name: value for name in vars(defaults) if (value := getattr(self, name)) is not None
        }
        if self.seed is not None:
            given["seed"] = (self.seed + (index << 32)) % 2**64
        if self.top_k in (0, -1):  # all tokens, as other servers spell it
            given["top_k"] = None
        if self.top_p == 0:
            given |= {"top_p": None, "top_k": 1}
        return replace(defaults, **given)

    def _prompts(self) -> list[Any]:
        raise NotImplementedError

    def _options(self, longest: int) -> Object:
        raise NotImplementedError


class ChatParameters(Parameters):
    messages: Annotated[list[Object], Field(min_length=1)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    tools: list[Object] = []
    tool_choice: Literal["auto", "none", "required"] | Object = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: Object = {}
    reasoning_effort: str | None = None

    # Labels, and values that ask for what happens anyway.
    metadata: Object = {}
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    store: Literal[False] = False
    service_tier: Literal["auto", "default"] = "auto"
    modalities: list[Literal["text"]] = []

    def _prompts(self) -> list[Any]:
        for message in self.messages:
            if message.get("role") not in ("system", "developer", "user", "assistant", "tool"):
                reason = f"A message has the unknown role {message.get('role')!r:.80}."
                raise ApiError(400, reason, "invalid_value", "messages")
        return [self.messages]

    def _options(self, longest: int) -> Object:
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs.", "invalid_value", "top_logprobs")
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        limits = filter(None, [self.max_completion_tokens, self.max_tokens])
        return {
            "max_tokens": min(limits, default=longest),
            "logprobs": self.top_logprobs if self.logprobs else None,
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "template_args": self.chat_template_kwargs | effort,
            "split_reasoning": True,
        }


class TextParameters(Parameters):
    prompt: str | list[Any]
    logprobs: TopLogprobs | None = None
    best_of: Literal[1] = 1
    echo: Literal[False] = False
    suffix: Literal[""] = ""

    def _prompts(self) -> list[Any]:
        """A prompt is a text or a list of token ids."""
        is_list = isinstance(self.prompt, list) and bool(self.prompt)
        if is_list and all(isinstance(prompt, str | list) for prompt in self.prompt):
            return list(self.prompt)
        return [self.prompt]

    def _options(self, longest: int) -> Object:
        limit = self.max_tokens or _TEXT_TOKENS
        return {"max_tokens": limit, "logprobs": self.logprobs, "raw": True}
