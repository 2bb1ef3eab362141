"""Realistic inputs for one attention call."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cache_format import (
    CACHES,
    CODE_RANGES,
    Array,
    CacheFormat,
    resident_rows,
)

QUERY_SPREAD = 2.0  # peaked weights, as in trained models: one lost key then shows in the output
POSITION_SPREAD = 11  # how far position_ids stray from the default positions
SPARE_ROWS = 64
DISTINCT_ROWS = 4099  # longer caches repeat, because drawing gigabytes takes seconds


@dataclass(frozen=True)
class Shape:
    """The run-time sizes of one call."""

    sequence: int  # rows of the query, padding included
    past: tuple[int, ...] = (0,)  # tokens before the call, for each batch entry
    new: tuple[int, ...] | None = None  # real rows of each entry; by default, all of them
    capacity: int | None = None  # rows of the past cache; by default it grows
    bound: int | None = None  # total_sequence_length; by default, the longest past and the query
    borrowed: bool = False  # the new tokens are in the cache already
    bias_axes: tuple[bool, bool, bool] = (True, True, True)  # bias varies by entry, head, row

    @property
    def batch(self) -> int:
        return len(self.past)

    @property
    def query_rows(self) -> tuple[int, ...]:
        return self.new or (self.sequence,) * self.batch

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(past + new for past, new in zip(self.past, self.query_rows, strict=True))

    @property
    def total(self) -> int:
        return self.bound or max(self.past) + self.sequence

    @property
    def past_rows(self) -> int:
        return max(self.past) if self.capacity is None else self.capacity


def step_shape(spec: AttentionSpec, new: int, past: int, *, batch: int = 1) -> Shape:
    """One step of generation, on a preallocated cache with some room to spare."""
    needed = spec.window if spec.window_cache else past + new
    return Shape(new, (past,) * batch, capacity=needed + SPARE_ROWS)


def make_feeds(
    spec: AttentionSpec, shape: Shape, seed: int = 0, *, poison: bool = True
) -> dict[str, Array]:
    """Feeds for `attention_model(spec)`.

    With `poison`, padding and unused cache rows hold NaN (or a stray code), so that reading them
    shows in the results. Without it they hold zeros.
    """
    rng = np.random.default_rng(seed)
    unused = np.nan if poison else 0.0
    feeds = {
        "seqlens_k": np.array(shape.tokens) - 1,
        "total_sequence_length": np.array(shape.total),
        "query_seqlens": np.array(shape.query_rows),
        "head_sink": rng.normal(1, 2, spec.heads),
        "q_norm_weight": rng.uniform(1, 2, spec.head_size),
        "k_norm_weight": rng.uniform(0.5, 1.5, spec.head_size),
        **_projections(spec, shape, rng, unused),
        **_rotary(spec, shape, rng),
    }
    if spec.bias:
        sizes = np.where(shape.bias_axes, (shape.batch, spec.heads, shape.sequence), 1)
        feeds["attention_bias"] = rng.standard_normal((*sizes, shape.total), np.float32)
    if spec.quantized:
        # Calibrated to about three standard deviations, so that a few values saturate.
        step, size = 3 / CODE_RANGES[spec.quantization][1], spec.input_shapes["k_scale"][0]
        for name in ("k_scale", "v_scale"):
            feeds[name] = (step * rng.uniform(0.8, 1.25, int(size))).astype(np.float32)
    if spec.has_past:
        for name, cache in zip(CACHES.values(), CacheFormat.of(spec, feeds), strict=True):
            feeds[name] = _past(cache, shape, rng, poison)
    return {name: np.asarray(feeds[name], dtype, "C") for name, dtype in spec.input_types.items()}


def _projections(
    spec: AttentionSpec, shape: Shape, rng: np.random.Generator, padding: float
) -> dict[str, Array]:
    def draw(heads: int, rows: int) -> Array:
        values = rng.standard_normal((shape.batch, rows, heads * spec.head_size), np.float32)
        for entry, real_rows in zip(values, shape.query_rows, strict=True):
            entry[real_rows:] = padding
        return values

    query = draw(spec.heads, shape.sequence) * QUERY_SPREAD
    key, value = (draw(spec.kv_heads, 0 if shape.borrowed else shape.sequence) for _ in range(2))
    if spec.packed:
        return {"query": np.concatenate([query, key, value], axis=-1)}
    return {"query": query, "key": key, "value": value}


def _rotary(spec: AttentionSpec, shape: Shape, rng: np.random.Generator) -> dict[str, Array]:
    frequencies = 1e4 ** -np.linspace(0, 1, spec.rotary_size // 2, endpoint=False)
    angles = np.outer(np.arange(shape.total + POSITION_SPREAD), frequencies)
    positions = np.add.outer(shape.past, np.arange(shape.sequence))
    positions += rng.integers(POSITION_SPREAD, size=positions.shape)
    return {"cos_cache": np.cos(angles), "sin_cache": np.sin(angles), "position_ids": positions}


def _past(cache: CacheFormat, shape: Shape, rng: np.random.Generator, poison: bool) -> Array:
    spec, rows = cache.spec, shape.past_rows
    distinct = (shape.batch, spec.kv_heads, min(rows, DISTINCT_ROWS), spec.head_size)
    past = cache.store(rng.standard_normal(distinct, np.float32))
    past = past.take(np.arange(rows) % DISTINCT_ROWS, axis=2)
    stray = 119 if np.issubdtype(past.dtype, np.integer) else np.nan
    for entry, tokens in zip(past, shape.tokens if shape.borrowed else shape.past, strict=True):
        entry[:, resident_rows(spec, tokens, rows) :] = stray if poison else 0
    return past
