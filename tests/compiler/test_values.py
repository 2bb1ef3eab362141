"""Fused operators compute what the graph says, and not what would hold for real numbers."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import gqa_compiler
from tests.helpers.text_models import normal, parse

pytestmark = [
    pytest.mark.any_target,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # NumPy overflows too
]
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 2.25, -1.1, 3e38, -3e38, 1e-20])


def outputs_of(build, inputs, cases, feeds, **constants):
    """Each case is a few nodes, the last of which gives y. Names with a ' are its own."""
    nodes = " ".join(
        case.replace("'", f"_{i}").replace("y =", f"y{i} =") for i, case in enumerate(cases)
    )
    outputs = ", ".join(f"y{i}" for i in range(len(cases)))
    model = parse(f"({inputs}) => ({outputs}) {{ {nodes} }}", **constants)
    return zip(cases, gqa_compiler.load(build(model)).run(None, feeds), strict=True)


def assert_exact(case, got, want):
    assert got.dtype == want.dtype, case
    np.testing.assert_array_equal(got, want, err_msg=case)
    if got.dtype.kind == "f":
        np.testing.assert_array_equal(*(np.signbit(x[x == 0]) for x in (got, want)), err_msg=case)


def test_floats_keep_nan_infinity_signed_zero_and_rounding(build):
    x, z = np.float32(list(itertools.product(SPECIAL, repeat=2))).T.copy()
    zero, big = np.float32(0), np.float32(12582912)
    cases = {
        "same' = Equal(x, x) y = Where(same', x, big)": np.where(np.isnan(x), big, x),
        "less' = Less(x, z) y = Not(less')": ~(x < z),
        "y = GreaterOrEqual(x, x)": ~np.isnan(x),
        "y = Mul(x, zero)": x * zero,
        "y = Mul(x, minus_zero)": x * -zero,
        "y = Add(x, zero)": x + zero,
        "y = Sub(zero, x)": zero - x,
        "y = Sub(x, x)": x - x,
        "y = Div(x, zero)": x / zero,
        "y = Neg(x)": -x,
        "sum' = Add(x, big) y = Sub(sum', big)": x + big - big,
        "sum' = Add(x, z) y = Sub(sum', z)": x + z - z,
        "first' = Mul(x, z) second' = Mul(z, x) y = Sub(first', second')": x * z - z * x,
        "y = Relu(x)": np.where(x < 0, zero, x),
        "y = Max(x, big)": np.maximum(x, big),
        "y = Min(big, x)": np.minimum(big, x),
        "y = Clip(x, zero, big)": np.where(x < 0, zero, np.minimum(x, big)),
        "y = Cast <to = 9> (x)": x != 0,
    }
    constants = {"zero": zero, "minus_zero": -zero, "big": big}
    for case, got in outputs_of(
        build, "float[n] x, float[n] z", cases, {"x": x, "z": z}, **constants
    ):
        assert_exact(case, got, cases[case])


@pytest.mark.parametrize("source", ["Identity(x)", "MatMul(x, first)"])
def test_activations_keep_nan_and_infinity_also_after_a_product(build, source):
    x = np.zeros((len(SPECIAL), 65), np.float32)
    x[:, 0] = SPECIAL
    first = np.eye(65, 1, dtype=np.float32)
    v = SPECIAL.astype(np.float64)
    expected = {
        "Relu(p')": np.maximum(v, 0),
        "Sigmoid(p')": 1 / (1 + np.exp(-v)),
        "Tanh(p')": np.tanh(v),
        "Mul(p', zero)": v * 0,
        "Div(p', zero)": np.where(v == 0, np.nan, v * np.inf),
        "com.microsoft.QuickGelu <alpha = 1.0> (p')": v / (1 + np.exp(-v)),
    }
    cases = {f"p' = {source} y = {node}": want for node, want in expected.items()}
    for case, got in outputs_of(
        build, "float[n, 65] x", cases, {"x": x}, first=first, zero=np.float32(0)
    ):
        np.testing.assert_allclose(got[:, 0], cases[case], 1e-6, 1e-7, err_msg=case)


@pytest.mark.targets("cpu", "cuda")  # WGSL divides to within 2.5 units of the last place
def test_a_division_by_a_constant_is_rounded_once(build):
    x, seven = normal(100), np.float32(7)
    ((case, got),) = outputs_of(build, "float[n] x", ["y = Div(x, seven)"], {"x": x}, seven=seven)
    assert_exact(case, got, x / seven)


