"""Stop strings, schemas, tools and reasoning."""

import json
import random

import pytest

from gqa_compiler import GqaError, Sampling, TextGenerator
from gqa_compiler.generation.scanner import Scanner
from gqa_compiler.generation.tool_calls import ToolCall
from tests.helpers.talkers import CITY, TOKENIZER, WEATHER, dictate, ids, write_talker
from tests.helpers.text_files import END, write_json

PLAIN = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
OSLO = ToolCall("weather", {"city": "Oslo"})
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
TYPES = {"zip": {"type": "string"}, "days": {"type": "integer"}, "hot": {"type": "boolean"}}
TOOLS = [{"name": "weather", "parameters": {"properties": TYPES}}]


@pytest.fixture(scope="module")
def shared(llama, tmp_path_factory):
    return TextGenerator(write_talker(llama[1], tmp_path_factory.mktemp("talker") / "build"))


@pytest.fixture
def generator(shared):
    dictate(shared)
    return shared


@pytest.fixture
def with_template(llama, tmp_path):
    return lambda template: TextGenerator(write_talker(llama[1], tmp_path / "build", template))


def prompt_of(generator, prompt, **options):
    prompts = dictate(generator)
    generator.generate(prompt, max_tokens=1, **options)
    return prompts[0]


def spelled(tokens):
    return TOKENIZER.decode(tokens, skip_special_tokens=False)


@pytest.mark.parametrize(
    "stop, pieces, tokens",
    [
        (",", ["Hello"], 1),
        (["world"], ["Hello, "], 2),
        (["Bye", "ld"], ["Hello, wor"], 2),
        (["語"], ["Hello, wor", "ld. Bye"], 5),
        (["Hello"], [], 1),
        (["work", "語?"], ["Hello, ", "world. Bye", "語!"], None),
        (["!!"], ["Hello, wor", "ld. Bye", "語", "!"], None),
    ],
)
def test_a_reply_ends_before_a_stop_string(generator, stop, pieces, tokens):
    dictate(generator, "Hello, world. Bye語!")
    stream = generator.stream("a", stop=stop)
    assert list(stream) == pieces
    for completion in (stream.finish(), generator.generate("a", stop=stop)):
        assert completion.text == "".join(pieces)
        assert completion.stop_reason == ("stop" if tokens else "end_token")
        assert len(completion.tokens) == (tokens or 6)


def test_a_stop_string_is_found_however_the_text_is_cut():
    rng = random.Random(0)
    for _ in range(500):
        stop = "".join(rng.choices("ab", k=rng.randint(1, 4)))
        pieces = ["".join(rng.choices("ab", k=rng.randint(0, 3))) for _ in range(5)]
        scanner = Scanner([stop])
        passed = "".join(map(scanner.feed, pieces)) + scanner.release()
        assert passed == "".join(pieces).partition(stop)[0]


@pytest.mark.parametrize("raw", [False, True])
def test_a_random_model_keeps_to_a_schema(generator, raw):
    age = {"type": "integer", "minimum": 3, "maximum": 9}
    fields = {"age": {"$ref": "#/$defs/age"}, "name": {"type": "string", "maxLength": 4}}
    schema = CITY | {"properties": fields, "required": [*fields], "$defs": {"age": age}}
    options = {"json_schema": schema, "raw": raw, "sampling": Sampling(2, seed=1)}
    for completion in generator.generate_batch(["a", "bc", "def"], **options):
        value = json.loads(completion.text)
        assert list(value) == ["age", "name"] and 3 <= value["age"] <= 9 and len(value["name"]) < 5
        assert completion.stop_reason == "end_token"


def test_a_schema_ends_the_reasoning_that_the_prompt_opens(generator):
    prompts = dictate(generator)
    reply = generator.generate("a", json_schema=CITY, template_args={"enable_thinking": True})
    assert spelled(prompts[0]).endswith("assistant:<think>\n</think>\n\n")
    assert reply.text == '{"city": "Oslo"}'


@pytest.mark.parametrize("choice", ["required", "weather", WEATHER])
def test_a_call_can_be_required(generator, choice):
    reply = generator.generate("a", tools=[WEATHER], tool_choice=choice)
    assert (reply.text, reply.tool_calls) == ("", [OSLO])


