"""LinearAttention of either domain and GatedDeltaNet, as one call with a validated spec."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.attention.linear_spec import L2_NORM, PACKED_WIDTHS, LinearAttentionSpec
from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import (
    MICROSOFT,
    attribute_types,
    attribute_values,
    choice_faults,
    interface_faults,
    wired,
)
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.formulas import softplus
from gqa_compiler.frontend.converters.reshaping import expanded
from gqa_compiler.frontend.converters.standard import cast, scaled
from gqa_compiler.frontend.converters.states import (
    emit_with_state,
    float32,
    ragged_batch,
    static_size,
)
from gqa_compiler.ir.extents import Extent, dtype_of, product, shape_of
from gqa_compiler.ir.ops.stateful import LinearAttention
from gqa_compiler.support.errors import GqaError

# The gates that each rule needs.
_RULES = {"linear": [], "gated": ["decay"], "delta": ["beta"], "gated_delta": ["decay", "beta"]}
_COMMON = {"update_rule": "gated_delta", "scale": 0.0, "chunk_size": 64}  # the last is only a hint

_INPUTS = ["query", "key", "value", "past_state", "decay", "beta"]
_DEFAULTS = _COMMON | {"q_num_heads": 0, "kv_num_heads": 0, "state_window": 0, L2_NORM: 0}

_NET_INPUTS = [
    "query", "key", "value", "cumulative_lengths", "decay", "beta", "past_state", "a_log", "dt_bias"
]  # fmt: skip
_NET_DEFAULTS = _COMMON | {
    "gate_activation": "none", "gate_lower_bound": -5.0, "beta_activation": "none",
    "qk_l2_norm": 0, "state_update_capacity": 0,
}  # fmt: skip
_NET_CHOICES = {
    "gate_activation": ("none", "softplus", "qwen", "sigmoid", "kda"),
    "beta_activation": ("none", "sigmoid"),
    "state_update_capacity": (0,),
}


def _check(node: ir.Node) -> list[str]:
    types = attribute_types(_DEFAULTS) | {PACKED_WIDTHS: ir.AttributeType.INTS}
    required = [0] if PACKED_WIDTHS in node.attributes else [0, 1, 2]
    faults = interface_faults(node, types, len(_INPUTS), required, [0, 1])
    return faults or choice_faults(attribute_values(node, _DEFAULTS), {"state_window": (0,)})


def _tensors(context: Context, node: ir.Node, names: list[str], rule: str) -> dict[str, Expr]:
    """By name, and None if left out. The rule says which gates count."""
    tensors = {name: context.tensor(node, i) for i, name in enumerate(names)}
    if rule not in _RULES:
        raise GqaError(f"update_rule={rule!r} is not one of {tuple(_RULES)}")
    for gate in ("decay", "beta"):
        if gate not in _RULES[rule]:
            tensors[gate] = None
        elif tensors[gate] is None:
            raise GqaError(f"update_rule={rule!r} needs {gate}")
    return tensors


def _divided(width: int, count: int, what: str) -> int:
    if count < 1 or width < 1 or width % count:
        raise GqaError(f"the {what}'s width of {width} is not a multiple of {count}")
    return width // count


def _width(tensor: Expr, rank: int, label: str) -> int:
    if len(shape := shape_of(tensor)) != rank:
        raise GqaError(f"{label} has rank {len(shape)}, not {rank}")
    return static_size(shape[-1], f"the last size of {label}")


@converts("LinearAttention")
@converts("LinearAttention", domain=MICROSOFT, check=_check)
def _linear_attention(context: Context, node: ir.Node) -> list[Value]:
    given = attribute_values(node, _DEFAULTS)
    tensors = _tensors(context, node, _INPUTS, given["update_rule"])
    query, past, decay, beta = (tensors[n] for n in ("query", "past_state", "decay", "beta"))
    widths = given.get(PACKED_WIDTHS) or [_width(tensors[n], 3, n) for n in _INPUTS[:3]]
    heads = given.get("v_num_heads") or given["kv_num_heads"]
    key_size = _divided(widths[0], given["q_num_heads"], "query")
    is_per_head = decay is not None and _width(decay, 3, "decay") == heads
    spec = LinearAttentionSpec(
        heads=heads,
        query_heads=given["q_num_heads"],
        key_heads=_divided(widths[1], key_size, "key"),
        key_size=key_size,
        value_size=_divided(widths[2], heads, "value"),
        scale=given["scale"] or key_size**-0.5,
        state_dtype=dtype_of(query if past is None else past),
        decay="none" if decay is None else "per_head" if is_per_head else "per_channel",
        delta=beta is not None,
        l2_epsilon=0.0 if given[L2_NORM] else None,
        packed=PACKED_WIDTHS in given,
    )
    tokens = shape_of(query)[:2]
    if beta is not None and _width(beta, 3, "beta") == 1:
        tensors["beta"] = expanded(context, beta, [*shape_of(beta)[:2], heads])
    inputs = {
        name: float32(context, tensors[name], [*tokens, width], name)
        for name, width in spec.input_widths.items()
    }
    output, present = emit_with_state(
        context, node, LinearAttention(spec), 3, tokens[0], inputs | {"past_state": past}
    )
    return [cast(context, output, dtype_of(query)), present]


def _check_net(node: ir.Node) -> list[str]:
    types = attribute_types(_NET_DEFAULTS)
    if faults := interface_faults(node, types, len(_NET_INPUTS), [0], [0, 1]):
        return faults
    given = attribute_values(node, _NET_DEFAULTS)
    has = {name for i, name in enumerate(_NET_INPUTS) if wired(node.inputs, i)}
    is_activated = given["gate_activation"] != "none"
    rules = [
        (("key" in has) == ("value" in has), "key and value go together"),
        ("key" in has or "past_state" in has, "a packed query needs initial_state"),
        (
            ("a_log" in has) == ("dt_bias" in has) == is_activated,
            "gate_activation, a_log and dt_bias go together",
        ),
    ]
    return choice_faults(given, _NET_CHOICES) + [message for holds, message in rules if not holds]


def _net_spec(given: dict[str, Any], tensors: dict[str, Expr], axes: int) -> LinearAttentionSpec:
    query, value, decay = (tensors[name] for name in ("query", "value", "decay"))

    def last(name: str, count: int, rank: int) -> list[int]:
        _width(tensors[name], rank, name)
        return [static_size(n, f"a size of {name}") for n in shape_of(tensors[name])[-count:]]

    if value is None:
        heads, value_size, key_size = last("past_state", 3, 4)
        rest = _width(query, axes + 1, "query") - heads * value_size
        key_heads = _divided(rest, 2 * key_size, "packed query and key")
    else:
        key_heads, key_size = last("query", 2, axes + 2)
        heads, value_size = last("value", 2, axes + 2)
    is_per_head = decay is not None and len(shape_of(decay)) == axes + 1
    # As ONNX Runtime's kernel has it.
    epsilon = 1e-6 if given["gate_activation"] in ("sigmoid", "kda") else 1e-12
    return LinearAttentionSpec(
        heads=heads,
        query_heads=key_heads,
        key_heads=key_heads,
        key_size=key_size,
        value_size=value_size,
        scale=given["scale"] or max(key_size, 1) ** -0.5,
        decay="none" if decay is None else "per_head" if is_per_head else "per_channel",
        delta=tensors["beta"] is not None,
        l2_epsilon=epsilon if given["qk_l2_norm"] else None,
        packed=value is None,
        value_major=True,
        packing="even" if tensors["cumulative_lengths"] is None else "ragged",
    )


def _log_decay(
    context: Context, given: dict[str, Any], tensors: dict[str, Expr], raw: Expr, head: list[int]
) -> Expr:
    """`head` is the shape of one token's decays."""
    if given["gate_activation"] == "none":
        return raw
    column = [head[0], 1][: len(head)]
    logs = context.view(float32(context, tensors["a_log"], head[:1], "a_log"), column)
    bias = tensors["dt_bias"]
    shape = column if shape_of(bias) == head[:1] else head
    bias = context.view(bias, [product(shape_of(bias))])
    bias = context.view(float32(context, bias, [product(shape)], "dt_bias"), shape)
    rate, shifted = context.emit(relax.op.exp(logs)), context.emit(relax.op.add(raw, bias))
    if given["gate_activation"] in ("softplus", "qwen"):
        return context.emit(relax.op.multiply(softplus(context, shifted), relax.op.negative(rate)))
    gate = context.emit(relax.op.sigmoid(relax.op.multiply(shifted, rate)))
    return context.emit(scaled(context, gate, given["gate_lower_bound"]))


