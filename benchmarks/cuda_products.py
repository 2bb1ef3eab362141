"""Times matrix products on a GPU, beside cuBLAS through PyTorch. Both replay CUDA graphs.

A graph multiplies by several matrices in turn, so that none is still in the cache. The smallest
int4 ones come to 40 MB, which may fit.
"""

import tempfile
from functools import partial

import numpy as np
import onnx
import torch
from cuda_timing import microseconds
from int4_weights import with_int4_weights
from markdown_table import print_header, print_row
from onnx import helper, numpy_helper

import gqa_compiler

# Depth and width: some of SmolLM2-135M's, then of Llama-3-8B's.
SHAPES = [(576, 960), (1536, 576), (4096, 4096), (4096, 14336), (14336, 4096)]
ROWS = [1, 16, 128, 512, 2048]
# The input's type, whether the weights are int4, and the architecture.
KINDS = {
    "float16": ("float16", False, "sm_90a"),
    "int4": ("float16", True, "sm_90a"),
    "float16, sm_80": ("float16", False, "sm_80"),
    "float32": ("float32", False, "sm_90a"),
}
LEAST_BYTES, MOST_MATRICES = 150e6, 128


def matrix_count(depth: int, width: int, dtype: str, int4: bool) -> int:
    size = depth * width * (0.5 if int4 else np.dtype(dtype).itemsize)
    return min(int(LEAST_BYTES / size) + 1, MOST_MATRICES)


def compiled(depth: int, width: int, dtype: str, int4: bool, arch: str) -> gqa_compiler.Model:
    element, rng = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), np.random.default_rng(0)
    graph = onnx.GraphProto(input=[helper.make_tensor_value_info("x", element, ["rows", depth])])
    for i in range(matrix_count(depth, width, dtype, int4)):
        weights = rng.standard_normal((depth, width), np.float32) * depth**-0.5
        graph.initializer.append(numpy_helper.from_array(weights.astype(dtype), f"w{i}"))
        graph.node.append(helper.make_node("MatMul", ["x", f"w{i}"], [f"y{i}"]))
        graph.output.append(helper.make_tensor_value_info(f"y{i}", element, ["rows", width]))
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets)
    with tempfile.TemporaryDirectory() as folder:
        model = with_int4_weights(model) if int4 else model
        gqa_compiler.compile(model, f"{folder}/build", "cuda", arch=arch)
        return gqa_compiler.load(f"{folder}/build")


def cell(model: gqa_compiler.Model, x: torch.Tensor, matrices: list[torch.Tensor]) -> str:
    ours = microseconds([partial(model.run, None, {"x": x})]) / len(model.get_outputs())
    theirs = microseconds([lambda: [x @ weights.T for weights in matrices]]) / len(matrices)
    return f"{ours:.1f} / {theirs:.1f}"


def main() -> None:
    print_header("Weights", "Depth, width", *(f"Rows: {rows}" for rows in ROWS))
    for name, (dtype, int4, arch) in KINDS.items():
        random = partial(torch.randn, device="cuda", dtype=getattr(torch, dtype))
        for depth, width in SHAPES if arch == "sm_90a" and dtype == "float16" else SHAPES[2:3]:
            model = compiled(depth, width, dtype, int4, arch)
            count = matrix_count(depth, width, dtype, int4=False)
            matrices = [random(width, depth) * depth**-0.5 for _ in range(count)]
            cells = [cell(model, random(rows, depth), matrices) for rows in ROWS]
            print_row(name, f"{depth}, {width}", *cells)


if __name__ == "__main__":
    main()
