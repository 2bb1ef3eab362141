"""Grows a random graph, and with each node the values that it must give in each of several runs.

ONNX Runtime computes each node, with 16-bit floats as float32. A value carries a bound on its
error: the node's own rounding, plus how far the result moves when its operands move within theirs.
"""

import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RUNS = 3
# An axis is its size in each run.
STATIC_AXES = [(n,) * RUNS for n in (0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 8, 33)]
SYMBOLIC_AXES = [(3, 0, 1), (2, 4, 0), (5, 1, 2), (1, 3, 3), (4, 2, 6), (35, 2, 1)]
ONE = (1,) * RUNS
MOST_ELEMENTS = 2000

SUMS = {
    "Conv", "CausalConvWithState", "CumSum", "Gemm", "MatMul", "ReduceMean", "ReduceSum", "Sum",
    "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization",
    "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "Einsum", "LpNormalization",
    "Mean", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceProd", "ReduceSumSquare",
}  # fmt: skip
# Approximations whose error does not shrink with their result. A gate's grows with its input.
GATES = {"BiasGelu", "FastGelu", "Gelu", "QuickGelu", "Swish", "CausalConvWithState"}
GATES |= {"HardSwish", "Mish"}
ABSOLUTE = GATES | {"Cos", "Erf", "Log", "Sigmoid", "Sin", "Softmax", "Tanh"}
ABSOLUTE |= {
    "Elu",
    "HardSigmoid",
    "LogSoftmax",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "Selu",
    "Softplus",
}
ROUNDED = SUMS | ABSOLUTE | {"Div", "Exp", "Pow", "Reciprocal", "Softsign", "Sqrt"}
# A few samples cannot show how far these move.
NEED_EXACT_OPERANDS = {"DynamicQuantizeLinear", "Equal", "Mod", "NonZero", "TopK"}
NEED_EXACT_OPERANDS |= {"ArgMax", "ArgMin", "OneHot", "Round", "Sign"}
# ONNX Runtime passes float32 between these, so a float16 may overflow on the way.
STAY_WIDE = {"Add", "Div", "Exp", "Log", "Mul", "Pow", "ReduceMean", "ReduceSum", "Sqrt", "Sub"}
ULPS = 8
_SINGLE_STEP = 2.0**-23  # Approximations and norms may work in float32, whatever their type.


class Unfit(Exception):
    """The node is not valid, or the standard does not settle its result."""


def require(condition):
    if not condition:
        raise Unfit


def is_float(dtype):
    return "float" in dtype


def held_as(dtype):
    return "float32" if dtype.endswith("float16") else dtype


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: str
    values: list  # for each run
    errors: list | None = None  # None where the values are exact
    is_constant: bool = False
    is_computed: bool = False
    overflows: bool = False  # its own type, which is fine for an output

    @property
    def axes(self):
        return list(zip(*(x.shape for x in self.values), strict=True))

    def within(self, limit):
        return all((abs(x[np.isfinite(x)].astype(float)) <= limit).all() for x in self.values)

    def has(self, test):
        return any(np.any(test(x)) for x in self.values)

    def fault(self, run, actual):
        """How a result differs, or None."""
        wanted = self.values[run]
        if (actual.dtype.name, actual.shape) != (self.dtype, wanted.shape):
            return f"{actual.dtype}{list(actual.shape)}, not {self.dtype}{list(wanted.shape)}"
        with np.errstate(all="ignore"):
            actual = actual.astype(wanted.dtype)
            right = actual == wanted.astype(self.dtype).astype(wanted.dtype)
            if is_float(self.dtype):
                right |= np.isnan(actual) & np.isnan(wanted)
            if self.errors:
                right |= abs(actual - wanted) <= self.errors[run]
        if right.all():
            return None
        return f"{actual[~right][:4]}, not {wanted[~right][:4]}, at {np.argwhere(~right)[0]}"


