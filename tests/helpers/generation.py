"""Looks into generation through its public calls."""

import numpy as np

import gqa_compiler


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def next_logprobs(generator, tokens):
    """Of every token that might follow."""
    generator.end_tokens = frozenset()
    (token,) = generator.submit(tokens, max_tokens=1, logprobs=10**9)
    return np.array([logprob for _, logprob in sorted(token.top)], np.float32)


def without_step(folder):
    """The model as an artifact of format 1 has it, with no other entry points."""
    model = gqa_compiler.load(folder)
    model.entry = lambda name: None
    return model
