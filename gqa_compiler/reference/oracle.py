"""Dense float64 model of GroupQueryAttention. Feeds carry the operator's names and are valid."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cache_format import CACHES, Array, CacheFormat, Tensors, resident_rows


@dataclass(frozen=True)
class EntryTokens:
    """One batch entry, normalised and rotated, without its padding."""

    index: int
    tokens: int  # after the call
    appended: int  # the trailing rows of keys and values that are new
    resident: int  # the trailing rows of keys and values that the present cache holds
    queries: Array  # (heads, rows, head_size)
    keys: Array  # (kv_heads, rows, head_size); new rows are not yet rounded to the cache's type
    values: Array
    bias: Array | None  # (heads or 1, query rows or 1, key rows)

    @property
    def key_positions(self) -> Array:
        return np.arange(self.tokens - self.keys.shape[1], self.tokens)

    @property
    def query_positions(self) -> Array:
        return np.arange(self.tokens - self.queries.shape[1], self.tokens)


def attend(spec: AttentionSpec, feeds: Tensors) -> dict[str, Array]:
    """Every output, with zeros in unused rows. The caches have their stored type."""
    outputs = {
        name: np.zeros(shape, spec.cache_dtype if name in CACHES else np.float64)
        for name, shape in output_shapes(spec, feeds).items()
    }
    formats = CacheFormat.of(spec, feeds)
    for entry in entries(spec, feeds):
        seen = []
        for name, cache, exact in zip(CACHES, formats, (entry.keys, entry.values), strict=True):
            stored = cache.store(exact)
            outputs[name][entry.index, :, : entry.resident] = stored[:, -entry.resident :]
            seen.append(cache.load(stored))
        logits = scores(spec, entry, seen[0])
        weights = softmax(spec, feeds, entry, logits)
        rows = entry.queries.shape[1]
        outputs["output"][entry.index, :rows] = merge_heads(grouped_product(weights, seen[1]))
        if spec.qk_output != "none":
            shown = qk_output(spec, entry, logits, weights)
            outputs["output_qk"][entry.index, :, :rows][..., entry.key_positions] = shown
    return outputs


def output_shapes(spec: AttentionSpec, feeds: Tensors) -> dict[str, tuple[int, ...]]:
    batch, sequence, _ = feeds["query"].shape
    total = int(feeds["total_sequence_length"].item())
    past_rows = feeds["past_key"].shape[2] if spec.has_past else 0
    capacity = past_rows if spec.window_cache else max(past_rows, total)
    shapes: dict[str, tuple[int, ...]] = {
        "output": (batch, sequence, spec.heads * spec.head_size),
        **dict.fromkeys(CACHES, (batch, spec.kv_heads, capacity, spec.cache_width)),
        "output_qk": (batch, spec.heads, sequence, total),
    }
    return {name: shapes[name] for name in spec.output_types}


def entries(spec: AttentionSpec, feeds: Tensors) -> Iterator[EntryTokens]:
    capacity = output_shapes(spec, feeds)["present_key"][2]
    formats = CacheFormat.of(spec, feeds)
    for index, last in enumerate(feeds["seqlens_k"].reshape(-1)):
        tokens = int(last) + 1
        rows = min(feeds["query"].shape[1], tokens)
        if spec.query_lengths:
            rows = int(feeds["query_seqlens"][index])
        queries, *cached = _new_heads(spec, feeds, index, np.arange(tokens - rows, tokens))
        appended = cached[0].shape[1]  # 0 when the cache is borrowed
        if spec.has_past:
            old_rows = resident_rows(spec, tokens - appended, capacity)
            cached = [
                np.concatenate([cache.load(feeds[name][index, :, :old_rows]), new], axis=1)
                for name, cache, new in zip(CACHES.values(), formats, cached, strict=True)
            ]
        keys, values = cached
        bias = None
        if spec.bias:
            given = feeds["attention_bias"]
            bias = given[index % len(given), :, :rows, tokens - keys.shape[1] : tokens]
            bias = bias.astype(np.float64)
        resident = resident_rows(spec, tokens, capacity)
        yield EntryTokens(index, tokens, appended, resident, queries, keys, values, bias)


def _new_heads(spec: AttentionSpec, feeds: Tensors, index: int, positions: Array) -> list[Array]:
    """The entry's queries, new keys and new values."""

    def heads(name: str) -> Array:
        return split_heads(feeds[name][index, : positions.size].astype(np.float64), spec.head_size)

    if spec.packed:
        q, k, v = np.split(heads("query"), [spec.heads, spec.heads + spec.kv_heads])
    else:
        q, k, v = heads("query"), heads("key"), heads("value")
    if spec.q_norm_epsilon is not None and spec.k_norm_epsilon is not None:
        q = rms_norm(q, feeds["q_norm_weight"], spec.q_norm_epsilon)
        k = rms_norm(k, feeds["k_norm_weight"], spec.k_norm_epsilon)
    if spec.rotary_size:
        rows = _table_rows(spec, feeds, index, positions)
        q = rotate(q, feeds["cos_cache"][rows], feeds["sin_cache"][rows], spec.interleaved)
        rows = rows[: k.shape[1]]
        k = rotate(k, feeds["cos_cache"][rows], feeds["sin_cache"][rows], spec.interleaved)
    return [q, k, v]


