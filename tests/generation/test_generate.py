import codecs
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError, TextGenerator
from gqa_compiler.artifact import companions
from gqa_compiler.artifact.manifest import Signature
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.frontend.loader.source import load_model
from gqa_compiler.frontend.rotary_switch import rotary_limit, rotary_switch
from gqa_compiler.generation.cache import KvCache
from gqa_compiler.generation.config import ModelConfig
from gqa_compiler.generation.messages import checked_conversation
from gqa_compiler.generation.text import TextCodec
from tests.helpers import children
from tests.helpers.generation import next_logprobs, without_step
from tests.helpers.text_files import (
    CONTEXT,
    END,
    START,
    TEMPLATE,
    TOKENIZER,
    VOCAB,
    ids,
    tensor,
    write_json,
    write_text_files,
)
from tests.helpers.text_models import parse


@pytest.fixture
def folder(tmp_path):
    return write_text_files(tmp_path)


# The loop, on a model that says what it is told to and records what it is fed.


class ScriptedModel:
    """Caches the token ids themselves, so `seen` is each sequence as the model would attend it."""

    def __init__(self, folder, reply=(), *, in_place=True, rows="rows", extra_inputs=()):
        self.folder, self.reply, self.in_place = folder, list(reply), in_place
        self.companions = companions.read(folder)
        self.seen, self.fed, self.pasts = [], [], []
        names = ["input_ids", "attention_mask", "position_ids", *extra_inputs]
        past = tensor("past_key_values.0.key", "float32", ["batch", 1, rows, 1])
        self.signature = Signature(
            [*(tensor(name, "int64", ["batch", "tokens"]) for name in names), past],
            [tensor(name, "float32", []) for name in ("logits", "present.0.key")],
            {"present.0.key": past.name},
            growing=[] if in_place else ["present.0.key"],
            last_token=False,
        )
        self.manifest = SimpleNamespace(
            attention=[SimpleNamespace(spec=AttentionSpec(1, 1, 1))],
            target="cpu",
            rotary_switch=None,
            rotary_limit=None,
            kv_cache=None,
        )

    def entry(self, name):
        return None

    def run(self, names, feeds, *, inplace, last_token):
        assert (inplace, last_token) == (self.in_place, False)
        new, past = feeds["input_ids"][0], feeds["past_key_values.0.key"]
        end = feeds["attention_mask"].sum()
        assert feeds["position_ids"].tolist() == [list(range(end - len(new), end))]
        if inplace:
            past[0, 0, end - len(new) : end, 0] = new
        else:
            assert past.shape[2] == end - len(new)
            past = np.concatenate([past, new.reshape(1, 1, -1, 1)], axis=2)
        self.seen.append(past[0, 0, :end, 0].astype(int).tolist())
        self.fed.append(len(new))
        self.pasts.append(past)
        logits = np.zeros((1, len(new), VOCAB), np.float32)
        logits[0, -1, self.reply.pop(0) if self.reply else 7] = 1
        return [{"logits": logits, "present.0.key": past}[name] for name in names]


def test_characters_of_several_tokens_arrive_whole(folder):
    model = ScriptedModel(folder, [*ids("é語🙂!"), END])
    stream = TextGenerator(model).stream("x", raw=True)
    assert list(stream) == ["é", "語", "🙂", "!"]
    completion = stream.finish()
    assert (completion.text, completion.tokens) == ("é語🙂!", ids("é語🙂!"))
    assert (completion.stop_reason, completion.prompt_tokens) == ("end_token", 1)


def test_a_character_cut_off_by_the_limit_is_marked(folder):
    completion = TextGenerator(ScriptedModel(folder, ids("a語"))).generate("é", max_tokens=2)
    assert (completion.text, completion.stop_reason) == ("a\ufffd", "max_tokens")


def test_a_stray_byte_does_not_end_a_sentencepiece_stream(folder):
    vocab = {"<0x0A>": 0, "<0xE8>": 1, "▁a": 2}
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    write_json(
        folder / "tokenizer.json",
        version="1.0",
        model={"type": "BPE", "vocab": vocab, "merges": []},
        decoder={"type": "Sequence", "decoders": steps},
    )
    codec = TextCodec(folder)
    decoder = codec.decoder([])
    assert (
        "".join(map(decoder.feed, [2, 0, 1, 2, 0, 1])) + decoder.release() == "a\n\ufffd a\n\ufffd"
    )
    assert codec.decoder([2]).feed(2) == " a"


