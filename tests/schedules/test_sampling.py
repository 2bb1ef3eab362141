"""The entry point "sample", against a plain NumPy reference."""

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from tests.helpers.sampling import log_softmax, probabilities, sample_feeds, sampler_model
from tests.helpers.text_models import normal

pytestmark = pytest.mark.any_target

WORDS = 9001  # several parts on every target, and no multiple of a vector
FLAT = normal(WORDS).astype(np.float16)  # with many ties
PEAKED = FLAT * 4
TOP = [int(token) for token in np.argsort(-PEAKED)]
PENALTIES = {"repetition_penalty": 1.2, "presence_penalty": 0.7, "frequency_penalty": 0.4}
SEEN = {TOP[0]: 3, -1: 0, TOP[1]: 0, TOP[3]: 1, TOP[-1]: 2}
CASES = {
    "greedy": (PEAKED, {}),
    "greedy among equals": (np.minimum(FLAT, 2), {}),
    "greedy with penalties": (PEAKED, {"seen": SEEN, "latest": TOP[2], **PENALTIES}),
    "temperature": (PEAKED, {"temperature": 0.8}),
    "flat": (FLAT, {"temperature": 1.5}),
    "tiny temperature": (PEAKED, {"temperature": 1e-35}),
    "top-k of 1": (PEAKED, {"temperature": 1e9, "top_k": 1}),
    "top-k": (FLAT, {"temperature": 50, "top_k": 40}),
    "top-k among equals": (np.round(FLAT), {"temperature": 5, "top_k": 9}),
    "top-k beyond the columns": (FLAT, {"temperature": 9, "top_k": 3000}),
    "top-p": (PEAKED, {"temperature": 1, "top_p": 0.8}),
    "small top-p": (FLAT, {"temperature": 1, "top_p": 0.02}),
    "tiny top-p": (FLAT, {"temperature": 1, "top_p": 1e-30}),
    "top-p after top-k": (FLAT, {"temperature": 2, "top_k": 50, "top_p": 0.5}),
    "min-p": (FLAT, {"temperature": 0.7, "min_p": 0.2}),
    "min-p of 1": (FLAT, {"temperature": 1, "min_p": 1}),
    "min-p after top-p": (PEAKED, {"temperature": 1.2, "min_p": 0.05, "top_p": 0.9}),
    "penalties": (PEAKED, {"temperature": 1, "seen": SEEN, "latest": TOP[3], **PENALTIES}),
    "penalties below zero": (PEAKED - 30, {"temperature": 1, "seen": SEEN, **PENALTIES}),
    "mask": (FLAT, {"temperature": 1, "top_k": 20, "allowed": np.arange(WORDS) % 997 == 27}),
    "masked and seen": (PEAKED, {"allowed": np.arange(WORDS) != TOP[0], "seen": SEEN}),
    "-inf": (np.where(FLAT > 3, FLAT, -np.inf), {"temperature": 1, "top_k": 500}),
}


@pytest.fixture(scope="module")
def sample(build):
    entry = gqa_compiler.load(build(sampler_model(WORDS, "float16"))).entry("sample")
    return lambda feeds: entry.read(entry.submit(feeds))


@pytest.mark.parametrize("case", CASES)
def test_tokens_follow_the_reference(sample, case):
    logits, options = CASES[case]
    wanted = probabilities(logits, **options)
    draws = 4 if wanted.max() == 1 else 500
    tokens, logprobs = sample(sample_feeds(logits, range(draws), **options))
    assert wanted[tokens].all()
    np.testing.assert_allclose(logprobs, log_softmax(logits)[tokens], atol=2e-5)
    assert set(np.flatnonzero(wanted * draws > 11)) <= set(tokens)
    # Kolmogorov and Smirnov's test at 0.01%, by id and by rank. The seeds are fixed.
    surplus = np.bincount(tokens, minlength=WORDS) / draws - wanted
    for order in (np.arange(WORDS), np.argsort(wanted)):
        assert np.abs(surplus[order].cumsum()).max() < 2.2 / np.sqrt(draws)


def test_a_row_does_not_depend_on_its_neighbours(sample):
    names = ["top-p", "greedy", "top-p after top-k", "flat", "min-p"]
    rows = [sample_feeds(CASES[name][0], [7], **CASES[name][1]) for name in names]
    together = sample({name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
    np.testing.assert_array_equal(together, np.concatenate([*map(sample, rows)], axis=1))


def test_a_row_without_a_token_fails_alone(sample):
    feeds = sample_feeds(PEAKED, range(5), allowed=np.ones(WORDS, bool), temperature=1, top_k=1)
    feeds["logits"][0, -1], feeds["logits"][1, 5], feeds["logits"][2] = np.nan, np.inf, -np.inf
    feeds["allowed"][3] = 0
    tokens, logprobs = sample(feeds)
    assert tokens.tolist() == [0, 0, 0, 0, TOP[0]]
    assert np.isnan(logprobs).tolist() == [True] * 4 + [False]


def test_senseless_inputs_still_give_a_token(sample):
    feeds = sample_feeds(FLAT, range(70), {WORDS: 1, 2**31 - 1: 1, -5: 1}, 2**40, temperature=1)
    odd = [np.nan, np.inf, -np.inf, -1, 0, 2.5, 1e-45, 1e38, 0.5, 3]
    for row in range(70):
        feeds["settings"][row, row // 10] = odd[row % 10]
    tokens, _ = sample(feeds)
    assert ((tokens >= 0) & (tokens < WORDS)).all()


def test_sizes(sample):
    assert [x.shape for x in sample(sample_feeds(FLAT, []))] == [(0,), (0,)]
    with pytest.raises(GqaError, match="'seeds', axis 0"):
        sample(sample_feeds(FLAT, [1]) | {"seeds": np.zeros(2, np.uint32)})
