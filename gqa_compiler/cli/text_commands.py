"""The commands that generate text."""

import json
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option, Typer

import gqa_compiler
from gqa_compiler.cli import render, terminal
from gqa_compiler.cli.commands import Artifact, Json, Threads, show_report
from gqa_compiler.generation import defaults
from gqa_compiler.server import limits
from gqa_compiler.support.errors import GqaError, GqaWarning

if TYPE_CHECKING:
    from gqa_compiler import Sampling, TextGenerator

app = Typer()

System = Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")]
TemplateArgs = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="Set a template's variable, as in enable_thinking=false."),
]
Stop = Annotated[
    list[str] | None, Option(metavar="TEXT", help="End the reply before this text. Repeatable.")
]
Temperature = Annotated[
    float | None, Option(metavar="T", help="Sample at this temperature. Default: greedy.")
]
TopK = Annotated[int | None, Option(metavar="K", help="Sample from the K likeliest tokens.")]
TopP = Annotated[
    float | None,
    Option(metavar="P", help="Sample from the likeliest tokens that add up to probability P."),
]
MinP = Annotated[
    float | None,
    Option(metavar="P", help="Sample from the tokens at least P times as likely as the best."),
]
RepetitionPenalty = Annotated[
    float | None,
    Option(metavar="R", help="Above 1, discourage every token of the prompt and the reply."),
]
PresencePenalty = Annotated[
    float | None, Option(metavar="X", help="Subtract X from the logits of the reply's tokens.")
]
FrequencyPenalty = Annotated[
    float | None, Option(metavar="X", help="Subtract X for each time that the reply has them.")
]
ModelSampling = Annotated[
    bool, Option("--model-sampling", help="Start from the settings in the model's own files.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Make sampling repeatable.")]
PrefillChunk = Annotated[
    int | None,
    Option(
        metavar="N",
        help=f"Prompt tokens in one step. Default: {defaults.PREFILL_CHUNK}; "
        f"on a GPU, up to {defaults.GPU_PREFILL_CHUNK}.",
    ),
]