def _table_rows(spec: AttentionSpec, feeds: Tensors, index: int, positions: Array) -> Array:
    if spec.positions == "implicit":
        return positions
    given = feeds["position_ids"]
    first_prompt = feeds["total_sequence_length"].item() == feeds["query"].shape[1]
    if spec.positions == "given" and first_prompt and not spec.query_lengths:
        return given.flat[0] + positions
    return given[index % len(given), : positions.size]


def split_heads(x: Array, head_size: int) -> Array:
    """(..., rows, heads * head_size) to (..., heads, rows, head_size)."""
    return x.reshape(*x.shape[:-1], x.shape[-1] // head_size, head_size).swapaxes(-2, -3)


def merge_heads(x: Array) -> Array:
    *batch, heads, rows, head_size = x.shape
    return x.swapaxes(-2, -3).reshape(*batch, rows, heads * head_size)


def grouped_product(per_head: Array, per_kv_head: Array) -> Array:
    """Multiplies each head's matrix by the matrix of its key/value head."""
    heads, rows, inner = per_head.shape
    kv_heads, _, columns = per_kv_head.shape
    product = per_head.reshape(kv_heads, heads // kv_heads * rows, inner) @ per_kv_head
    return product.reshape(heads, rows, columns)


def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon) * weight.astype(x.dtype)


def rotate(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Rotates the leading channels of x (..., rows, head_size) by cos and sin (rows, pairs)."""
    cos, sin = cos.astype(x.dtype), sin.astype(x.dtype)
    pair = np.arange(cos.shape[-1])
    i, j = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + pair.size)
    rotated = x.copy()
    rotated[..., i] = x[..., i] * cos - x[..., j] * sin
    rotated[..., j] = x[..., j] * cos + x[..., i] * sin
    return rotated


def score_scale(spec: AttentionSpec) -> float:
    return spec.scale or spec.head_size**-0.5


def scores(spec: AttentionSpec, entry: EntryTokens, keys: Array) -> Array:
    """(heads, query rows, key rows), after softcap and bias and before the mask."""
    logits = grouped_product(entry.queries, keys.swapaxes(1, 2)) * score_scale(spec)
    if spec.softcap:
        logits = spec.softcap * np.tanh(logits / spec.softcap)
    return logits if entry.bias is None else logits + entry.bias


def visible(spec: AttentionSpec, entry: EntryTokens) -> Array:
    """(query rows, key rows)."""
    age = entry.query_positions[:, None] - entry.key_positions
    return ((age >= 0) | (not spec.causal)) & (age < (spec.window or np.inf))


def softmax(spec: AttentionSpec, feeds: Tensors, entry: EntryTokens, logits: Array) -> Array:
    sink = np.array(0.0 if spec.sink == "zero" else -np.inf)
    if spec.sink == "per_head":
        sink = feeds["head_sink"].astype(np.float64).reshape(-1, 1, 1)
    return softmax_with_sink(np.where(visible(spec, entry), logits, -np.inf), sink)


def softmax_with_sink(logits: Array, sink: Array | float = -np.inf) -> Array:
    """Over the last axis and one more logit. A row with no weight at all gives zeros."""
    top = np.maximum(logits.max(axis=-1, keepdims=True), sink)
    top = np.where(np.isneginf(top), 0.0, top)
    weights = np.exp(logits - top)
    total = weights.sum(axis=-1, keepdims=True) + np.exp(sink - top)
    return weights / np.where(total == 0, 1.0, total)


def qk_output(spec: AttentionSpec, entry: EntryTokens, logits: Array, weights: Array) -> Array:
    return np.where(visible(spec, entry), logits, 0.0) if spec.qk_output == "scores" else weights
