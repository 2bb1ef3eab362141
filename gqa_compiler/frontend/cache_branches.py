"""Only the cached branch of a merged decoder is compiled, so it must also serve a first call.

Some were traced with one token, and lack the causal mask that a prompt needs.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from gqa_compiler.artifact.manifest import CACHE_FLAG
from gqa_compiler.frontend.loader.merged_decoder import CACHED, FIRST, keep_branch
from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.support.errors import GqaError, Problem

_TOKENS = 4
_PAST_RANK = 4
_TOLERANCE = 2e-3  # of an output's largest value: two steps of a float16


def pasts_of(merged: ir.Model) -> list[str]:
    """The inputs that a first call ignores."""
    inputs = _branch(merged, FIRST).graph.inputs
    return [str(v.name) for v in inputs if not v.uses() and len(v.shape or ()) == _PAST_RANK]


def branch_problems(merged: ir.Model) -> list[Problem]:
    """Runs both branches on a short prompt."""
    first, cached = (_branch(merged, name) for name in (FIRST, CACHED))
    pasts = pasts_of(merged)
    feeds = {
        str(v.name): _feed(v, v.name in pasts) for v in first.graph.inputs if not v.const_value
    }
    try:
        expected = GraphReference(first).run(feeds)
        for name in pasts:  # a file may leave their heads symbolic
            if (present := expected.get(name.replace("past_key_values", "present"))) is not None:
                feeds[name] = present[:, :, :0]
        actual = GraphReference(cached).run(feeds)
        differing = [name for name in expected if not _is_close(actual[name], expected[name])]
        fault = f"on a prompt, it gives another {differing[0]!r}" if differing else None
    except GqaError as error:
        fault = f"the two could not be compared ({error})"
    if fault is None:
        return []
    reason = (
        f"the branch with a cache cannot stand in for the one without: {fault}. Export the model "
        "again as one graph, as current Optimum does, or compile its checkpoint with --precision"
    )
    return [Problem(CACHE_FLAG, "If", reason)]


def _branch(merged: ir.Model, name: str) -> ir.Model:
    keep_branch(model := merged.clone(), name)
    return model


def _feed(value: ir.Value, is_past: bool) -> Array:
    unknown = [1, 1, 0, 1] if is_past else [1, *[_TOKENS] * len(value.shape or ())]
    shape = [n if isinstance(n, int) else unknown[i] for i, n in enumerate(value.shape or ())]
    dtype = (value.dtype or ir.DataType.FLOAT).numpy()
    if dtype.kind not in "iub":
        return np.random.default_rng(0).standard_normal(shape).astype(dtype)
    if "mask" in str(value.name):
        return np.ones(shape, dtype)
    return (np.arange(np.prod(shape)) % _TOKENS).reshape(shape).astype(dtype)


def _is_close(actual: Array, expected: Array) -> bool:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    allowed = _TOLERANCE * np.abs(expected).max(initial=0)
    return actual.shape == expected.shape and bool((np.abs(actual - expected) <= allowed).all())
