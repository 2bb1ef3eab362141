"""Seeded inputs of a linear attention kernel, and what it must make of them."""

from __future__ import annotations

import numpy as np

from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.reference.cache_format import Array, Tensors
from gqa_compiler.reference.recurrent_ops import recurrence


def recurrent_feeds(spec: LinearAttentionSpec, tokens: int) -> dict[str, Array]:
    """One sequence. Its keys are short enough for the delta rule to be stable."""
    rng, feeds = np.random.default_rng(0), {}
    ranges = {"decay": (-1.0, 0.0), "beta": (0.0, 1.0)}
    for name, width in spec.input_widths.items():
        low, high = ranges.get(name, (-(spec.key_size**-0.5), spec.key_size**-0.5))
        feeds[name] = rng.uniform(low, high, (tokens, width)).astype(np.float32)
    return feeds | {"past_state": rng.normal(size=(1, *spec.state_shape)).astype(spec.state_dtype)}


def recurrent_outputs(spec: LinearAttentionSpec, feeds: Tensors) -> list[Array]:
    """The output and the present state, in float64."""
    rows = {name: feeds[name].astype(np.float64) for name in spec.input_widths}
    if spec.packed:
        ends = np.cumsum([*spec.part_widths.values()])
        rows |= zip(spec.part_widths, np.split(rows["query"], ends[:-1], 1), strict=True)
    counts = {"query": spec.query_heads, "key": spec.key_heads}
    heads = {n: x.reshape(len(x), counts.get(n, spec.heads), -1) for n, x in rows.items()}
    query, key = heads["query"], heads["key"]
    if (epsilon := spec.l2_epsilon) is not None:
        query, key = (x / np.sqrt((x**2).sum(2, keepdims=True) + epsilon) for x in (query, key))
    order = (0, 2, 1) if spec.value_major else (0, 1, 2)
    past, gates = feeds["past_state"][0].transpose(order), map(heads.get, ("decay", "beta"))
    output, state = recurrence(query, key, heads["value"], past, *gates)
    return [output.reshape(len(output), -1) * spec.scale, state.transpose(order)[None]]
