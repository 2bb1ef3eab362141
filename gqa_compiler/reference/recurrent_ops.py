"""Linear attention with its gates, norm and convolution: token by token, in float64."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.dense_ops import sigmoid


def _exact(x: Array) -> Array:
    return x.astype(np.float64)


def _softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


def recurrence(
    query: Array, key: Array, value: Array, state: Array, decay: Array | None, beta: Array | None
) -> tuple[Array, Array]:
    """One sequence. Inputs are (tokens, heads, size), and the state is (heads, key, value)."""
    heads, state = len(state), _exact(state)
    readers = max(query.shape[1], heads)
    query = query.repeat(readers // query.shape[1], axis=1)
    key, outputs = key.repeat(heads // key.shape[1], axis=1), []
    for t, write in enumerate(_exact(value)):
        if decay is not None:
            state = state * np.exp(_exact(decay[t]))[:, :, None]
        if beta is not None:
            write = beta[t] * (write - np.einsum("hk,hkv->hv", _exact(key[t]), state))
        state = state + _exact(key[t])[:, :, None] * write[:, None]
        outputs.append(np.einsum("hk,hkv->hv", _exact(query[t]), state.repeat(readers // heads, 0)))
    return np.reshape(outputs, (len(value), readers, value.shape[2])), state


def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    **hints: int,
) -> tuple[Array, Array]:
    (batch, tokens, width), size = query.shape, query.shape[2] // q_num_heads
    if past is None:
        past = np.zeros((batch, kv_num_heads, size, value.shape[2] // kv_num_heads), query.dtype)

    def split(x: Array, heads: int) -> Array:
        return x.reshape(tokens, heads, x.shape[1] // heads)

    results = [
        recurrence(
            split(query[b], width // size),
            split(key[b], key.shape[2] // size),
            split(value[b], kv_num_heads),
            past[b],
            split(decay[b], kv_num_heads) if decay is not None and "gated" in update_rule else None,
            beta[b, ..., None] if beta is not None and "delta" in update_rule else None,
        )
        for b in range(batch)
    ]
    output, present = map(np.stack, zip(*results, strict=True))
    output = output.reshape(batch, tokens, output.shape[2] * output.shape[3])
    return (output * (scale or size**-0.5)).astype(query.dtype), present.astype(past.dtype)


def gated_delta_net(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    cu_seqlens: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    past: Array | None = None,
    a_log: Array | None = None,
    dt_bias: Array | None = None,
    *,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    **implied: int | str,  # the gates that are given show the rule
) -> tuple[Array, Array]:
    if key is None or value is None:
        assert past is not None
        _, heads, value_size, size = past.shape
        width = (query.shape[-1] - heads * value_size) // 2
        parts = zip(np.split(query, [width, 2 * width], -1), (size, size, value_size), strict=True)
        query, key, value = (x.reshape(*x.shape[:-1], -1, n) for x, n in parts)
    shape, (heads, value_size), size = value.shape, value.shape[-2:], key.shape[-1]
    q, k, v = (_exact(x).reshape(-1, *x.shape[-2:]) for x in (query, key, value))
    is_bounded = gate_activation in ("sigmoid", "kda")
    if qk_l2_norm:
        epsilon = 1e-6 if is_bounded else 1e-12
        q, k = (x / np.sqrt((x**2).sum(2, keepdims=True) + epsilon) for x in (q, k))
    decay, beta = (x if x is None else _exact(x).reshape(len(v), heads, -1) for x in (decay, beta))
    if decay is not None and a_log is not None and dt_bias is not None:
        rate, x = np.exp(_exact(a_log))[:, None], decay + dt_bias.reshape(heads, -1)
        decay = gate_lower_bound * sigmoid(rate * x) if is_bounded else -rate * _softplus(x)
    if beta is not None and beta_activation == "sigmoid":
        beta = sigmoid(beta)
    if cu_seqlens is None:
        batch = shape[0] if past is None else len(past)
        cu_seqlens = np.arange(batch + 1) * (len(v) // batch)
    outputs, states = [], []
    for b, (start, stop) in enumerate(pairwise(cu_seqlens)):
        state = np.zeros((heads, size, value_size)) if past is None else past[b].swapaxes(1, 2)
        g, rates = (x if x is None else x[start:stop] for x in (decay, beta))
        output, state = recurrence(q[start:stop], k[start:stop], v[start:stop], state, g, rates)
        outputs.append(output * (scale or size**-0.5))
        states.append(state.swapaxes(1, 2))
    return np.concatenate(outputs).reshape(shape).astype(query.dtype), np.array(states, np.float32)


def linear_attention_gate(
    a: Array, dt_bias: Array, decay_scale: Array, b: Array | None = None
) -> tuple[Array, ...]:
    gates = [decay_scale * _softplus(_exact(a) + dt_bias)]
    gates += [] if b is None else [sigmoid(_exact(b))]
    return tuple(gate.astype(a.dtype) for gate in gates)


def gated_rms_norm(
    x: Array, scale: Array, gate: Array, *, activation: str = "silu", epsilon: float = 1e-5
) -> Array:
    heads, z = _exact(x).reshape(-1, len(scale)), _exact(gate)
    heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * _exact(scale)
    factor = sigmoid(z) * (1 if activation == "sigmoid" else z)
    return np.asarray(heads.reshape(x.shape) * factor, x.dtype)


def gated_add(x: Array, y: Array, gate: Array, weight: Array | None = None) -> Array:
    factor = _exact(gate) if weight is None else sigmoid(_exact(gate) @ _exact(weight))
    return np.asarray(_exact(x) + _exact(y) * factor, x.dtype)


def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    state_channels_last: int = -1,
    **defaults: int,  # the compiler takes no other forms
) -> tuple[Array, Array]:
    state_last = channels_last if state_channels_last < 0 else state_channels_last
    order, state_order = ((0, 2, 1) if last else (0, 1, 2) for last in (channels_last, state_last))
    x, kept = x.transpose(order), (weight.shape[2] - 1) * dilation
    past = np.zeros((*x.shape[:2], kept), x.dtype) if past is None else past.transpose(state_order)
    rows, length = np.concatenate([past, x], 2), x.shape[2]
    y = np.zeros(x.shape) + (0 if bias is None else _exact(bias)[:, None])
    for tap, factors in enumerate(_exact(weight[:, 0].T)):
        y += factors[:, None] * _exact(rows[..., tap * dilation :][..., :length])
    y = y if activation == "none" else y * sigmoid(y)
    return y.astype(x.dtype).transpose(order), rows[..., length:].transpose(state_order)
