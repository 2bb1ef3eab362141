"""How far two correct runtimes may differ when neither is exact."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.compare import Difference, difference

if TYPE_CHECKING:  # a host that only measures needs no ONNX
    import onnx_ir as ir

# As a share of a tensor's largest value. A quantised value that lies between two codes rounds
# either way, so those entries are about one step of the code.
TOLERANCES = {
    "float32": 5e-5,
    "float16": 1e-2,
    "bfloat16": 6e-2,
    "int8": 2e-2,
    "int8 activations": 1e-1,  # every layer rounds again, and the differences compound
    "fp8": 1 / 8,
    "int4": 1 / 7,
}

SHALLOW_LAYERS = 8  # the depth up to which those hold
ACCURACY_LEVELS = {2: "float16", 3: "bfloat16", 4: "int8 activations"}  # of MatMulNBits
# ONNX Runtime also rounds the input of a product whose weights come from DequantizeLinear.
ROUNDING_OPERATORS = ("DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")


def graph_precisions(graph: ir.Graph) -> set[str]:
    """The number formats in which the model computes, or allows a runtime to compute."""
    found = {"float32"}
    for node in graph.all_nodes():
        found.add(ACCURACY_LEVELS.get(node.attributes.get_int("accuracy_level", 0), "float32"))
        if node.op_type in ROUNDING_OPERATORS:
            found.add("int8 activations")
        for value in [*node.inputs, *node.outputs]:
            if value is not None and value.dtype and value.dtype.name in ("FLOAT16", "BFLOAT16"):
                found.add(value.dtype.numpy().name)
    return found


def coarsest(precisions: Iterable[str]) -> str:
    """Passes over "none", a cache that is not quantised."""
    return max((name for name in precisions if name != "none"), key=TOLERANCES.__getitem__)


def relative_tolerance(precision: str, layers: int = 1) -> float:
    """Each layer rounds independently, so differences grow with the root of the depth."""
    return TOLERANCES[precision] * math.sqrt(max(1, layers / SHALLOW_LAYERS))


def largest_value(array: Array) -> float:
    magnitudes = np.abs(array.astype(np.float64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def peer_difference(name: str, actual: Array, expected: Array, relative: float) -> Difference:
    return difference(name, actual, expected, relative * largest_value(expected))
