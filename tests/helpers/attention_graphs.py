"""Small attention graphs in ONNX's text syntax, and ways to rewrite and run them."""

import numpy as np
import onnx
import onnx_ir as ir

from gqa_compiler.compiler import pipeline
from gqa_compiler.compiler.phase import PhaseRunner
from gqa_compiler.frontend.loader.source import Source, load_model
from gqa_compiler.frontend.rewrites.driver import rewrite_for_runtime
from gqa_compiler.reference.graph import GraphReference

HEADS, KV_HEADS, SIZE, HIDDEN = 4, 2, 16, 24
LOWEST = float(np.finfo(np.float32).min)
GOALS = ("compiler", "runtime")
# Batch, new tokens and past tokens: a prompt, a step, a chunk after a past, a lone token.
STEPS = [(2, 7, 0), (2, 1, 6), (3, 4, 5), (1, 1, 0)]

_WEIGHTS = {
    "wq": (HIDDEN, HEADS * SIZE),
    "wk": (HIDDEN, KV_HEADS * SIZE),
    "wv": (HIDDEN, KV_HEADS * SIZE),
    "wk_full": (HIDDEN, HEADS * SIZE),
    "wv_full": (HIDDEN, HEADS * SIZE),
    "bq": (HEADS * SIZE,),
    "bk": (KV_HEADS * SIZE,),
    "bv": (KV_HEADS * SIZE,),
    "b_all": (3 * HEADS * SIZE,),
    "gain_q": (SIZE,),
    "gain_k": (SIZE,),
    "cos": (64, SIZE // 2),
    "sin": (64, SIZE // 2),
}
_INTEGERS = {f"i{n}": n for n in range(9)} | {f"v{n}": [n] for n in range(9)}
_INTEGERS |= {"split_q": [0, 0, HEADS, SIZE], "split_kv": [0, 0, -1, SIZE], "merge": [0, 0, -1]}
_INTEGERS |= {"v12": [1, 2], "v01": [0, 1], "last": [-1]}
_FLOATS = {"zero": 0.0, "one": 1.0, "lowest": LOWEST, "never": -np.inf}


def graph(signature, body, *, opset=24, **constants):
    """A model that may also name the weights and small constants above."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} test {signature} {{ {body} }}")
    random = np.random.default_rng(0)
    arrays = {n: random.normal(0, 0.4, shape).astype(np.float32) for n, shape in _WEIGHTS.items()}
    arrays |= {name: np.array(value, np.int64) for name, value in _INTEGERS.items()}
    arrays |= {name: np.array(value, np.float32) for name, value in _FLOATS.items()}
    arrays |= {name: np.asarray(value) for name, value in constants.items()}
    used = {name for node in model.graph.node for name in node.input}
    used -= {name for node in model.graph.node for name in node.output}
    used -= {value.name for value in model.graph.input}
    for name in sorted(used & arrays.keys()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[name], name))
    return model


def decoder(body, *, kv_heads=KV_HEADS, extra="", **options):
    """One layer from `x` to `y`, with a growing cache. The body may use the sizes S, P and T."""
    cache = f"float[B, {kv_heads}, {{}}, {SIZE}]"
    signature = f"""(
        float[B, S, {HIDDEN}] x, int64[B, T] mask, int64[B, S] positions,
        {cache.format("P")} past_k, {cache.format("P")} past_v {extra}
    ) => (float[B, S, {HEADS * SIZE}] y, {cache.format("T")} all_k, {cache.format("T")} all_v)"""
    sizes = """
        x_shape = Shape(x)  S = Gather(x_shape, i1)
        past_shape = Shape(past_k)  P = Gather(past_shape, i2)  T = Add(P, S)
    """
    return graph(signature, sizes + body, **options)


def heads(name, source):
    return f"""
        {name}_split = Reshape({source}, split_kv)
        {name} = Transpose<perm=[0, 2, 1, 3]>({name}_split)
    """


def merged(name, source):
    return f"""
        {name}_rows = Transpose<perm=[0, 2, 1, 3]>({source})
        {name} = Reshape({name}_rows, merge)
    """


PROJECT = "q3 = MatMul(x, wq)  k3 = MatMul(x, wk)  v3 = MatMul(x, wv)"
HEADS_OF_PROJECTIONS = heads("q", "q3") + heads("k", "k3") + heads("v", "v3")
APPEND = "all_k = Concat<axis=2>(past_k, k)  all_v = Concat<axis=2>(past_v, v)"
# `ahead` is [S, T]: how far each key lies ahead of each query. `token` is [B, 1, 1, T].
AHEAD = """
    keys = Range(i0, T, i1)  own = Range(P, T, i1)  queries = Unsqueeze(own, v1)
    ahead = Sub(keys, queries)
    flags = Cast<to=9>(mask)  token = Unsqueeze(flags, v12)
"""


def feeds_for(model, batch, rows, past, padding=None, seed=1):
    """Random inputs. With padding, entry 0 has two pads on that side."""
    random = np.random.default_rng(seed)
    mask = np.ones((batch, past + rows), np.int64)
    if padding and past + rows > 2 and (padding == "left" or rows > 2):
        mask[0, slice(2) if padding == "left" else slice(-2, None)] = 0
    positions = np.where(mask, mask.cumsum(1) - 1, 1)[:, past:]
    sizes = {"B": batch, "S": rows, "P": past, "T": past + rows}
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        data = {"mask": mask, "positions": positions}.get(value.name, random.normal(size=shape))
        feeds[value.name] = data.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def real_rows(feeds):
    return feeds["mask"][:, -feeds["x"].shape[1] :] == 1


def session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def rewrite_for_compiler(model):
    return PhaseRunner()(pipeline.REWRITES, Source(model, None)).rewriting.report()


class Rewritten:
    """The result of the passes. The compiler's dialect runs on the NumPy reference."""

    def __init__(self, model, goal):
        loaded = load_model(model).model
        if goal == "compiler":
            lines = rewrite_for_compiler(loaded)
        else:
            lines = rewrite_for_runtime(loaded, right_padded=goal == "right_padded")
        self.goal, self.report, self.model = goal, "\n".join(lines), ir.to_proto(loaded)
        self.operators = [node.op_type for node in loaded.graph]
        self.nodes = [node for node in loaded.graph if node.op_type == "GroupQueryAttention"]
        self._runner = GraphReference(self.model) if goal == "compiler" else session(self.model)

    def attribute(self, name, default=None):
        (node,) = self.nodes
        return node.attributes[name].value if name in node.attributes else default

    def run(self, feeds):
        if self.goal == "compiler":
            return list(self._runner.run(feeds).values())
        return self._runner.run(None, feeds)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=False)


def assert_same(model, goal, *, steps=STEPS, paddings=(None,), pads_too=True, change=None):
    """Rewrites the model, and compares every output with the original's in ONNX Runtime."""
    original, rewritten = session(model), Rewritten(model, goal)
    for step in steps:
        for padding in paddings:
            feeds = feeds_for(model, *step, padding)
            feeds |= change(feeds) if change else {}
            expected, actual = original.run(None, feeds), rewritten.run(feeds)
            if not pads_too:
                expected, actual = [expected[0][real_rows(feeds)]], [actual[0][real_rows(feeds)]]
            for ours, theirs in zip(actual, expected, strict=True):
                assert_close(ours, theirs)
    return rewritten


def multi_head(attributes="unidirectional=1", *, bias="", scores="", adds="", rotary=True, **more):
    """MatMul, [Add], RotaryEmbedding and MultiHeadAttention: the graph that ORT's rewrite takes."""
    body = "flags = Cast<to=6>(mask)"
    for name, weight in zip("qkv", ("wq", "wk_full", "wv_full"), strict=True):
        steps = [f"MatMul(x, {weight})", *["Add(#, bq)"] * (name in adds)]
        if rotary and name != "v":
            steps.append("com.microsoft.RotaryEmbedding(#, positions, cos, sin)")
        for k, step in enumerate(steps, 1):
            body += f" {name}{k if k < len(steps) else ''} = {step.replace('#', f'{name}{k - 1}')}"
    body += f"""
        y, all_k, all_v = com.microsoft.MultiHeadAttention<num_heads={HEADS}, {attributes}>(
            q, k, v, "{bias}", flags, "{scores}", past_k, past_v)
    """
    return decoder(body, kv_heads=HEADS, **more)