class Graph:
    def __init__(self, seed, opset, types, rng):
        self.seed, self.opset, self.types, self.rng = seed, opset, types, rng
        self.share_of_constants = self.pick([0, 0.3, 0.3, 0.5, 1])
        self.nodes, self.inputs, self.constants, self.results, self.outputs = [], [], [], [], []
        self._names = 0

    def pick(self, options):
        require(len(options))
        return options[self.rng.integers(len(options))]

    def chance(self, share=0.5):
        return bool(self.rng.random() < share)

    def attempt(self, grow):
        """Leaves the graph as it was if a node is unfit."""
        lists = self.nodes, self.inputs, self.constants, self.results
        lengths = list(map(len, lists))
        try:
            with warnings.catch_warnings(action="ignore"):
                grow()
        except Unfit:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return False
        return True

    def name(self):
        self._names += 1
        return f"g{self.seed}_{self._names}"

    def random_axes(self, rank=None):
        options = STATIC_AXES + SYMBOLIC_AXES * (self.share_of_constants < 1) * 2
        rank = self.pick([0, 1, 1, 2, 2, 2, 3, 3, 4]) if rank is None else rank
        return [self.pick(options) for _ in range(rank)]

    def numbers(self, dtype, shape, extremes):
        rng = self.rng
        if dtype == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        if is_float(dtype):
            plain = rng.standard_normal(shape) * self.pick([1, 1, 4, 200])
            plain = np.round(plain * 2) / 2 if self.chance(0.3) else plain
            info = ml_dtypes.finfo(dtype)
            special = [0, 1, -1, 300, 6e4, -6e4, 1e12, np.inf, -np.inf, np.nan, info.max, info.min]
        else:
            plain, info = rng.integers(-9 * (dtype[0] == "i"), 10, shape), np.iinfo(dtype)
            special = [info.min, info.max, info.min + 1, info.max - 1, info.max // 2 + 1, 0, 1]
        values = np.array(plain).astype(dtype)
        if extremes:
            special = rng.choice(np.array(special, held_as(dtype)), 4).astype(dtype)
            values = np.where(rng.random(shape) < 0.3, rng.choice(special, shape), values)
        return values

    def fresh(self, dtype, axes, make=None, constant=None):
        """An input or a constant. make(shape, run) gives its values."""
        shapes = [tuple(axis[run] for axis in axes) for run in range(RUNS)]
        require(max(map(np.prod, shapes)) <= MOST_ELEMENTS and dtype in self.types)
        is_static, extremes = len(set(shapes)) == 1, self.chance(0.6)
        make = make or (lambda shape, _: self.numbers(dtype, shape, extremes))
        values = [np.asarray(make(shape, run)).astype(dtype) for run, shape in enumerate(shapes)]
        if constant or (constant is None and is_static and self.chance(self.share_of_constants)):
            require(is_static)
            return self.constant(values[0], dtype)
        self.inputs.append(Tensor(self.name(), dtype, [x.astype(held_as(dtype)) for x in values]))
        return self.inputs[-1]

    def constant(self, values, dtype="int64"):
        values = np.array(values, dtype).astype(held_as(dtype))
        self.constants.append(Tensor(self.name(), dtype, [values] * RUNS, is_constant=True))
        return self.constants[-1]

    def operand(self, dtype, axes):
        """Often one that the graph already has."""
        known = [x for x in self.inputs + self.results if (x.dtype, x.axes) == (dtype, axes)]
        return self.pick(known) if known and self.chance(0.4) else self.fresh(dtype, axes)

    def sizes(self, axes, dtype="int64"):
        """A vector with these elements: a constant, an input, or joined from shapes."""
        if all(len(set(axis)) == 1 for axis in axes) and self.chance(0.9):
            return self.constant([axis[0] for axis in axes], dtype)
        if dtype != "int64" or self.opset < 15 or not axes or self.chance(0.3):
            elements = np.reshape(axes, (-1, RUNS))
            return self.fresh(dtype, [(len(axes),) * RUNS], lambda _, run: elements[:, run], False)
        return self.add("Concat", *map(self._size, axes), axis=0)

    def _size(self, axis):
        if len(set(axis)) == 1:
            return self.constant(axis[:1])
        require(min(axis) >= 0)
        source = next((x for x in self.inputs + self.results if axis in x.axes), None)
        source = source or self.fresh("float32", [axis])
        start = source.axes.index(axis)
        return self.add("Shape", source, start=start, end=start + 1)

    def add(self, operator, *inputs, outputs=(0,), by_reference=False, **attributes):
        """Returns the first output. `by_reference` is for where ONNX Runtime has no answer."""
        domain, _, op_type = operator.rpartition(".")
        inputs, lists = list(inputs), {k: v for k, v in attributes.items() if v is not None}
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = [self.name() if i in outputs else "" for i in range(max(outputs) + 1)]
        given = [x.name if x else "" for x in inputs]
        node = helper.make_node(op_type, given, names, names[0], domain=domain, **lists)
        operands = list(dict.fromkeys(filter(None, inputs)))
        for x in (x for x in operands if x.overflows):
            producer = next(other for other in self.nodes if x.name in other.output)
            require({op_type, producer.op_type} <= STAY_WIDE)
        dtypes = self._output_types(node, operands)
        require(set(dtypes) <= set(self.types))
        compute = _evaluator(node, operands, self.opset, by_reference)
        runs = [
            self._bounded(op_type, compute, operands, dtypes, run) for run in range(RUNS)
        ]  # fmt: skip
        results = []
        for i, (name, dtype) in enumerate(zip(filter(None, names), dtypes, strict=True)):
            values, errors = ([run[part][i] for run in runs] for part in range(2))
            require(len({x.ndim for x in values}) == 1)
            require(all(x.size <= MOST_ELEMENTS and x.ndim <= 6 for x in values))
            result = Tensor(name, dtype, values, errors if any(map(np.any, errors)) else None)
            result.is_constant = all(x.is_constant for x in operands)
            result.is_computed = True
            result.overflows = result.has(lambda x, t=dtype: np.isinf(x.astype(t)) > np.isinf(x))
            results.append(result)
        self.nodes.append(node)
        self.results += results
        return results[0]

    def _output_types(self, node, operands):
        if node.domain or node.op_type == "SimplifiedLayerNormalization":
            return [operands[0].dtype for name in node.output if name]
        types = {x.name: helper.make_tensor_type_proto(type_code(x.dtype), None) for x in operands}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            opsets = [helper.make_opsetid("", self.opset)]
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, None, None, opsets)
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ):
            raise Unfit from None
        codes = [found[name].tensor_type.elem_type for name in node.output if name]
        return [helper.tensor_dtype_to_np_dtype(code).name for code in codes]

    def _bounded(self, op_type, compute, operands, dtypes, run):
        """The node's values in one run, and their errors."""
        feeds = {x.name: x.values[run] for x in operands}
        values = [y.astype(held_as(t)) for y, t in zip(compute(feeds), dtypes, strict=True)]
        errors = [np.zeros(y.shape) for y in values]
        for x in (x for x in operands if is_float(x.dtype)):
            require(not (x.errors and op_type in NEED_EXACT_OPERANDS))
            # Whether a sum overflows depends on its order.
            require(op_type not in SUMS | GATES or x.within(1e13))
            exact = x.values[run]
            slack = (x.errors[run] if x.errors else 0) + _ulps(exact) * (op_type in ROUNDED)
            if not np.any(slack):
                continue
            signs = [
                1,
                -1,
                np.where(exact < 0, -1, 1),
                *self.rng.choice([-1, 1], (4, *exact.shape)),
            ]
            moved = [np.asarray(exact + sign * slack, exact.dtype) for sign in signs]
            samples = [compute(feeds | {x.name: sample}) for sample in moved]
            for i, y in enumerate(values):
                errors[i] += 2 * np.max([_distance(y, sample[i]) for sample in samples], axis=0)
        for i, (y, dtype) in enumerate(zip(values, dtypes, strict=True)):
            if is_float(dtype):
                kind = "Identity" if i and op_type == "CausalConvWithState" else op_type
                errors[i] = _with_rounding(kind, y, dtype, errors[i], operands[:1], run)
        return values, errors

    def proto(self):
        def declared(x):
            # An unnamed axis is one that cannot be proved equal to any other.
            is_named = (self.seed + len(x.name) + int(x.name[-1])) % 5
            names = ["n" + "_".join(map(str, axis)) if is_named else None for axis in x.axes]
            shape = [a[0] if len(set(a)) == 1 else n for a, n in zip(x.axes, names, strict=True)]
            return helper.make_tensor_value_info(x.name, type_code(x.dtype), shape)

        return helper.make_graph(
            self.nodes,
            f"seed {self.seed}",
            list(map(declared, self.inputs)),
            [helper.make_tensor_value_info(x.name, type_code(x.dtype), None) for x in self.outputs],
            [numpy_helper.from_array(x.values[0].astype(x.dtype), x.name) for x in self.constants],
        )