def test_the_model_runs_only_when_text_is_asked_for(folder):
    model = ScriptedModel(folder)
    stream = TextGenerator(model).stream("abc", raw=True)
    assert model.fed == []
    next(stream), next(stream)
    assert model.fed == [3, 1]


@pytest.mark.parametrize(
    "file, content",
    [
        ("genai_config.json", {"model": {"eos_token_id": 9}}),
        ("generation_config.json", {"eos_token_id": [5, 9]}),
    ],
)
def test_end_tokens_come_from_each_settings_file(folder, file, content):
    write_json(folder / file, **content)
    assert TextGenerator(ScriptedModel(folder, [3, 4, 9, 6])).generate("x").tokens == [3, 4]


@pytest.mark.parametrize("rows, limit", [("rows", CONTEXT), (20, 20)])
def test_generation_stops_at_the_context_length(folder, rows, limit):
    generator = TextGenerator(ScriptedModel(folder, rows=rows))
    completion = generator.generate("x" * (limit - 3), raw=True, max_tokens=10**12)
    assert (len(completion.tokens), completion.stop_reason) == (3, "context_length")
    with pytest.raises(GqaError, match=f"has {limit} tokens.*context length of {limit}"):
        generator.stream("x" * limit, raw=True)


def test_only_what_is_not_cached_is_run(folder):
    model = ScriptedModel(folder)
    generator = TextGenerator(model, prefill_chunk=4)
    first = list(range(10, 20))
    for prompt, chunks in [
        (first, [4, 4, 2]),
        ([*first, 7, 7, 30, 31], [3]),  # the next turn, in a larger cache
        ([*first[:6], 40, 41, 42], [4, 1]),  # from the last whole chunk that both share
        ([50, 51], [2]),
        ([50, 51], [2]),
    ]:
        model.fed.clear()
        assert list(generator.stream_tokens(prompt, max_tokens=2)) == [7, 7]
        assert model.fed == [*chunks, 1]
        assert model.seen[-1] == [*prompt, 7]


def test_a_growing_cache_takes_a_whole_prompt_or_one_token(folder):
    model = ScriptedModel(folder, in_place=False)
    generator = TextGenerator(model, prefill_chunk=2)
    list(generator.stream_tokens([1, 2, 3], max_tokens=2))
    list(generator.stream_tokens([1, 2, 3, 7, 8, 9], max_tokens=2))
    assert model.fed == [3, 1, 6, 1]
    assert model.seen[-1] == [1, 2, 3, 7, 8, 9, 7]


def test_one_buffer_serves_every_call_that_fits(folder):
    model = ScriptedModel(folder)
    generator = TextGenerator(model)
    generator.generate("abcdef", raw=True, max_tokens=5)
    generator.generate("ghi", raw=True, max_tokens=8)
    assert all(past is model.pasts[0] for past in model.pasts)
    assert model.pasts[0].shape == (1, 1, 11, 1)


def test_streams_of_one_generator_can_alternate(folder):
    model = ScriptedModel(folder)
    generator = TextGenerator(model)
    left, right = generator.stream_tokens([1, 2]), generator.stream_tokens([3])
    next(left), next(right), next(left), next(right)
    assert model.seen == [[1, 2], [3], [1, 2, 7], [3, 7]]
    assert model.fed == [2, 1, 1, 1]


def test_a_cache_that_does_not_fit_enlarges_no_layer(llama, monkeypatch):
    def only_once(self, info, length):
        monkeypatch.setattr(KvCache, "_allocate", lambda *x: allocate(*x[:2], x[2] and 10**18))
        return allocate(self, info, length)

    generator, allocate = TextGenerator(without_step(llama[1])), KvCache._allocate
    expected = list(generator.stream_tokens([5, 6], max_tokens=3))
    monkeypatch.setattr(KvCache, "_allocate", only_once)
    with pytest.raises(GqaError, match="memory"):
        list(generator.stream_tokens([5, 6], max_tokens=50))
    monkeypatch.undo()
    assert list(generator.stream_tokens([5, 6], max_tokens=3)) == expected


