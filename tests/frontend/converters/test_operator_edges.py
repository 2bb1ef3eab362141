"""Where random graphs have no peer: results that ONNX leaves open, and nodes that are not valid."""

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.compiler.analysis import analyze
from tests.helpers.text_models import assert_same, normal, parse, session

pytestmark = pytest.mark.any_target

LOWEST, HIGHEST = -(2**31), 2**31 - 1


def fed_and_folded(build, declared, outputs, nodes, x, **constants):
    """The results with x as an input, which must be those with x as a constant."""
    model = parse(f"({declared} x) => ({outputs}) {{ {nodes} }}", **constants)
    fed = gqa_compiler.load(build(model)).run(None, {"x": x})
    model = parse(f"(float unused) => ({outputs}) {{ {nodes} }}", x=x, **constants)
    folded = gqa_compiler.load(build(model)).run(None, {"unused": np.zeros((), np.float32)})
    fed, folded = ([y.tolist() for y in results] for results in (fed, folded))
    assert fed == folded
    return fed


def test_a_float_that_does_not_fit_becomes_what_onnx_runtime_gives_on_x86(build):
    x = np.float32([np.nan, np.inf, -1e12, 3e9, 300.7, -1.5])
    nodes = """a = Cast<to = 6>(x)  b = Cast<to = 2>(x)  c = Cast<to = 12>(x)
               codes = QuantizeLinear(x, one, zero)"""
    outputs = "int32[] a, uint8[] b, uint32[] c, int8[] codes"
    constants = {"one": np.float32(1), "zero": np.int8(0)}
    assert fed_and_folded(build, "float[n]", outputs, nodes, x, **constants) == [
        [LOWEST] * 4 + [300, -1],
        [0, 0, 0, 0, 44, 255],
        [2**31, 2**31, 2**31, 3_000_000_000, 300, 2**32 - 1],
        [-128, 127, -128, 127, 127, -2],
    ]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_at_their_limits(build, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = np.array([[low, low, low], [high, high, high - 1], [-7, 0, 0], [9, -1, -1]], dtype)
    nodes = """mean = ReduceMean<keepdims = 0>(x, one)  first = Gather<axis = 1>(x, zero)
               quotient = Div(first, minus)  rest = Mod(first, minus)
               none = Slice(x, one, one)  empty = ReduceMean<keepdims = 0>(none)"""
    outputs = ", ".join(f"{dtype}[] {name}" for name in ("mean", "quotient", "rest", "empty"))
    constants = {"one": [1], "zero": 0, "minus": np.array(-1, dtype)}
    assert fed_and_folded(build, f"{dtype}[n, m]", outputs, nodes, x, **constants) == [
        [low, high - 1, -2, 2],
        [low, -high, 7, -9],
        [0] * 4,
        0,
    ]


@pytest.mark.targets("cpu", "cuda")
@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_a_size_as_a_divisor(build, operator):
    graph = f"""(int64[n] x) => (int64[] of_data, int64[] of_sizes) {{
        size = Shape(x)  divisor = Sub(size, two)
        of_data = {operator}(x, divisor)  of_sizes = {operator}(lowest, divisor)
    }}"""
    model = gqa_compiler.load(build(parse(graph, two=[2], lowest=[-(2**63)])))
    result = -(2**63) * (operator == "Div")
    assert [y.item() for y in model.run(None, {"x": np.int64([-(2**63)])})] == [result] * 2
    with pytest.raises(GqaError, match=f"{operator} 'of_data': it divides by zero"):
        model.run(None, {"x": np.int64([1, 2])})


def test_float16_may_overflow_between_nodes(build):
    nodes, x = "square = Mul(x, x)  y = Sqrt(square)", np.float16([300, -6e4])
    assert fed_and_folded(build, "float16[n]", "float16[] y", nodes, x) == [[300, 6e4]]


def test_a_remainder_is_exact_for_any_quotient(build):
    x = np.float32([1e12, -3e38, 7.5, -0.25, 6e4])
    by = np.float32([0.7, 300, -2, np.inf, 1e-20])
    results = fed_and_folded(build, "float[n]", "float[] y", "y = Mod<fmod = 1>(x, by)", x, by=by)
    assert results == [np.fmod(x, by).tolist()]


def test_a_backward_slice_from_before_the_start(build):
    nodes, x = "y = Slice(x, far, far, zero, minus)", np.float32([1, 2, 3])
    constants = {"far": [-9], "zero": [0], "minus": [-1]}
    assert fed_and_folded(build, "float[n]", "float[] y", nodes, x, **constants) == [[1]]


@pytest.mark.parametrize("length", ["44", "n"])
def test_an_index_that_runs_backward_may_be_divided(build, ort, length):
    graph = f"""(float[{length}] x, int8[{length}] codes) => (float[] sums, float[] a, float[] b) {{
        sums = CumSum<reverse = 1>(x, axis)
        tiled = Tile(x, three)  a = Slice(tiled, start, far, zero, minus)
        blocks = DequantizeLinear<axis = 0, block_size = 8>(codes, scales)
        b = Slice(blocks, start, far, zero, minus)
    }}"""
    limits = {"axis": 0, "three": [3], "start": [-2], "far": [-999], "zero": [0], "minus": [-1]}
    model = parse(graph, scales=normal(6), **limits)
    feeds = {"x": normal(44), "codes": np.arange(44, dtype=np.int8)}
    ours = gqa_compiler.load(build(model))
    assert_same(ours.run(None, feeds), session(ort, model).run(None, feeds))


def test_what_is_computed_from_int32_sizes_has_its_own_type(build):
    graph = """(float[a, b] x) => (int64[] rank, int64[] wide) {
        shape = Shape(x)  narrow = Cast<to = 6>(shape)
        rank = Shape(narrow)  wide = CastLike(narrow, shape)
    }"""
    results = gqa_compiler.load(build(parse(graph))).run(None, {"x": normal(3, 5)})
    assert_same(results, [np.int64([2]), np.int64([3, 5])], 0)


def test_a_shape_that_is_fed_may_hold_0_and_minus_1(build, ort):
    model = parse("(float[a, b, c] x, int64[2] to) => (float[] y) { y = Reshape(x, to) }")
    ours, theirs = gqa_compiler.load(build(model)), session(ort, model)
    for shape, to in [((2, 3, 4), [0, -1]), ((2, 3, 4), [-1, 0]), ((2, 0, 4), [0, 0])]:
        feeds = {"x": normal(*shape), "to": np.array(to)}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    with pytest.raises(GqaError, match="more than one -1"):
        ours.run(None, feeds | {"to": np.array([-1, -1])})


def test_a_computed_0_that_stands_for_another_size_is_refused(build):
    graph = """(float[a, b] x) => (float[] y) {
        b = Shape<start = 1>(x)  to = Concat<axis = 0>(b, minus)  y = Reshape(x, to)
    }"""
    model = gqa_compiler.load(build(parse(graph, minus=[-1])))
    assert model.run(None, {"x": normal(2, 3)})[0].shape == (3, 2)
    with pytest.raises(GqaError, match="a computed size of 0 stands for the input's 2"):
        model.run(None, {"x": normal(2, 0)})


INVALID = {
    "y = Add(x, zero)": "input 1 is int64, but input 0 is float32",
    "y = Sqrt(zero)": "input 0 is int64, which the operator does not take",
    "y = Div(zero, zero)": "it divides by zero",
    "s = Shape(x)  y = Mod(s, zero)": "it divides by zero",
    "y = Range(zero, zero, zero)": "its step is zero",
    "y = Range(nan, nan, nan)": "its limits and step must be finite",
    "y = Softmax<axis = 5>(x)": "axis 5 is outside a tensor of rank 2",
    "y = Flatten<axis = -3>(x)": "axis -3 is outside a tensor of rank 2",
    "y = Transpose<perm = [0, 0]>(x)": "perm=[0, 0] is not an order of 2 axes",
    "y = Concat<axis = 0>(x, nan)": "its inputs have the ranks [0, 2]",
    "y = MatMul(x, nan)": "an operand is a scalar",
    "y = Mod<fmod = 2>(x, x)": "fmod=2 is neither 0 nor 1",
    'y = Gelu<approximate = "fast">(x)': "approximate='fast' is neither 'none' nor 'tanh'",
    "y = Reshape(x, twice)": "the shape has more than one -1",
    "y = Tile(x, zero)": "it has 1 repeats for 2 axes",
    "y = Pad(x, twice)": "it has 2 pads for 2 axes",
    "y = Trilu(nan)": "these inputs and attributes do not fit the operator: float32[] = nan",
}


@pytest.mark.parametrize(("nodes", "reason"), INVALID.items())
def test_an_invalid_node_is_refused_in_our_own_words(nodes, reason):
    constants = {"zero": 0, "nan": np.float32("nan"), "twice": [-1, -1]}
    model = parse(f"(float[n, 3] x) => (float[] y) {{ {nodes} }}", **constants)
    assert [problem.reason for problem in analyze(model).problems] == [reason]