@pytest.mark.parametrize(("dtype", "number"), [(np.float16, 10), (ml_dtypes.bfloat16, 16)])
def test_a_cast_there_and_back_rounds(build, dtype, number):
    odd_nan = np.uint32(0x7FFFFFFF).view(np.float32)
    x = np.float32([*SPECIAL, odd_nan, 1.0001, 2049, 257, 65519, 65520, 3e-8, 1e-6, -1e-9])
    cases = [f"short' = Cast <to = {number}> (x) y = Cast <to = 1> (short')"]
    ((case, got),) = outputs_of(build, "float[n] x", cases, {"x": x})
    assert_exact(case, got, x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_integers_have_all_their_bits_and_wrap_around(build, dtype):
    limits, one = np.iinfo(dtype), np.ones((), dtype)
    some = np.random.default_rng(0).integers(limits.min, limits.max, 8, dtype)
    numbers = [
        limits.min,
        limits.max,
        limits.max // 2 + 1,
        0,
        1,
        100,
        *some,
        *some >> limits.bits // 2,
    ]
    x, z = np.array(list(itertools.product(map(int, numbers), repeat=2)), dtype).T.copy()
    large, divisors = np.array(limits.max - 2, dtype), np.where((z == 0) | (z == -1), one, z)
    rests = np.fmod(x, divisors)
    cases = {
        "next' = Add(x, one) y = Greater(next', x)": x + one > x,
        "sum' = Add(x, z) y = LessOrEqual(sum', z)": x + z <= z,
        "twice' = Mul(x, two) y = Div(twice', two)": (x + x) // 2,
        "y = Sub(x, z)": x - z,
        "y = Mul(x, z)": x * z,
        "y = Add(x, large)": x + large,
        "y = Div(x, divisors)": (x - rests) // divisors,
        "y = Mod(x, divisors)": x % divisors,
        "y = Max(x, z)": np.maximum(x, z),
        "y = Abs(x)": np.abs(x),
        "same' = Equal(x, z) y = Where(same', large, x)": np.where(x == z, large, x),
        "y = ReduceSum(x)": x.sum(dtype=dtype, keepdims=True),
        "y = ReduceMin(z)": z.min(keepdims=True),
        "y = Cast <to = 6> (x)": x.astype(np.int32),
        "y = Cast <to = 7> (x)": x.astype(np.int64),
        "y = Cast <to = 9> (x)": x != 0,
        "y = Cast <to = 1> (x)": x.astype(np.float32),
    }
    if dtype == "int8":  # the standard has no sums of them
        del cases["y = ReduceSum(x)"]
    constants = {"one": one, "two": one + one, "large": large, "divisors": divisors}
    inputs = f"{dtype}[{len(x)}] x, {dtype}[{len(x)}] z"
    for case, got in outputs_of(build, inputs, cases, {"x": x, "z": z}, **constants):
        assert_exact(case, got, cases[case])


def test_large_integers_come_from_floats_ranges_and_sizes(build):
    x, step = np.float32([0.5, -1.5, 2**31, -(2**31) - 256, 1.1e12, -9e18]), np.int64(2**29)
    cases = {
        "y = Cast <to = 7> (x)": x.astype(np.int64),
        "size' = Shape(x) y = Mul(size', large)": np.int64([6 * 2**40]),
        "size' = Shape(x) grown' = Mul(size', step) y = Greater(grown', step)": np.array([True]),
        "y = Range(step, large, step)": np.arange(step, 2**40, step),
    }
    for case, got in outputs_of(build, "float[n] x", cases, {"x": x}, large=2**40, step=step):
        assert_exact(case, got, cases[case])


def test_a_derived_size_beyond_32_bits_is_exact_or_refused(build, pytestconfig):
    graph = "(float[n] x) => (y) { size = Shape(x) grown = Mul(size, step) y = Max(grown, step) }"
    model = gqa_compiler.load(build(parse(graph, step=2**29)))

    def result(count):
        return model.run(None, {"x": np.zeros(count, np.float32)})[0].tolist()

    assert result(3) == [3 * 2**29]
    if pytestconfig.option.target == "webgpu":
        with pytest.raises(gqa_compiler.GqaError, match="3221225472 is too large"):
            result(6)
    else:
        assert result(6) == [6 * 2**29]