def _net_batch(context: Context, tensors: dict[str, Expr], tokens: list[Extent]) -> Extent:
    if (cumulative := tensors["cumulative_lengths"]) is not None:
        if len(tokens) != 1:
            raise GqaError("cu_seqlens needs the tokens on one axis")
        return ragged_batch(context, cumulative)
    if len(tokens) == 2:
        return tokens[0]
    if tensors["past_state"] is None:
        raise GqaError("the batch size is unknown without cu_seqlens or initial_state")
    batch = shape_of(tensors["past_state"])[0]
    count, entries = context.sizes(tokens[0], batch)
    context.require_at_most(1, batch, "it needs {} state or more, not {}")
    spare = count - context.facts.floor_quotient(count, entries) * entries
    context.facts.require((-spare,), "{} tokens do not divide among {} states", count, entries)
    return batch


@converts("GatedDeltaNet", domain=MICROSOFT, check=_check_net)
def _gated_delta_net(context: Context, node: ir.Node) -> list[Value]:
    given = attribute_values(node, _NET_DEFAULTS)
    tensors = _tensors(context, node, _NET_INPUTS, given["update_rule"])
    query, past = tensors["query"], tensors["past_state"]
    tokens = shape_of(query)[: -1 if tensors["key"] is None else -2]
    if len(tokens) not in (1, 2):
        raise GqaError(f"the query's tokens are on {len(tokens)} axes, not on 1 or 2")
    if past is not None and dtype_of(past) != "float32":
        raise GqaError(f"initial_state is {dtype_of(past)}, not float32")
    spec = _net_spec(given, tensors, len(tokens))
    key = [spec.key_heads, spec.key_size]
    heads = {
        "query": [spec.input_widths["query"]] if spec.packed else key,
        "key": key,
        "value": [spec.heads, spec.value_size],
        "decay": [spec.heads, spec.key_size][: 1 + (spec.decay == "per_channel")],
        "beta": [spec.heads],
    }
    inputs = {n: float32(context, tensors[n], [*tokens, *heads[n]], n) for n in spec.input_widths}
    if "decay" in inputs:
        inputs["decay"] = _log_decay(context, given, tensors, inputs["decay"], heads["decay"])
    if spec.delta and given["beta_activation"] == "sigmoid":
        inputs["beta"] = context.emit(relax.op.sigmoid(inputs["beta"]))
    inputs = {n: context.view(x, [*tokens, spec.input_widths[n]]) for n, x in inputs.items()}
    inputs["past_state"] = past
    if spec.packing == "ragged":
        inputs["cumulative_lengths"] = tensors["cumulative_lengths"]
    batch = _net_batch(context, tensors, tokens)
    output, present = emit_with_state(context, node, LinearAttention(spec), 6, batch, inputs)
    output = context.view(output, [*tokens, spec.heads * spec.group, spec.value_size])
    return [cast(context, output, dtype_of(query)), present]
