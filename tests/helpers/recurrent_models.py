"""One-node models of the operators that carry a state, with seeded settings and feeds."""

import numpy as np
from onnx import helper

from gqa_compiler.reference.graph import GraphReference
from tests.helpers.text_models import assert_same, parse

RULES = ["gated_delta", "gated", "delta", "linear"]
KEY_SIZES, VALUE_SIZES = [1, 6, 16, 40, 128], [1, 7, 16, 50, 128]
TOLERANCES = {"float32": 2e-5, "float16": 2**-8, "bfloat16": 2**-5}


class Node:
    """`inputs` has a function of the batch and the tokens for each input, or None."""

    def __init__(self, operator, inputs, **attributes):
        self.inputs = {name: make for name, make in inputs.items() if make}
        self.label = f"{operator} {attributes}"
        domain, _, op_type = operator.rpartition(".")
        self.model = parse("() => () {}", opset=21 if domain else 27)
        graph, names = self.model.graph, [name if make else "" for name, make in inputs.items()]
        node = helper.make_node(op_type, names, ["y", "present"], domain=domain, **attributes)
        graph.node.append(node)
        graph.output.extend(map(helper.make_empty_tensor_value_info, node.output))
        for (name, one), other in zip(
            self.feeds(2, 3).items(), self.feeds(3, 5).values(), strict=True
        ):
            shape = [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]
            dtype = helper.np_dtype_to_tensor_dtype(one.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
            self.label += f" {name}:{one.dtype}{shape}"

    def feeds(self, batch, tokens):
        return {name: make(batch, tokens) for name, make in self.inputs.items()}

    def check(self, compiled, calls=((2, 1), (2, 23), (1, 8), (3, 2))):
        """Against the float64 reference, first into a new state and then in place."""
        reference = GraphReference(self.model)
        for batch, tokens in calls:
            feeds = self.feeds(batch, tokens)
            expected = list(reference.run(feeds).values())
            tolerance = max(TOLERANCES[x.dtype.name] for x in expected)
            assert_same(compiled.run(None, feeds), expected, tolerance)
            assert_same(compiled.run(None, feeds, inplace=True), expected, tolerance)
            if "past" in feeds:
                assert_same([feeds["past"]], expected[1:], tolerance)


def _unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def _pick(rng, options):
    return options[rng.integers(len(options))]


def linear_attention(seed):
    rng, rule = np.random.default_rng(seed), RULES[seed % 4]
    queries, keys, heads = _pick(rng, [(2, 2, 2), (2, 2, 4), (6, 2, 2), (4, 1, 2), (1, 3, 3)])
    size, value_size = _pick(rng, KEY_SIZES), _pick(rng, VALUE_SIZES)
    dtype, decays = _pick(rng, ["float32", "float32", "float16"]), _pick(rng, [1, size])
    state_dtype, betas = _pick(rng, [dtype, "float32"]), _pick(rng, [1, heads])

    def rows(draw, *shape):
        return lambda b, t: draw(size=(b, t, *shape)).reshape(b, t, np.prod(shape)).astype(dtype)

    def past(batch, _):
        return rng.normal(size=(batch, heads, size, value_size)).astype(state_dtype)

    inputs = {
        "q": rows(rng.normal, queries, size),
        "k": rows(lambda size: _unit(rng.normal(size=size)), keys, size),
        "v": rows(rng.normal, heads, value_size),
        "past": rng.random() < 0.8 and past,
        "decay": "gated" in rule
        and rows(lambda size: -rng.lognormal(-1, 3, size).clip(0, 999), heads, decays),
        "beta": "delta" in rule and rows(rng.random, betas),
    }
    settings = {"q_num_heads": queries, "kv_num_heads": heads, "scale": _pick(rng, [0.0, 0.1])}
    return Node("com.microsoft.LinearAttention", inputs, update_rule=rule, **settings)


def gated_delta_net(seed):
    rng, rule = np.random.default_rng(seed), RULES[seed % 4]
    keys, heads = _pick(rng, [(2, 2), (2, 4), (1, 3)])
    size, value_size = _pick(rng, KEY_SIZES), _pick(rng, VALUE_SIZES)
    dtype, layout = _pick(rng, ["float32", "float16"]), ["ragged", "batched", "flat"][seed % 3]
    gate = _pick(rng, ["qwen", "kda", "none"]) if "gated" in rule else "none"
    packed, decays = rng.random() < 0.5, _pick(rng, [[heads], [heads, size]])
    biases, beta = _pick(rng, [[heads], decays]), _pick(rng, ["none", "sigmoid"])

    def rows(draw, *shape):
        def make(batch, tokens):
            leading = [batch, tokens] if layout == "batched" else [batch * tokens]
            return draw(size=(*leading, *shape)).astype(dtype)

        return make

    def bounds(batch, tokens):
        cuts = np.sort(rng.integers(batch * tokens + 1, size=batch - 1))
        return np.array([0, *cuts, batch * tokens], np.int32)

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    query = [2 * keys * size + heads * value_size] if packed else [keys, size]
    inputs = {
        "q": rows(rng.normal, *query),
        "k": not packed and rows(rng.normal, keys, size),
        "v": not packed and rows(rng.normal, heads, value_size),
        "bounds": layout == "ragged" and bounds,
        "decay": "gated" in rule and rows(lambda size: rng.uniform(-3, 0, size), *decays),
        "beta": "delta" in rule and rows(rng.random, heads),
        "past": lambda batch, _: normal(batch, heads, value_size, size),
        "a_log": gate != "none" and (lambda *_: normal(heads)),
        "dt_bias": gate != "none" and (lambda *_: normal(*biases)),
    }
    settings = {"gate_activation": gate, "beta_activation": beta, "qk_l2_norm": 1}
    return Node("com.microsoft.GatedDeltaNet", inputs, update_rule=rule, **settings)


def convolution(seed):
    rng = np.random.default_rng(seed)
    channels, taps = _pick(rng, [5, 32, 600]), [4, 2, 7, 1][seed % 4]
    dtype, dilation, last = _pick(rng, ["float32", "float16"]), _pick(rng, [1, 1, 3]), seed // 2 % 2

    def normal(*shape):
        return rng.normal(size=shape).astype(dtype)

    def along(batch, count):
        return normal(batch, *[channels, count][:: -1 if last else 1])

    inputs = {
        "x": along,
        "weight": lambda *_: normal(channels, 1, taps),
        "bias": rng.random() < 0.5 and (lambda *_: normal(channels)),
        "past": rng.random() < 0.8 and (lambda batch, _: along(batch, (taps - 1) * dilation)),
    }
    settings = {"activation": _pick(rng, ["none", "silu"]), "channels_last": last}
    return Node("com.microsoft.CausalConvWithState", inputs, dilation=dilation, **settings)


KINDS = [linear_attention, gated_delta_net, convolution]
