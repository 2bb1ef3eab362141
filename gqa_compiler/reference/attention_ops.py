"""The attention operators of the com.microsoft domain, for the graph reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from gqa_compiler.attention.onnx_form import EXACT_POSITIONS, POOL, QK_OUTPUT_MODES
from gqa_compiler.attention.spec import CODE_TYPES, INPUTS, PAGED_INPUTS, AttentionSpec
from gqa_compiler.reference import oracle, paged
from gqa_compiler.reference.cache_format import CACHES, Array, Tensors


def group_query_attention(*inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
    feeds = {name: x for name, x in zip(INPUTS, inputs, strict=False) if x is not None}
    spec = _spec(feeds, attributes)
    outputs = oracle.attend(spec, feeds)
    return tuple(x if name in CACHES else x.astype(spec.dtype) for name, x in outputs.items())


def paged_attention(*inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
    feeds = {name: x for name, x in zip(PAGED_INPUTS, inputs, strict=False) if x is not None}
    pool = attributes.get(POOL, "rows_first")
    spec = _spec(feeds, attributes | {"causal": attributes.get("is_causal", 1)}, pool)
    output, *pools = paged.attend(spec, feeds).values()
    return output.astype(spec.dtype), *pools


def _spec(feeds: Tensors, attributes: dict[str, Any], pool: Any = "none") -> AttentionSpec:
    """Read from the arrays of one call, so that a slip in the importer is not repeated here."""
    get, packed = attributes.get, "key" not in feeds
    heads, kv_heads = attributes["num_heads"], attributes["kv_num_heads"]
    kinds: dict[str, Any] = {stored: kind for kind, stored in CODE_TYPES.items()}
    rotary_size = 2 * feeds["cos_cache"].shape[1] if get("do_rotary") == 1 else 0
    given = rotary_size > 0 and "position_ids" in feeds
    q_epsilon, k_epsilon = (
        float(get(name, get("qk_norm_epsilon", 1e-6))) if "q_norm_weight" in feeds else None
        for name in ("q_norm_epsilon", "k_norm_epsilon")
    )
    return AttentionSpec(
        heads,
        kv_heads,
        head_size=feeds["query"].shape[-1] // (heads + 2 * kv_heads * packed),
        dtype=feeds["query"].dtype.name,
        packed=packed,
        has_past="past_key" in feeds,
        scale=float(get("scale", 0)),
        softcap=max(float(get("softcap", 0)), 0),
        causal=get("causal", 1) != 0,
        window=max(get("local_window_size", -1), 0),
        window_cache=get("sliding_window_cache") == 1,
        rotary_size=rotary_size,
        interleaved=get("rotary_interleaved") == 1,
        positions="implicit" if not given else "exact" if get(EXACT_POSITIONS) else "given",
        bias="attention_bias" in feeds,
        sink="per_head"
        if "head_sink" in feeds
        else "zero"
        if get("smooth_softmax") == 1
        else "none",
        qk_output=QK_OUTPUT_MODES[get("qk_output", 0)],
        quantization=kinds.get(feeds.get("past_key", feeds["query"]).dtype.name, "none"),
        per_channel=get("k_quant_type") == "PER_CHANNEL",
        q_norm_epsilon=q_epsilon,
        k_norm_epsilon=k_epsilon,
        query_lengths="query_seqlens" in feeds,
        pool=pool,
    )


def rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    pairs = rotary_embedding_dim // 2 or cos_cache.shape[1]
    heads = x.astype(np.float64)
    if x.ndim == 3:
        heads = oracle.split_heads(heads, x.shape[2] // num_heads if num_heads else 2 * pairs)
    batch, _, rows, _ = heads.shape
    if position_ids.size == 1:  # the first position of every entry
        position_ids = position_ids.item() + np.arange(rows)
    rotated = np.stack(
        [
            oracle.rotate(entry, cos_cache[at, :pairs], sin_cache[at, :pairs], bool(interleaved))
            for entry, at in zip(heads, np.broadcast_to(position_ids, (batch, rows)), strict=True)
        ]
    )
    return (oracle.merge_heads(rotated) if x.ndim == 3 else rotated).astype(x.dtype)


def multimodal_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    mrope_section: list[int],
    mrope_layout: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    **rotation: int,
) -> Array:
    _, batch, rows = position_ids.shape
    tables = []
    for cache in (cos_cache, sin_cache):
        time, *others = cache[position_ids].astype(np.float64) * scale
        for k, other in enumerate(others, 1):
            columns = slice(sum(mrope_section[:k]), sum(mrope_section[: k + 1]))
            columns = slice(k, 3 * mrope_section[k], 3) if mrope_layout else columns
            time[..., columns] = other[..., columns]
        tables.append(time.reshape(batch * rows, -1))
    own_rows = np.arange(batch * rows).reshape(batch, rows)
    return rotary_embedding(x, own_rows, tables[0], tables[1], **rotation)


def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[Array, Array, Array]:
    q, k, v = _projections(query, key, value, num_heads)
    if bias is not None:
        parts = np.split(bias.astype(np.float64), np.array([1, 2]) * num_heads * q.shape[3])
        q_bias, k_bias, v_bias = (part.reshape(num_heads, 1, -1) for part in parts)
        q = q + q_bias
        if key is None or key.ndim != 4:  # keys that come split into heads have theirs already
            k, v = k + k_bias, v + v_bias
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k = np.concatenate([past_key.astype(np.float64), k], axis=2)
        v = np.concatenate([past_value.astype(np.float64), v], axis=2)

    logits = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    columns = np.arange(k.shape[2])
    if attention_bias is not None:
        logits += attention_bias.astype(np.float64)
    if key_padding_mask is not None:
        kept = (
            columns < key_padding_mask[:, None]
            if key_padding_mask.ndim == 1
            else key_padding_mask > 0
        )
        logits += np.where(kept, 0, mask_filter_value).reshape(len(q), 1, -1, columns.size)
    if unidirectional:
        logits = np.where(columns <= past + np.arange(q.shape[2])[:, None], logits, -np.inf)
    output = oracle.merge_heads(oracle.softmax_with_sink(logits) @ v)
    return output.astype(query.dtype), k.astype(query.dtype), v.astype(query.dtype)


def _projections(query: Array, key: Array | None, value: Array | None, heads: int) -> list[Array]:
    """Q, K and V as (batch, heads, rows, head size), from any of the operator's layouts."""

    def unpack(x: Array) -> list[Array]:
        if x.ndim == 5:  # (batch, rows, heads, tensors, head size)
            return list(x.transpose(3, 0, 2, 1, 4))
        return [x if x.ndim == 4 else oracle.split_heads(x, x.shape[2] // heads)]

    given = [x.astype(np.float64) for x in (query, key, value) if x is not None]
    return [part for x in given for part in unpack(x)]
