"""PyTorch's SDPA and OpenVINO, in float32 and each in its fastest form.

They compute attention alone: no rotary, and but for OpenVINO's own cache, no append.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as op
import torch

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cache_format import Tensors
from gqa_compiler.reference.feeds import Shape
from gqa_compiler.support.timing import TimedCall

_MOST_SCORES = 1 << 28  # OpenVINO may hold them all
_CACHE_GROWTH = 0.02  # of its length, before OpenVINO's cache is set back


def peer_calls(
    spec: AttentionSpec, shape: Shape, feeds: Tensors, threads: int
) -> dict[str, TimedCall]:
    torch.set_num_threads(threads)
    new, group, rng = shape.sequence, spec.group, np.random.default_rng(0)
    query = rng.standard_normal((shape.batch, spec.heads, new, spec.head_size), np.float32)
    caches = [feeds["past_key"], feeds["past_value"]]
    if not max(shape.past):
        caches = [rng.standard_normal(x[:, :, :new].shape, np.float32) for x in caches]
    if len(set(shape.past)) > 1:  # entry by entry, so that no padding is read
        parts = [
            _sdpa(query[i : i + 1], *(x[i : i + 1, :, :n] for x in caches))
            for i, n in enumerate(shape.tokens)
        ]
        return {"SDPA": lambda: [part() for part in parts]}
    keys, values = (x[:, :, : shape.total] for x in caches)
    calls = {"SDPA": _sdpa(query, keys, values)}
    if max(shape.past):
        calls["OpenVINO"] = _with_own_cache(query, keys, values, threads)
    elif query.size // spec.head_size * new <= _MOST_SCORES:
        calls["OpenVINO"] = _stateless(
            query, keys.repeat(group, 1), values.repeat(group, 1), threads
        )
    first, *others = (np.asarray(call()).reshape(query.shape) for call in calls.values())
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3)
    return calls


def _sdpa(*arrays: Any) -> TimedCall:
    query, keys, values = map(torch.from_numpy, arrays)
    attend, (batch, heads, new, size) = (
        torch.nn.functional.scaled_dot_product_attention,
        query.shape,
    )
    kv_heads, total = keys.shape[1:3]
    if new == total:
        return lambda: attend(query, keys, values, is_causal=True, enable_gqa=True)
    rows, mask = query.view(batch, kv_heads, -1, size), None  # a group's heads as rows
    if new > 1:
        hidden = torch.full((new, total), -torch.inf).triu(total - new + 1)
        mask = hidden.repeat(heads // kv_heads, 1)
    return lambda: attend(rows, keys, values, mask)


def _request(model: ov.Model, inputs: Sequence[Any], threads: int) -> Any:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    # Pinning would outlast the call, and confine the other sides too.
    settings |= {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_CPU_PINNING": "NO"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    for i, array in enumerate(inputs):
        request.set_input_tensor(i, ov.Tensor(np.ascontiguousarray(array)))
    return request


def _stateless(query: Any, keys: Any, values: Any, threads: int) -> TimedCall:
    """Static shapes, which it compiles into one kernel."""
    inputs = [op.parameter(x.shape, np.float32) for x in (query, keys, values)]
    model = ov.Model([op.scaled_dot_product_attention(*inputs, causal=True)], inputs)
    request = _request(model, [query, keys, values], threads)
    return lambda: request.infer(share_outputs=True)[0]


def _with_own_cache(query: Any, keys: Any, values: Any, threads: int) -> TimedCall:
    """The pattern of its exported language models. A reset is too rare to move the median."""
    (batch, heads, new, size), kv_heads = query.shape, keys.shape[1]
    inputs = [op.parameter([-1, n, -1, size], np.float32) for n in (heads, kv_heads, kv_heads)]
    beams, stores, repeated = op.parameter([-1], np.int32), [], []
    for name, added in zip("kv", inputs[1:], strict=True):
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type = added.get_partial_shape(), ov.Type.f32
        info.variable_id = name
        variable, empty = ov.op.util.Variable(info), np.zeros((batch, kv_heads, 0, size), "f")
        cache = op.concat([op.gather(op.read_value(empty, variable), beams, 0), added], 2)
        stores.append(op.assign(cache, variable))
        copies = op.multiply(op.unsqueeze(cache, 2), np.ones((1, 1, heads // kv_heads, 1, 1), "f"))
        repeated.append(
            op.reshape(copies, [0, heads, -1, size], True) if heads > kv_heads else cache
        )
    result = op.result(op.scaled_dot_product_attention(inputs[0], *repeated, causal=True))
    arrays = [query, keys[:, :, -new:], values[:, :, -new:], np.arange(batch, dtype=np.int32)]
    request = _request(ov.Model([result], stores, [*inputs, beams]), arrays, threads)
    pasts = {n: ov.Tensor(x[:, :, :-new].copy()) for n, x in zip("kv", (keys, values), strict=True)}
    period, count = max(int(keys.shape[2] * _CACHE_GROWTH / new), 5), 0

    def call() -> Any:
        nonlocal count
        for state in request.query_state() if count % period == 0 else ():
            state.state = pasts[state.name]
        count += 1
        return request.infer(share_outputs=True)[0]

    return call
