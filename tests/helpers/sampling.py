"""The entry point "sample": its inputs, and what it should do, in plain NumPy."""

import numpy as np

from gqa_compiler.artifact.manifest import SAMPLE_SETTINGS
from tests.helpers.text_models import parse

NEUTRAL = dict.fromkeys(SAMPLE_SETTINGS, 0.0) | {"top_p": 1.0, "repetition_penalty": 1.0}


def sampler_model(vocabulary, dtype="float"):
    """The least that counts as a language model."""
    tensor = f"{dtype}[rows, {vocabulary}]"
    return parse(
        f"(int64[rows] input_ids, {tensor} x) => ({tensor} logits) {{ logits = Identity(x) }}"
    )


def sample_feeds(logits, seeds, seen=None, latest=-1, allowed=None, **settings):
    """A row for each seed. `seen` gives each token's count, and `allowed` a flag for each token."""
    rows, seen = len(seeds), seen or {}
    words = [] if allowed is None else np.packbits(allowed, bitorder="little")

    def repeated(row, dtype):
        return np.tile(np.asarray(row, dtype), (rows, 1))

    return {
        "logits": repeated(logits, logits.dtype),
        "settings": repeated([*(NEUTRAL | settings).values()], np.float32),
        "seeds": np.asarray(seeds, np.uint32),
        "seen_tokens": repeated([*seen], np.int32),
        "seen_counts": repeated([*seen.values()], np.int32),
        "latest": np.full(rows, latest, np.int64),
        "allowed": repeated(np.pad(words, (0, -len(words) % 4)), np.uint8).view(np.int32),
    }


def probabilities(logits, seen=None, latest=-1, allowed=None, **settings):
    settings, scores, seen = NEUTRAL | settings, logits.astype(np.float64), dict(seen or {})
    seen[latest] = seen.get(latest, 0) + 1
    for token, count in seen.items():
        if token >= 0:
            scores[token] *= settings["repetition_penalty"] ** (-1 if scores[token] > 0 else 1)
            scores[token] -= settings["presence_penalty"] * (count > 0)
            scores[token] -= settings["frequency_penalty"] * count
    if allowed is not None:
        scores[~allowed] = -np.inf
    if not settings["temperature"]:
        return 1.0 * (np.arange(len(scores)) == scores.argmax())
    weights, ranked = np.exp((scores - scores.max()) / settings["temperature"]), np.sort(-scores)
    likelier = np.searchsorted(ranked, -scores)
    weights *= likelier < (settings["top_k"] or np.inf)
    ahead = np.concatenate([[0], np.sort(weights)[::-1].cumsum()])[likelier]
    weights *= (ahead < settings["top_p"] * weights.sum()) & (weights >= settings["min_p"])
    return weights / weights.sum()


def log_softmax(logits):
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - np.log(np.exp(shifted).sum())
