"""The small Llama with a vocabulary of words and markers, and a way to put words in its mouth."""

import shutil

import numpy as np

from tests.helpers.text_files import END, byte_tokenizer, write_text_files

WORDS = ["Hello, wor", "ld. Bye", "<think>", "</think>", "<tool_call>", "</tool_call>"]
SPECIALS = [
    *("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<|python_tag|>", "<|tool_call|>", "<|/tool_call|>"),
    *("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>"),
]
TEMPLATE = """\
{% if tools %}<s>tools:{{ tools | map(attribute='function.name') | join }}</s>{% endif %}
{% for m in messages %}<s>{{ m.role }}:{{ m.content }}
{%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}</s>
{%- endfor %}<s>assistant:{{ '<think>' if enable_thinking }}"""
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
CITY["additionalProperties"] = False
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}

TOKENIZER = byte_tokenizer()
TOKENIZER.add_tokens(WORDS)
TOKENIZER.add_special_tokens(SPECIALS)


def ids(text):
    return TOKENIZER.encode(text).ids


def write_talker(artifact, folder, template=TEMPLATE):
    write_text_files(shutil.copytree(artifact, folder))
    TOKENIZER.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template)
    return folder


def dictate(generator, reply=None):
    """From now on the real model may only say `reply`, or with None, anything again.

    Returns the list to which its prompts are added.
    """
    prompts, script = [], [*(ids(reply) if isinstance(reply, str) else reply or []), END]

    def allowed(so_far):
        mask, token = np.zeros(10, np.uint32), script[len(so_far)]
        mask[token // 32] = 1 << token % 32
        return mask.view(np.int32)

    def submit(tokens, **options):
        prompts.append(tokens)
        forced = {} if reply is None else {"allowed": allowed}
        return type(generator).submit(generator, tokens, **options | forced)

    generator.submit = submit
    return prompts
