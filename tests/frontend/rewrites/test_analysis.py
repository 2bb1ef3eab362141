"""The analysis never proves something false: it is checked against enumeration and NumPy."""

import itertools
import math

import numpy as np
import onnx_ir as ir
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from gqa_compiler.frontend.rewrites.analysis.masks import describe_mask
from gqa_compiler.frontend.rewrites.analysis.views import original
from gqa_compiler.ir.sizes.inference import infer_shapes
from gqa_compiler.ir.sizes.polynomial import Poly
from tests.helpers.attention_graphs import graph

seeded = settings(deadline=None, derandomize=True, max_examples=150)


def analysed(model):
    loaded = ir.from_proto(model)
    return loaded.graph, infer_shapes(loaded)


LAYOUTS = [[0, 12], [0, 2, 6], [0, 3, 4], [0, 2, 3, 2], [0, 6, 2], [0, 1, 12]]


@seeded
@given(st.data())
def test_a_round_trip_is_recognised_only_if_it_changes_nothing(data):
    body, constants = "t0 = Identity(x)", {"flat": [0, 12]}
    steps = data.draw(st.lists(st.sampled_from(LAYOUTS), min_size=1, max_size=3))
    for k, layout in enumerate(steps):
        order = [0, *data.draw(st.permutations(range(1, len(layout))))]
        constants[f"layout{k}"] = layout
        body += f" r{k} = Reshape(t{k}, layout{k})  t{k + 1} = Transpose<perm={order}>(r{k})"
    body += f" y = Reshape(t{len(steps)}, flat)"
    model = graph("(float[B, 12] x) => (float[B, 12] y)", body, **constants)
    x = np.arange(24, dtype=np.float32).reshape(2, 12)
    unchanged = np.array_equal(ReferenceEvaluator(model).run(None, {"x": x})[0], x)
    loaded, tensors = analysed(model)
    assert unchanged or original(tensors, loaded.outputs[0]) is not loaded.inputs[0]


SIDES = st.sampled_from(["key", "query", "row", "P", "S", "T", "i0"])
COMPARISONS = st.sampled_from(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
CONDITIONS = st.recursive(
    st.tuples(COMPARISONS, SIDES, st.tuples(st.just("Sub"), SIDES, st.sampled_from(["i0", "i2"])))
    | st.just(("LessOrEqual", "key", "query"))
    | st.just("token"),
    lambda parts: (
        st.tuples(st.sampled_from(["And", "And", "Or", "Xor"]), parts, parts)
        | st.tuples(st.just("Not"), parts)
    ),
    max_leaves=4,
)


@seeded
@given(CONDITIONS)
def test_a_band_holds_every_visible_key(condition):
    lines = []

    def write(expression):
        if isinstance(expression, str):
            return expression
        inputs = ", ".join(map(write, expression[1:]))
        lines.append(f"e{len(lines)} = {expression[0]}({inputs})")
        return f"e{len(lines) - 1}"

    visible = write(condition)
    model = graph(
        "(float[S, P] x, bool[1, T] mask) => (float[] bias)",
        f"""shape = Shape(x)  S = Gather(shape, i0)  P = Gather(shape, i1)  T = Add(S, P)
        key = Range(i0, T, i1)  count = Range(i0, S, i1)  row = Unsqueeze(count, v1)
        query = Add(row, P)  token = Gather<axis=1>(mask, key)  {" ".join(lines)}
        bias = Where({visible}, zero, never)""",
    )
    loaded, tensors = analysed(model)
    rows, past = tensors.shape(loaded.inputs[0])
    mask = describe_mask(tensors, loaded.outputs[0], (Poly.of(1), Poly.of(1), rows, past + rows))
    reference = ReferenceEvaluator(model)
    for rows, past, flag in itertools.product([1, 2, 5], [0, 1, 4], [False, True]):
        feeds = {"x": np.zeros((rows, past), np.float32), "mask": np.full((1, past + rows), flag)}
        shown = np.broadcast_to(reference.run(None, feeds)[0] == 0, (rows, past + rows))
        age = past + np.arange(rows)[:, None] - np.arange(past + rows)
        band = ((age >= 0) | (not mask.causal)) & (age < (mask.window or math.inf))
        assert not (shown & ~band).any()
        assert not mask.is_only_band or np.array_equal(shown, band)
        assert mask.empty_rows or shown.any(axis=1).all()