def model_of(graph, opset):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _ulps(x):
    return np.where(np.isfinite(x), abs(x.astype(float)) * np.finfo(x.dtype).eps * ULPS, 0)


def _distance(value, moved):
    if value.dtype.kind != "f":
        require(np.array_equal(value, moved))
        return np.zeros(value.shape)
    finite = np.isfinite(value)
    require(np.array_equal(value[~finite], moved[~finite], equal_nan=True))
    require(np.isfinite(moved[finite]).all())
    return np.where(finite, abs(moved.astype(float) - value), 0)


def _with_rounding(op_type, y, dtype, error, first_operand, run):
    finite, unit = np.isfinite(y), float(np.finfo(y.dtype).eps)
    size = np.where(finite, abs(y.astype(float)), 0)
    require(not np.any((size > 0) & (size < 1e-36)))  # a GPU may flush these to zero
    if op_type in ROUNDED:
        error = error + _ulps(y) + 1e-36 * finite
    if op_type in ABSOLUTE:
        x = first_operand[0].values[run]
        scale = 1 + np.nan_to_num(abs(x), posinf=0) if op_type in GATES else 1
        error = error + scale * finite * ULPS * _SINGLE_STEP
    if op_type.endswith("Normalization"):
        error = error + (1 + size) * finite * _SINGLE_STEP
    error = error + (error > 0) * size * unit
    if dtype != y.dtype.name:  # The next node may get the value rounded or not.
        info = ml_dtypes.finfo(dtype)
        require(not np.any((error > 0) & (abs(size - float(info.max)) <= 2 * error + size / 200)))
        is_kept = (error == 0) & (y.astype(dtype).astype(y.dtype) == y)
        half_step = np.maximum((size + error) * float(info.eps), float(info.smallest_subnormal)) / 2
        error = error + np.where(is_kept | ~finite, 0, half_step)
    return error


def _evaluator(original, operands, opset, by_reference):
    node = onnx.NodeProto()
    node.CopyFrom(original)
    for attribute in node.attribute:
        if attribute.name == "to":
            attribute.i = type_code(held_as(helper.tensor_dtype_to_np_dtype(attribute.i).name))
    inputs = [
        helper.make_tensor_value_info(x.name, type_code(held_as(x.dtype)), None) for x in operands
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        opset = min(opset, 25)  # Later ones only add types, and ONNX Runtime lacks them.
    model = model_of(helper.make_graph([node], "node", inputs, outputs), opset)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    errors, runner = onnxruntime.capi.onnxruntime_pybind11_state, None
    try:
        if not by_reference:
            runner = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except errors.NotImplemented:
        require(not node.domain)
    except (errors.Fail, errors.InvalidGraph, errors.InvalidArgument, errors.RuntimeException):
        raise Unfit from None
    runner = runner or ReferenceEvaluator(model)

    def compute(feeds):
        try:
            return [np.asarray(y) for y in runner.run(None, feeds)]
        except Exception:  # Each refuses operands that do not fit in its own way.
            raise Unfit from None

    return compute