def test_with_tools_and_a_schema_the_reply_is_either(generator):
    options = {"tools": [WEATHER], "json_schema": {"const": 7}}
    replies = [generator.generate("a", sampling=Sampling(9, seed=n), **options) for n in range(8)]
    assert {(r.text, r.tool_calls == [OSLO]) for r in replies} == {("7", False), ("", True)}


def test_a_strict_tool_leaves_text_free_and_holds_its_calls(generator):
    def permits(reply):
        guides = []
        generator.submit = lambda tokens, allowed, **options: guides.append(allowed)
        generator.stream("a", tools=tools)
        tokens = [*(ids(reply) if isinstance(reply, str) else reply), END]
        return all(guides[0](tokens[:n])[t // 32] >> t % 32 & 1 for n, t in enumerate(tokens))

    tools, call = [WEATHER["function"] | {"strict": True}], f"<tool_call>\n{CALL}\n</tool_call>"
    assert permits("Hello, world <b>") and permits(f"<think>Hm</think>So\n{call}\n{call}")
    assert not permits(call.replace("Oslo", "Rome")) and not permits(list(call.encode()))
    dictate(generator, f"{CALL}{call}[TOOL_CALLS]{CALL}")
    assert generator.generate("a", tools=tools).tool_calls == [OSLO]


XML = "<tool_call>\n<function=weather>\n{}</function>\n</tool_call>"
VALUES = {"zip": "007", "days": "3", "hot": "True", "note": "a</parameter>\nb"}
PARAMETERS = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in VALUES.items())
ODD = "</tool_call>[TOOL_CALLS]"
CALLS = {
    "hermes": (f"So.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}", "So.", [OSLO] * 2),
    "text after": (f"<tool_call>{CALL}</tool_call>\nDone", "Done", [OSLO]),
    "a marker in an argument": (
        f"<tool_call>{CALL.replace('Oslo', ODD)}</tool_call>",
        "",
        [ToolCall("weather", {"city": ODD})],
    ),
    "xml": (
        XML.format(PARAMETERS),
        "",
        [ToolCall("weather", VALUES | {"days": 3, "hot": True})],
    ),
    "a number as text": (
        XML.format("<parameter=zip>\n12\n</parameter>\n"),
        "",
        [ToolCall("weather", {"zip": "12"})],
    ),
    "llama": (CALL.replace("arguments", "parameters"), "", [OSLO]),
    "llama with a tag": (f"<|python_tag|>{CALL}; {CALL}", "", [OSLO] * 2),
    "mistral": (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", [OSLO] * 2),
    "mistral 3": ('So.[TOOL_CALLS]weather[CALL_ID]a1[ARGS]{"city": "Oslo"}', "So.", [OSLO]),
    "phi": (f"<|tool_call|>[{CALL}]<|/tool_call|>", "", [OSLO]),
    "functools": (f"functools[{CALL}]", "", [OSLO]),
    "plain json": ('{"name": "Ann"} ', None, []),
    "a definition": ('{"name": "weather", "description": "x"}', None, []),
    "unknown tool": (f"<tool_call>{CALL.replace('weather', 'rm')}</tool_call>", None, []),
    "cut off": (f"So. <tool_call>{CALL[:-4]}", None, []),
    "text": ("[1] a < b\n", None, []),
}


@pytest.mark.parametrize("reply, text, calls", CALLS.values(), ids=CALLS)
def test_calls_are_parsed_and_all_else_stays_text(generator, reply, text, calls):
    dictate(generator, reply)
    stream = generator.stream("a", tools=TOOLS)
    assert "".join(stream) == (reply if text is None else text)
    assert stream.finish().tool_calls == calls


def test_text_streams_although_there_are_tools(generator):
    dictate(generator, "Hello, world. Bye")
    assert list(generator.stream("a", tools=TOOLS)) == ["Hello, wor", "ld. Bye"]


@pytest.mark.parametrize("opened", [False, True])
def test_reasoning_holds_no_calls_and_no_stops(generator, opened):
    thought = f"X <tool_call>{CALL}\n"
    dictate(generator, f"{'' if opened else '<think>'}\n{thought}</think>\n\nYes X no")
    reply = generator.generate(
        "a", tools=TOOLS, stop=" X", template_args={"enable_thinking": opened}
    )
    assert (reply.reasoning, reply.text, reply.tool_calls) == (thought, "Yes", [])


def test_reasoning_stays_in_the_text_unless_it_is_split(generator):
    dictate(generator, "<think>a</think>b")
    assert generator.generate("a").text == "<think>a</think>b"
    assert generator.generate("a", split_reasoning=True).text == "b"


def test_gpt_oss_channels(with_template):
    generator = with_template("{{ tools | length if tools }}<|channel|><|start|>assistant")
    thought = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
    dictate(generator, f"{thought}<|channel|>final<|message|>Yes")
    reply = generator.generate("a")
    assert (reply.reasoning, reply.text) == ("Hm", "Yes")
    header = "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
    dictate(generator, thought + header + '{"city": "Oslo"}<|call|>')
    reply = generator.generate("a", tools=TOOLS)
    assert (reply.reasoning, reply.text, reply.tool_calls) == ("Hm", "", [OSLO])


def test_openai_s_messages_go_round(generator):
    dictate(generator, f"<tool_call>{CALL}</tool_call>")
    reply = generator.generate("a", tools=TOOLS)
    assert reply.message["content"] is None
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": t} for t in "ab"]},
        reply.message,
        {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Sun"},
    ]
    assert prompt_of(generator, messages) == ids(
        f"<s>system:a\nb</s><s>assistant:<tool_call>{CALL}</tool_call></s><s>tool:Sun</s>"
        "<s>assistant:"
    )


def test_tools_arguments_and_variables_stay_text(with_template):
    generator = with_template("{{ tools | tojson }}{{ messages[0].tool_calls }}{{ note }}<s>")
    call = {"function": {"name": "f", "arguments": json.dumps({"</s>": "</s>"})}}
    tokens = prompt_of(
        generator,
        [{"role": "assistant", "tool_calls": [call]}],
        tools=[{"name": "f", "description": "</s>"}],
        template_args={"note": "</s>"},
    )
    assert [token for token in tokens if token > 255] == ids("<s>")
    assert spelled(tokens).count("</s>") == 4 and "U000f" not in spelled(tokens)


def test_phi_4_reads_tools_from_the_system_message(with_template):
    generator = with_template(PLAIN.replace("</s>", "{{ m['tools'] }}</s>"))
    messages = [{"role": "assistant", "tool_calls": [OSLO.for_openai()]}]
    assert spelled(prompt_of(generator, messages, tools=[{"name": "f"}])) == (
        f'<s>system:[{{"name": "f"}}]</s><s>assistant:[{CALL}]</s>'
    )


def test_a_template_named_tool_use_takes_the_tools(llama, tmp_path):
    folder = write_talker(llama[1], tmp_path / "build")
    (folder / "chat_template.jinja").unlink()
    named = {"default": "none", "tool_use": "{{ tools | length }}"}
    templates = [{"name": name, "template": source} for name, source in named.items()]
    write_json(folder / "tokenizer_config.json", chat_template=templates)
    generator = TextGenerator(folder)
    assert [spelled(prompt_of(generator, "a", tools=t)) for t in (None, TOOLS)] == ["none", "1"]


def test_what_a_template_would_drop_is_refused(with_template):
    generator = with_template(PLAIN.replace("in messages", "in messages if m.role == 'user'"))
    with pytest.raises(GqaError, match="no place for tools"):
        generator.generate("a", tools=TOOLS)
    with pytest.raises(GqaError, match="no place for a tool's result"):
        generator.generate([{"role": "user", "content": "a"}, {"role": "tool", "content": "b"}])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"stop": [""]}, "1 to 1024 characters"),
        ({"stop": 3}, "list of strings"),
        ({"json_schema": "{}"}, "must be a JSON object"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"tools": WEATHER}, "must be a list"),
        ({"tools": [WEATHER] * 2}, "same name"),
        ({"tools": [{"type": "web_search"}]}, "must be a function"),
        ({"tools": TOOLS, "tool_choice": "other"}, "not among the tools"),
        ({"tools": TOOLS, "raw": True}, "raw prompt"),
        ({"template_args": {"enable_thinkin": True}}, "no variable 'enable_thinkin'"),
        ({"template_args": {"messages": []}}, "no variable 'messages'"),
        ({"prompt": [{"role": "user", "content": None}]}, "needs a"),
        ({"prompt": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"prompt": [{"tool_calls": [{"name": "f", "arguments": "{"}]}]}, "JSON object"),
        ({"prompt": "<s>" * 10**6}, "far more than fit"),
    ],
)
def test_bad_controls_are_named(generator, options, message):
    with pytest.raises(GqaError, match=message):
        generator.generate(**{"prompt": "a"} | options)