def test_an_interruption_while_the_cache_is_cleared_loses_no_token(folder, monkeypatch):
    def interrupted(self):
        clear(self)
        raise KeyboardInterrupt

    model, clear = ScriptedModel(folder, in_place=False), KvCache.clear
    generator = TextGenerator(model)
    list(generator.stream_tokens([1, 2], max_tokens=1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(KvCache, "clear", interrupted)
        next(generator.stream_tokens([9]))
    next(generator.stream_tokens([1, 2, 3]))
    assert model.seen[-1] == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("owner, name", [(ScriptedModel, "run"), (TextCodec, "__init__")])
def test_a_child_that_is_forked_while_a_thread_works_can_generate(folder, monkeypatch, owner, name):
    def pause(*arguments, **options):
        monkeypatch.undo()
        inside.set(), forked.wait()
        return getattr(owner, name)(*arguments, **options)

    def child():
        generator.generate("xy", raw=True, max_tokens=1)
        assert model.seen[-1] == ids("xy")

    inside, forked, model = threading.Event(), threading.Event(), ScriptedModel(folder)
    generator = TextGenerator(model)
    monkeypatch.setattr(owner, name, pause)
    with ThreadPoolExecutor(1) as pool:
        parent = pool.submit(generator.generate, "abc", raw=True, max_tokens=2)
        inside.wait()
        started = children.start(child)
        forked.set()
    assert (children.status(started), parent.result().tokens) == (0, [7, 7])


def test_a_generator_keeps_the_files_that_its_model_was_loaded_with(folder):
    model = ScriptedModel(folder)
    for path in folder.iterdir():
        path.write_text("another build's")
    TextGenerator(model).generate("Hi", max_tokens=1)
    assert model.seen == [ids(HELLO_TEXT)]


def test_what_is_no_model_is_named(tmp_path):
    with pytest.raises(GqaError, match=r"not a compiled artifact.*gqac compile"):
        TextGenerator(str(tmp_path))
    with pytest.raises(GqaError, match="type NoneType"):
        TextGenerator(None)


def test_an_interrupted_prompt_is_not_taken_for_cached(folder):
    def interrupt(stage):
        raise KeyboardInterrupt

    model = ScriptedModel(folder)
    generator = TextGenerator(model, prefill_chunk=2)
    generator.generate("abcdef", raw=True, max_tokens=1)
    with pytest.raises(KeyboardInterrupt):
        generator.generate("uvwxyz", raw=True, progress=interrupt)
    generator.generate("abcdefg", raw=True, max_tokens=1)
    assert model.seen[-1] == ids("abcdefg")


@pytest.mark.parametrize(
    "nodes, switch",
    [
        ("long = Greater(n, limit) y = If<{}>(long)", 32),
        ("long = GreaterOrEqual(n, limit) y = If<{}>(long)", 31),
        ("long = Less(limit, n) y = If<{}>(long)", 32),
        ("top = ReduceMax(positions) long = GreaterOrEqual(top, limit) y = Cast<to=7>(long)", 32),
        ("long = Greater(n, limit) y = Cast<to=7>(long)", None),
    ],
)
def test_the_rotary_switch_is_read_from_the_graph(nodes, switch):
    branch = "{}_branch = g() => (int64 z) {{ z = Identity(limit) }}"
    nodes = nodes.format(", ".join(map(branch.format, ["then", "else"])))
    model = parse(f"(int64[b, s] positions, int64 n) => (int64 y) {{ {nodes} }}", limit=32)
    assert rotary_switch(load_model(model).model.graph) == switch


def test_phi3_generates_across_its_switch_as_if_nothing_were_cached(build, exports):
    model = gqa_compiler.load(build(exports / "phi3-fp32-cpu"))
    assert model.manifest.rotary_switch == 32
    tokens, stepping = np.arange(3, 39), TextGenerator(model, prefill_chunk=8)
    for length in range(31, 36):
        whole = next_logprobs(TextGenerator(model), tokens[:length])
        np.testing.assert_allclose(next_logprobs(stepping, tokens[:length]), whole, atol=1e-4)


def test_phi3_replies_cross_the_switch_one_by_one_in_a_batch(build, exports):
    artifact = build(exports / "phi3-fp32-cpu")
    prompts = [range(3, end) for end in (24, 30, 45)]
    batched, alone = TextGenerator(artifact, prefill_chunk=8), TextGenerator(without_step(artifact))
    requests = [batched.submit(prompt, max_tokens=16, logprobs=0) for prompt in prompts]
    for request, prompt in zip(requests, prompts, strict=True):
        expected = [token.logprob for token in alone.submit(prompt, max_tokens=16, logprobs=0)]
        np.testing.assert_allclose([token.logprob for token in request], expected, atol=1e-4)


def test_tables_that_only_a_provider_switches_end_the_context(folder):
    options = {"provider_options": [{"webgpu": {"multiRotaryCacheConcatOffset": "40"}}]}
    settings = {"context_length": 99, "decoder": {"session_options": options}}
    write_json(folder / "genai_config.json", model=settings)
    with pytest.raises(GqaError, match=r"context length of 40\. .*long rotary table"):
        TextGenerator(ScriptedModel(folder)).stream_tokens([1] * 40)


@pytest.mark.parametrize("offsets, limit", [(False, 32), (True, None)])
def test_joined_tables_end_the_context_unless_the_graph_skips_ahead(offsets, limit):
    angles = np.concatenate([np.arange(32), np.arange(64) / 4])[:, None] * np.float32([1, 0.1])
    skipping = """top = ReduceMax(positions) long = GreaterOrEqual(top, short)
        flag = Cast<to=7>(long) skip = Mul(flag, short) rows = Add(positions, skip)"""
    model = parse(
        f"""(float[b, 1, s, 4] x, int64[b, s] positions) => (float[b, 1, s, 4] y) {{
            {skipping if offsets else "rows = Identity(positions)"}
            y = com.microsoft.RotaryEmbedding(x, rows, cos, sin)
        }}""",
        short=32,
        cos=np.cos(angles, dtype=np.float32),
        sin=np.sin(angles, dtype=np.float32),
    )
    assert rotary_limit(load_model(model).model.graph) == limit


def test_generation_stops_where_a_joined_table_starts(folder):
    model = ScriptedModel(folder)
    model.manifest.rotary_limit = 32
    completion = TextGenerator(model).generate("x" * 30, raw=True)
    assert (len(completion.tokens), completion.stop_reason) == (2, "context_length")


def test_the_cache_is_recomputed_when_the_rotary_tables_change(folder):
    (folder / "genai_config.json").unlink()
    model = ScriptedModel(folder)
    model.manifest.rotary_switch = 4096
    generator = TextGenerator(model, prefill_chunk=2048)
    list(generator.stream_tokens([1] * 4095, max_tokens=4))
    assert model.fed == [2048, 2047, 1, 4097, 1]
    model.fed.clear()
    list(generator.stream_tokens([1] * 7000, max_tokens=1))
    assert model.fed == [4097, 2048, 855]


@pytest.mark.parametrize(
    "prompt, options, message",
    [
        ("", {}, "prompt is empty"),
        ([], {}, "prompt is empty"),
        ("a\udcff", {}, "not valid UTF-8"),
        ("a", {"max_tokens": 0}, "1 or more, not 0"),
        ("a", {"raw": True, "system": "b"}, "no system prompt"),
        ([{"role": "user"}], {}, '"content"'),
        ({"role": "user", "content": "a"}, {}, "a list of messages, not {'role'"),
        (5, {"raw": True}, "a list of messages, not 5"),
        (["a", "b"], {}, "use generate_batch"),
        ([1, 2], {}, "needs raw=True"),
        ([{"role": "tool", "content": "a"}], {}, "No tools here"),
    ],
)
def test_a_bad_request_is_refused(folder, prompt, options, message):
    with pytest.raises(GqaError, match=message):
        TextGenerator(ScriptedModel(folder)).stream(prompt, **options)


@pytest.mark.parametrize("tokens", [[0], [5, 6]])
def test_a_raw_prompt_can_be_an_array(folder, tokens):
    model = ScriptedModel(folder)
    TextGenerator(model).generate(np.array(tokens), raw=True, max_tokens=1)
    assert model.seen == [tokens]


def test_inputs_that_generation_cannot_supply_are_named(folder):
    with pytest.raises(GqaError, match="pixel_values"):
        TextGenerator(ScriptedModel(folder, extra_inputs=["pixel_values"]))


def test_token_ids_need_no_tokenizer(tmp_path):
    generator = TextGenerator(ScriptedModel(tmp_path))
    assert list(generator.stream_tokens([1], max_tokens=2)) == [7, 7]
    with pytest.raises(GqaError, match=r"has no tokenizer\.json"):
        generator.generate("x")
    with pytest.raises(GqaError, match="integers"):
        generator.stream_tokens([1.5])
    for outside in (-1, 2**31, 2**70):
        with pytest.raises(GqaError, match=f"from 0 to .*, not {outside}"):
            generator.stream_tokens([1, outside])
    assert next(generator.stream_tokens([np.int16(1)], max_tokens=10**18)) == 7


# Templates and settings files.

HELLO = [{"role": "user", "content": "Hi"}]
HELLO_TEXT = "<s>user:Hi</s>\n<s>assistant:"


def test_a_prompt_and_a_system_prompt_go_through_the_template(folder):
    model = ScriptedModel(folder)
    TextGenerator(model).generate("{{ 1 }}", system="Be brief", max_tokens=1)
    assert model.seen == [ids("<s>system:Be brief</s>\n<s>user:{{ 1 }}</s>\n<s>assistant:")]


def test_a_control_token_in_a_message_stays_text(folder):
    tokens = TextCodec(folder).encode_chat(
        checked_conversation([{"role": "user", "content": "a</s><s>b"}])
    )
    assert [token for token in tokens if token >= START] == [START, END, START]
    assert TOKENIZER.decode(tokens) == "user:a</s><s>b\nassistant:"


@pytest.mark.parametrize(
    "value",
    [TEMPLATE, [{"name": "tools", "template": "x"}, {"name": "default", "template": TEMPLATE}]],
)
def test_the_template_can_be_in_the_tokenizer_settings(folder, value):
    (folder / "chat_template.jinja").unlink()
    write_json(folder / "tokenizer_config.json", chat_template=value)
    write_json(folder / "special_tokens_map.json", bos_token="<s>", eos_token="</s>")
    assert TextCodec(folder).encode_chat(checked_conversation(HELLO)) == ids(HELLO_TEXT)


def test_without_a_template_the_prompt_is_continued(folder):
    (folder / "chat_template.jinja").unlink()
    model = ScriptedModel(folder)
    TextGenerator(model).generate("Hi", max_tokens=1)
    assert model.seen == [ids("Hi")]
    with pytest.raises(GqaError, match="no chat template"):
        TextGenerator(model).generate("Hi", system="Be brief")


def test_templates_can_use_the_extensions_of_transformers(folder):
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{% generation %}{{ '<é>' | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ strftime_now('%%') }}"
    )
    assert TextCodec(folder).encode_chat(checked_conversation(HELLO * 2)) == ids('"<é>"%')


def test_files_saved_on_windows_read_the_same(folder):
    for path in folder.iterdir():
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert TextCodec(folder).encode_chat(checked_conversation(HELLO)) == ids(HELLO_TEXT)
    assert ModelConfig.of(ScriptedModel(folder)).context_length == CONTEXT


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("tokenizer.json", b"version https://git-lfs", "Git LFS pointer"),
        ("tokenizer.json", b'{"version": "2.0"}', "not a valid tokenizer"),
        ("tokenizer.json", b'{"version": "3.0"}', "format 3.0"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"7": 1}}', "invalid added_tokens"),
        ("tokenizer_config.json", "{}".encode("utf-16"), "not UTF-8"),
        ("tokenizer_config.json", b'{"eos_token": 2}', "invalid eos_token"),
        ("genai_config.json", b"", "not valid JSON"),
        ("genai_config.json", b"[]", "no JSON object"),
        ("genai_config.json", b'{"model": {"context_length": "8k"}}', "invalid model.context"),
        ("generation_config.json", b'{"eos_token_id": ["2"]}', "invalid eos_token_id"),
        ("chat_template.jinja", b"{% if %}", "failed"),
        ("chat_template.jinja", b"", "no text"),
        ("chat_template.jinja", b"{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_bad_file_is_named(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(GqaError, match=f"{name}.*{message}"):
        TextGenerator(ScriptedModel(folder)).generate("Hi")
