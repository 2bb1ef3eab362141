"""Decoders as hubs publish them: merged, in parts, with shared caches or with optional inputs."""

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler import GqaError, GqaWarning
from gqa_compiler.compiler.analysis import analyze
from gqa_compiler.verify.run import verify
from tests.helpers.text_models import assert_same, normal, parse, session

ort = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.any_target

PASTS = ["past_key_values.0.key", "past_key_values.0.value"]
CACHE = ", ".join(f'float[b, 2, p, 32] "{name}"' for name in PASTS)
INPUTS = f"int64[b, s] input_ids, int64[b, t] attention_mask, {CACHE}"
PRESENTS = 'float[b, 2, t, 32] "present.0.key", float[b, 2, t, 32] "present.0.value"'
OUTPUTS = f"float[b, ?, 56] logits, {PRESENTS}"
GQA = "com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>"
LENGTHS = """
    count = ReduceSum <keepdims = 0> (attention_mask, axis1)
    last = Sub(count, one)
    lengths = Cast <to = 6> (last)
    mask_shape = Shape(attention_mask)
    width = Gather(mask_shape, one)
    total = Cast <to = 6> (width)
"""
ATTENTION = f"""{LENGTHS}
    qkv = MatMul(x, w_qkv)
    mixed, "present.0.key", "present.0.value" = {GQA}
        (qkv, "", "", "{PASTS[0]}", "{PASTS[1]}", lengths, total)
    hidden = Add(x, mixed)
"""
LAYER = f"x = Gather(table, input_ids) {ATTENTION}"
WEIGHTS = {"table": normal(56, 128), "w_qkv": normal(128, 256) / 8, "w_head": normal(128, 56) / 8}
WEIGHTS |= {"axis1": [1], "one": 1}
PROMPT = [5, 9, 37, 3]


def prompt_feeds(ids=PROMPT):
    empty = dict.fromkeys(PASTS, np.zeros((1, 2, 0, 32), np.float32))
    return {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), int)} | empty


def greedy(last_logits, count=5):
    tokens = []
    for _ in range(count):
        tokens.append(int(last_logits(prompt_feeds(PROMPT + tokens))[0, -1].argmax()))
    return tokens


def generated(model, count=5):
    generator = gqa_compiler.TextGenerator(model, prefill_chunk=3)
    return list(generator.stream_tokens(PROMPT, max_tokens=count))


def merged(cached_body=LAYER):
    """As Optimum merges them: the weights are shared, and each branch has its own names."""
    flagged = f"({INPUTS}, bool[1] use_cache_branch) => ({OUTPUTS}) {{ }}"
    model = parse(flagged, **WEIGHTS)
    outer = {"", *WEIGHTS, *(value.name for value in model.graph.input)}
    first_body = LAYER.replace(f'"{PASTS[0]}", "{PASTS[1]}"', '"", ""')
    branches = {}
    for name, body in {"then_branch": cached_body, "else_branch": first_body}.items():
        branch = parse(f"() => ({OUTPUTS}) {{ {body} logits = MatMul(hidden, w_head) }}").graph
        for names in (side for node in branch.node for side in (node.input, node.output)):
            names[:] = [own if own in outer else own + name for own in names]
        for value in branch.output:
            value.name += name
        branches[name] = branch
    outputs = [value.name for value in model.graph.output]
    model.graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    return model


def test_a_merged_decoder_runs_as_either_branch_and_generates(build):
    folder, peer = build(source := merged()), session(ort, source)
    model, off = gqa_compiler.load(folder), {"use_cache_branch": np.array([False])}
    ignored = prompt_feeds() | dict.fromkeys(PASTS, normal(1, 2, 9, 32)) | off
    assert_same(model.run(None, ignored), peer.run(None, ignored), 1e-4)
    assert generated(model) == greedy(lambda feeds: peer.run(None, feeds | off)[0])
    report = verify(folder, source)
    assert report.passed and any("ONNX Runtime" in check.reference for check in report.checks)


def test_a_cached_branch_that_is_wrong_for_a_prompt_is_refused():
    (problem,) = analyze(
        merged(LAYER.replace("num_heads = 4,", "num_heads = 4, causal = 0,"))
    ).problems
    assert "on a prompt, it gives another 'logits'" in problem.reason


def test_num_logits_to_keep_can_be_fed_and_generation_feeds_it(build):
    source = parse(
        f"""({INPUTS}, int64 num_logits_to_keep) => ({OUTPUTS}) {{ {LAYER}
            back = Neg(num_logits_to_keep)
            start = Unsqueeze(back, axis0)
            kept = Slice(hidden, start, end, axis1)
            logits = MatMul(kept, w_head)
        }}""",
        **WEIGHTS | {"axis0": [0], "end": [2**63 - 1]},
    )
    model, peer = gqa_compiler.load(folder := build(source)), session(ort, source)
    for kept in (0, 1, 3):
        feeds = prompt_feeds() | {"num_logits_to_keep": np.array(kept)}
        assert_same(model.run(None, feeds), peer.run(None, feeds), 1e-4)
    one = {"num_logits_to_keep": np.array(1)}
    assert generated(model) == greedy(lambda feeds: peer.run(None, feeds | one)[0])
    assert verify(folder, source).passed


