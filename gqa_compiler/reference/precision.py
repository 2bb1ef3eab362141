"""How far two correct runtimes may differ when neither is exact."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.compare import Difference, difference

# As a share of a tensor's largest value. A quantised value that lies between two codes rounds
# either way, so those entries are about one step of the code.
TOLERANCES = {
    "float32": 5e-5,
    "float16": 1e-2,
    "bfloat16": 6e-2,
    "int8": 2e-2,
    "fp8": 1 / 8,
    "int4": 1 / 7,
}


def relative_tolerance(precisions: Iterable[str]) -> float:
    """That of the coarsest. Names that lose no precision, such as int64, are passed over."""
    return max(TOLERANCES.get(name, TOLERANCES["float32"]) for name in precisions)


def peer_difference(name: str, actual: Array, expected: Array, relative: float) -> Difference:
    magnitudes = np.abs(expected.astype(np.float64))
    largest = magnitudes.max(initial=0, where=np.isfinite(magnitudes))
    return difference(name, actual, expected, relative * largest)