@app.command()
def generate(
    context: Context,
    folder: Artifact,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="The user's message.")] = None,
    prompt_file: Annotated[
        Path | None, Option(metavar="FILE", help="Read the prompt from a UTF-8 file.")
    ] = None,
    system: System = None,
    raw: Annotated[
        bool, Option("--raw", help="Continue the prompt as it is, without the chat template.")
    ] = False,
    max_tokens: Annotated[
        int, Option(metavar="N", help="Stop after this many new tokens.")
    ] = defaults.MAX_TOKENS,
    stop: Stop = None,
    json_schema: Annotated[
        str | None, Option(metavar="JSON|FILE", help="Hold the reply to this JSON schema.")
    ] = None,
    tools: Annotated[
        str | None, Option(metavar="JSON|FILE", help="A list of functions that the model may call.")
    ] = None,
    tool_choice: Annotated[
        str, Option(metavar="CHOICE", help="auto, none, required or a tool's name.")
    ] = "auto",
    template_arg: TemplateArgs = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: MinP = None,
    repetition_penalty: RepetitionPenalty = None,
    presence_penalty: PresencePenalty = None,
    frequency_penalty: FrequencyPenalty = None,
    model_sampling: ModelSampling = False,
    seed: Seed = None,
    logprobs: Annotated[
        int | None,
        Option(metavar="N", help="With --json: log-probabilities, and the N likeliest tokens."),
    ] = None,
    prefill_chunk: PrefillChunk = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Stream text from a compiled language model."""
    from gqa_compiler.model_files.settings import read_text

    if prompt is None and prompt_file is not None:
        prompt = read_text(prompt_file)
    elif prompt is None or prompt_file is not None:
        raise GqaError("Give either --prompt or --prompt-file.")
    if logprobs is not None and not as_json:
        raise GqaError("--logprobs needs --json, which prints them.")
    controls: dict[str, Any] = {
        "json_schema": _json_or_file(json_schema, "--json-schema"),
        "tools": _json_or_file(tools, "--tools"),
        "template_args": _variables(template_arg),
    }
    generator, sampling = _load(folder, context.params)
    with terminal.progress() as progress:
        stream = generator.stream(
            prompt,
            max_tokens=max_tokens,
            sampling=sampling,
            system=system,
            raw=raw,
            stop=stop,
            tool_choice=tool_choice,
            logprobs=logprobs,
            progress=progress,
            **controls,
        )
        deltas = stream.deltas()
        first = next(deltas)  # reads the prompt
    if not as_json:
        render.reply(chain([first], deltas))
    show_report(stream.finish(), as_json, render.generation_summary)


@app.command()
def chat(
    context: Context,
    folder: Artifact,
    system: System = None,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="The longest reply. Default: what fits.")
    ] = None,
    stop: Stop = None,
    template_arg: TemplateArgs = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: MinP = None,
    repetition_penalty: RepetitionPenalty = None,
    presence_penalty: PresencePenalty = None,
    frequency_penalty: FrequencyPenalty = None,
    model_sampling: ModelSampling = False,
    seed: Seed = None,
    prefill_chunk: PrefillChunk = None,
    threads: Threads = None,
) -> None:
    """Talk with a compiled language model. From a pipe, each line is a turn."""
    from gqa_compiler.cli.chat import Chat

    variables = _variables(template_arg)
    generator, sampling = _load(folder, context.params)
    Chat(
        generator,
        max_tokens=max_tokens or generator.context_length or defaults.OPEN_ENDED_TOKENS,
        sampling=sampling,
        system=system,
        stop=stop,
        template_args=variables,
    ).run()


@app.command()
def serve(
    folder: Artifact,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(metavar="KEY", help="Require this key. Default: $GQAC_API_KEY.")
    ] = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="The model's name. Default: the folder's.")
    ] = None,
    model_sampling: ModelSampling = False,
    max_replies: Annotated[
        int, Option(min=1, metavar="N", help="Replies that may run or wait. More are refused.")
    ] = limits.MAX_REPLIES,
    max_body_bytes: Annotated[
        int, Option(min=1, metavar="N", help="The largest request.")
    ] = limits.MAX_BODY_BYTES,
    max_batch: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help=f"Replies that run at once. Default: {defaults.MAX_BATCH}; "
            f"on CUDA, {defaults.CUDA_MAX_BATCH}.",
        ),
    ] = None,
    cache_bytes: Annotated[
        int | None, Option(min=1, metavar="N", help="The budget for the cache of all replies.")
    ] = None,
    prefill_chunk: PrefillChunk = None,
    threads: Threads = None,
) -> None:
    """Serve a compiled language model with OpenAI's HTTP API."""
    try:
        from gqa_compiler.server import access, listener
        from gqa_compiler.server.app import OPENAI_SAMPLING, create_app
    except ModuleNotFoundError as error:
        raise GqaError(
            f"The server needs {error.name}. Install it with: pip install 'gqa-compiler[serve]'"
        ) from error

    api_key = os.environ.get("GQAC_API_KEY") if api_key is None else api_key
    name = name or folder.resolve().name
    with listener.listen(host, port) as socket:
        is_local = access.is_loopback(socket.getsockname()[0])
        generator = gqa_compiler.TextGenerator(
            gqa_compiler.load(folder, threads=threads),
            prefill_chunk=prefill_chunk,
            max_batch=max_batch,
            cache_bytes=cache_bytes,
        )
        generator.generate([0], raw=True, max_tokens=1)  # a model that cannot run fails here
        application = create_app(
            generator,
            name,
            api_key=api_key,
            loopback_only=is_local,
            sampling=generator.model_sampling if model_sampling else OPENAI_SAMPLING,
            max_replies=max_replies,
            max_body_bytes=max_body_bytes,
        )
        if api_key is None and not is_local:
            message = "There is no API key, so anyone who reaches this port can use the model."
            warnings.warn(message, GqaWarning, stacklevel=1)
        terminal.note(f"Serving {name} at {listener.url_of(socket)}")
        listener.run(application, socket)


def _load(folder: Path, options: dict[str, Any]) -> tuple["TextGenerator", "Sampling"]:
    """Picks the loading and sampling options out of all of a command's."""
    names = vars(gqa_compiler.Sampling())
    given = {name: options[name] for name in names if options[name] is not None}
    sampling = gqa_compiler.Sampling(**given)
    model = gqa_compiler.load(folder, threads=options["threads"])
    generator = gqa_compiler.TextGenerator(model, prefill_chunk=options["prefill_chunk"])
    if options["model_sampling"]:
        sampling = replace(generator.model_sampling, **given)
    return generator, sampling


def _json_or_file(value: str | None, option: str) -> Any:
    from gqa_compiler.model_files.settings import read_text

    if value is None:
        return None
    try:
        return json.loads(value if value.lstrip()[:1] in "{[" else read_text(Path(value)))
    except (ValueError, RecursionError) as error:
        raise GqaError(f"{option} is not valid JSON: {error}") from error


def _variables(assignments: list[str] | None) -> dict[str, Any]:
    """A value is read as JSON where it is JSON, and else as text."""
    variables: dict[str, Any] = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise GqaError(f"--template-arg takes NAME=VALUE, not {assignment!r}.")
        variables[name] = value
        with suppress(ValueError):  # Python's False would otherwise be a text, which is true
            variables[name] = json.loads(value.lower() if value in ("True", "False") else value)
    return variables