def test_inputs_with_defaults_can_each_be_fed_or_left_out(build):
    source = parse(
        f"""({INPUTS}, float[128, r] a, float[r, 128] b, float scale) => ({OUTPUTS}) {{ {LAYER}
            narrow = MatMul(hidden, a)
            change = MatMul(narrow, b)
            adapted = Add(hidden, change)
            scaled = Mul(adapted, scale)
            logits = MatMul(scaled, w_head)
        }}""",
        **WEIGHTS | {"a": normal(128, 0), "b": normal(0, 128), "scale": np.float32(0.5)},
    )
    model, peer = gqa_compiler.load(build(source)), session(ort, source)
    for listed in ("get_inputs", "get_overridable_initializers"):
        ours, theirs = ({x.name for x in getattr(side, listed)()} for side in (model, peer))
        assert ours == theirs
    adapter = {"a": normal(128, 4) / 8, "b": normal(4, 128)}
    for given in ({}, adapter, {"scale": np.array(2, "float32")}, {}):
        feeds = prompt_feeds() | given
        assert_same(model.run(None, feeds), peer.run(None, feeds), 1e-4)
    with pytest.raises(GqaError, match=r"'b', axis 0 .* 0, not 4"):
        model.run(None, prompt_feeds() | {"a": adapter["a"]})
    assert generated(model) == greedy(lambda feeds: peer.run(None, feeds)[0])


def test_weights_that_are_all_listed_as_inputs_stay_constants(build):
    graph = "(float[n, 8] x, float[8, 8] w, float[8] c) => (float[n, 8] y) { y = Gemm(x, w, c) }"
    model = gqa_compiler.load(build(parse(graph, w=normal(8, 8), c=normal(8))))
    assert model.get_overridable_initializers() == model.manifest.entry_points == []


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Laid out as Gemma 4: per-layer inputs, and a last layer that reads the first one's cache."""
    folder = tmp_path_factory.mktemp("parts") / "onnx"
    embedding = parse(
        """(int64[n, m] input_ids, float[k, 128] image_features)
            => (float[n, m, 128] inputs_embeds, float16[n, m, 1, 128] per_layer_inputs) {
            x = Gather(table, input_ids)
            is_image = Equal(input_ids, one)
            found = NonZero(is_image)
            places = Transpose(found)
            inputs_embeds = ScatterND(x, places, image_features)
            per_layer_inputs = Gather(w_head, input_ids)
        }""",
        opset=14,
        table=WEIGHTS["table"],
        w_head=normal(56, 1, 128, dtype="float16"),  # the decoder has these names too
        one=99,
    )
    decoder = parse(
        f"""(float[b, s, 128] inputs_embeds, float[b, s, 1, 128] per_layer_inputs,
            int64[b, t] attention_mask, {CACHE}) => ({OUTPUTS}) {{
            x = Identity(inputs_embeds) {ATTENTION}
            own = Gather <axis = 2> (per_layer_inputs, zero)
            query = Mul(hidden, own)
            narrow = Slice(query, axis0, half, axis2)
            nothing = Slice(narrow, axis0, axis0, axis1)
            shared, unused_key, unused_value = {GQA}
                (query, nothing, nothing, "present.0.key", "present.0.value", lengths, total)
            last_hidden = Add(hidden, shared)
            logits = MatMul(last_hidden, w_head)
        }}""",
        **{name: WEIGHTS[name] for name in ("w_qkv", "w_head", "axis1", "one")},
        **{"zero": 0, "axis0": [0], "axis2": [2], "half": [64]},
    )
    folder.mkdir()
    onnx.save(embedding, folder / "embed_tokens_q4.onnx")
    onnx.save(decoder, folder / "decoder_model_merged_q4.onnx")
    (folder / "vision_encoder_q4.onnx").touch()
    return folder.parent, session(ort, embedding), session(ort, decoder)


def test_the_embedding_is_joined_to_its_decoder_for_text(parts, build):
    source, embedding, decoder = parts

    def logits(feeds):
        given = {"input_ids": feeds.pop("input_ids"), "image_features": normal(0, 128)}
        embeds, per_layer = embedding.run(None, given)
        feeds |= {"inputs_embeds": embeds, "per_layer_inputs": per_layer.astype("float32")}
        return decoder.run(None, feeds)[0]

    with pytest.warns(GqaWarning, match="Out of scope: its vision encoder"):
        model = gqa_compiler.load(folder := build(source))
        report = verify(folder, source)
    assert [x.name for x in model.get_inputs()] == ["input_ids", "attention_mask", *PASTS]
    assert not model.signature.growing and model.manifest.no_step is None
    assert generated(model) == greedy(logits)
    assert report.passed and any("ONNX Runtime" in check.reference for check in report.checks)


def test_a_decoder_that_is_named_by_its_file_is_taken_alone(parts):
    with pytest.warns(GqaWarning, match="To join embed_tokens_q4.onnx to it, name the folder"):
        report = analyze(parts[0] / "onnx/decoder_model_merged_q4.onnx")
    assert report.inputs[0].name == "inputs_embeds"


def test_generating_from_embeddings_says_what_is_missing(build):
    graph = "(float[b, s, 4] inputs_embeds) => (logits) { logits = Neg(inputs_embeds) }"
    with pytest.raises(gqa_compiler.GqaError, match=r"embed_tokens\.onnx"):
        gqa_compiler.TextGenerator(build(parse(graph)))


def test_a_vision_encoder_is_refused_as_one():
    graph = (
        "(float[1, 3, 8, 8] pixel_values) => (float[1, 4, 7, 7] y) { y = Conv(pixel_values, w) }"
    )
    problem, _ = analyze(parse(graph, w=normal(4, 3, 2, 2))).problems
    assert str(problem) == "input 'pixel_values': vision encoders are out of scope"
