"""Drawing a token from the logits."""

import numpy as np
import pytest

from gqa_compiler import GqaError, Sampling

CHANCES = np.array([0.1, 0.4, 0.0, 0.3, 0.2])


@pytest.mark.parametrize(
    "sampling, weights",
    [
        (Sampling(), [0, 1, 0, 0, 0]),
        (Sampling(temperature=0, top_k=3), [0, 1, 0, 0, 0]),
        (Sampling(temperature=1e-320), [0, 1, 0, 0, 0]),
        (Sampling(temperature=1), CHANCES),
        (Sampling(temperature=0.5), CHANCES**2),
        (Sampling(top_k=2), [0, 4, 0, 3, 0]),
        (Sampling(top_k=99, top_p=1), CHANCES),
        (Sampling(top_p=0.75), [0, 4, 0, 3, 2]),
        (Sampling(top_k=3, top_p=0.75), [0, 4, 0, 3, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(sampling, weights):
    with np.errstate(divide="ignore"):
        logits = np.log(CHANCES) + 500
    rng, draws = np.random.default_rng(0), 4000
    counts = np.bincount([sampling.choose(logits, rng) for _ in range(draws)], minlength=5)
    expected = np.divide(weights, np.sum(weights))
    assert ((counts > 0) == (expected > 0)).all()
    np.testing.assert_allclose(counts / draws, expected, atol=0.03)


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 1.5}, {"seed": -1}],
)
def test_bad_sampling_options_are_refused(options):
    with pytest.raises(GqaError, match="must be"):
        Sampling(**options)


def test_logits_that_are_not_numbers_are_an_error():
    with pytest.raises(GqaError, match="nan"):
        Sampling().choose(np.array([2, np.nan, 1]), np.random.default_rng(0))
