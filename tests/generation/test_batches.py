"""Batches on a compiled model, against each prompt alone through `run`."""

import json

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError, Sampling, TextGenerator
from tests.helpers.generation import log_softmax, without_step
from tests.helpers.text_files import ids, write_model
from tests.helpers.text_models import llama_feeds

pytestmark = pytest.mark.any_target

PROMPTS = [f"Once upon a time there were {'very ' * n}many" for n in (0, 5, 1, 9)] + ["A", "Bee"]
OPTIONS = {"raw": True, "max_tokens": 24}


@pytest.fixture(scope="module")
def artifact(tmp_path_factory, build):
    return build(write_model(tmp_path_factory.mktemp("source")))


@pytest.fixture(scope="module")
def model(artifact):
    return gqa_compiler.load(artifact)


@pytest.fixture(scope="module")
def alone(artifact):
    generator = TextGenerator(without_step(artifact))
    return [generator.generate(prompt, **OPTIONS).tokens for prompt in PROMPTS]


@pytest.fixture(params=[False, True], ids=["in turn", "ahead"])
def runs_ahead(request, monkeypatch, model):
    targets = [model.manifest.target] * request.param
    monkeypatch.setattr("gqa_compiler.generation.engine.RUNS_AHEAD_ON", targets)


def token_bytes(model):
    pasts = [info for info in model.signature.inputs if info.name.startswith("past")]
    return sum(4 * info.shape[1] * info.shape[3] for info in pasts)


def test_greedy_replies_are_the_same_in_a_pool_that_grows(model, alone, runs_ahead, monkeypatch):
    monkeypatch.setattr("gqa_compiler.generation.paged_executor._FIRST_TOKENS", 16)
    generator, stages = TextGenerator(model, prefill_chunk=40), []
    batch = generator.generate_batch(PROMPTS, progress=stages.append, **OPTIONS)
    assert [completion.tokens for completion in batch] == alone
    assert [completion.cached_tokens for completion in batch] == [0, 16, 32, 48, 0, 0]
    assert generator.counters().steps < 32
    assert stages[-1] == "Generating: 5 of 6 replies"


def test_greedy_replies_are_the_same_after_evictions(model, alone, runs_ahead):
    generator = TextGenerator(model, cache_bytes=128 * token_bytes(model))
    assert [done.tokens for done in generator.generate_batch(PROMPTS, **OPTIONS)] == alone
    counters = generator.counters()
    assert counters.evictions > 0
    assert counters.free_blocks == counters.blocks == 8


def test_a_model_without_a_step_waits_for_room(artifact, model, alone):
    generator = TextGenerator(without_step(artifact), cache_bytes=128 * token_bytes(model))
    assert [done.tokens for done in generator.generate_batch(PROMPTS, **OPTIONS)] == alone


def test_a_seeded_request_draws_the_same_beside_others(model, runs_ahead, monkeypatch):
    sampling = Sampling(2, top_p=0.9, seed=4, repetition_penalty=1.5, frequency_penalty=1)
    generator = TextGenerator(model, cache_bytes=128 * token_bytes(model))
    others = [generator.stream(text, sampling=Sampling(1), **OPTIONS) for text in PROMPTS[:3]]
    beside = generator.generate("Hi", sampling=sampling, **OPTIONS).tokens
    others.clear()
    monkeypatch.setattr("gqa_compiler.generation.engine.RUNS_AHEAD_ON", [])
    assert beside == TextGenerator(model).generate("Hi", sampling=sampling, **OPTIONS).tokens


def test_penalties_count_every_token_of_the_reply(model, alone, runs_ahead):
    sampling = Sampling(presence_penalty=100)
    reply = TextGenerator(model).generate("A", sampling=sampling, **OPTIONS).tokens
    assert len(set(alone[4])) < len(set(reply)) == len(reply)


def test_an_end_token_ends_one_reply_of_a_batch(model, alone, runs_ahead):
    generator, end = TextGenerator(model), alone[1][3]
    generator.end_tokens |= {end}
    expected = [reply[: [*reply, end].index(end)] for reply in alone]
    for _ in range(2):  # the second time, from what the first left in the cache
        assert [done.tokens for done in generator.generate_batch(PROMPTS, **OPTIONS)] == expected


@pytest.mark.parametrize("load", [gqa_compiler.load, without_step])
def test_scores_and_logprobs_are_those_of_run(artifact, model, load):
    generator = TextGenerator(load(artifact), prefill_chunk=16)
    reply = generator.generate(PROMPTS[0], raw=True, max_tokens=3, logprobs=0)
    tokens = ids(PROMPTS[0]) + reply.tokens
    (logits,) = model.run(["logits"], llama_feeds(model, [tokens]))
    expected = log_softmax(logits[0])[range(len(tokens) - 1), tokens[1:]]
    np.testing.assert_allclose(generator.score(tokens), expected, atol=1e-4)
    np.testing.assert_allclose([t.logprob for t in reply.logprobs], expected[-3:], atol=1e-4)


def test_a_bad_prompt_leaves_nothing_of_its_batch_running(model):
    generator = TextGenerator(model)
    with pytest.raises(GqaError, match="empty"):
        generator.generate_batch(["a", ""])
    assert generator.counters().waiting == 0


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("generation_config.json", {"do_sample": True, "top_k": 0}, Sampling(1)),
        (
            "generation_config.json",
            {"top_p": 0.8, "repetition_penalty": 2},
            Sampling(repetition_penalty=2),
        ),
        ("genai_config.json", {"search": {"do_sample": True, "top_k": 20}}, Sampling(1, 20)),
    ],
)
def test_the_models_own_sampling_can_be_asked_for(model, monkeypatch, name, content, expected):
    monkeypatch.setitem(model.companions, name, json.dumps(content).encode())
    assert TextGenerator(model).model_sampling == expected
