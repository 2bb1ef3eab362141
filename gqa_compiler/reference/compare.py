"""Holds the outputs of one attention call against the oracle.

A new key that lies between two codes may round either way, and the output moves with it. So the
cache is checked first, and the output is then checked against attention over that same cache.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference import oracle
from gqa_compiler.reference.cache_format import CACHES, Array, CacheFormat, Tensors

FLOAT32_NOISE = 1e-5  # relative error of a long float32 sum with a polynomial exp or tanh in it


@dataclass(frozen=True)
class Difference:
    """The element of one output that is furthest off, measured by its own tolerance."""

    output: str
    error: float  # infinite for NaN, or for a wrong shape or type
    tolerance: float
    detail: str

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def severity(self) -> float:
        """The error as a multiple of its tolerance."""
        if self.error == 0:
            return 0.0
        return self.error / self.tolerance if self.tolerance else np.inf

    def __str__(self) -> str:
        return f"{self.output} {self.detail} (tolerance {self.tolerance:.2g})"


def difference(
    output: str, actual: Array, expected: Array, tolerance: Array | float, where: str = ""
) -> Difference:
    """Equal infinities agree, and so do NaNs."""
    if actual.shape != expected.shape:
        return Difference(output, np.inf, 0, f"has shape {actual.shape}, not {expected.shape}")
    if not actual.size:
        return Difference(output, 0, 0, "is empty")
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    tolerance = np.broadcast_to(np.nan_to_num(tolerance, posinf=1e300), actual.shape)
    with np.errstate(all="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        error = np.where(same, 0.0, np.abs(actual - expected))
        error[np.isnan(error)] = np.inf
        at = np.unravel_index(np.argmax(np.where(same, -1, error / tolerance)), error.shape)
    detail = f"{where}at {[int(i) for i in at]} is {actual[at]:.8g}, expected {expected[at]:.8g}"
    return Difference(output, float(error[at]), float(tolerance[at]), detail)


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda found: found.severity)


def compare(
    spec: AttentionSpec,
    feeds: Tensors,
    outputs: Tensors,
    *,
    inplace: bool = False,
    unspecified: bool = True,
) -> list[Difference]:
    """The worst element of each output. `feeds` are as they were before the call.

    Where the operator leaves freedom, our kernels give zeros, or leave a shared cache untouched.
    Pass `unspecified=False` to skip those values when judging another implementation.
    """
    misfits = [
        Difference(name, np.inf, 0, f"is {array.dtype}{array.shape}, not {dtype}{shape}")
        for name, shape in oracle.output_shapes(spec, feeds).items()
        for array, dtype in [(outputs[name], spec.output_types[name])]
        if array.shape != shape or array.dtype != dtype
    ]
    if misfits:
        return misfits
    found: list[Difference] = []
    for entry in oracle.entries(spec, feeds):
        found += _compare_entry(spec, feeds, outputs, entry, unspecified)
        if unspecified:
            found += _compare_unused(spec, feeds, outputs, entry, inplace)
    return [worst(d for d in found if d.output == name) for name in spec.output_types]


def _compare_unused(
    spec: AttentionSpec, feeds: Tensors, outputs: Tensors, entry: oracle.EntryTokens, inplace: bool
) -> Iterator[Difference]:
    for name in spec.output_types:
        if name in CACHES and spec.window_cache:
            continue
        start = entry.resident if name in CACHES else entry.queries.shape[1]
        actual = outputs[name][entry.index][..., start:, :]
        expected = np.zeros(actual.shape)
        if name in CACHES and inplace:
            expected = feeds[CACHES[name]][entry.index, :, start:]
        where = f"of entry {entry.index}, in the unused rows from {start}, "
        yield difference(name, actual, expected, 0, where)


def _compare_entry(
    spec: AttentionSpec,
    feeds: Tensors,
    outputs: Tensors,
    entry: oracle.EntryTokens,
    unspecified: bool,
) -> Iterator[Difference]:
    where, kept = f"of entry {entry.index} ", np.s_[:, -entry.resident :]
    epsilon = float(ml_dtypes.finfo(spec.dtype).eps)
    seen, doubts = [], []
    for name, cache, exact in zip(
        CACHES, CacheFormat.of(spec, feeds), (entry.keys, entry.values), strict=True
    ):
        computed = name == "present_key" and (spec.rotary_size > 0 or spec.normalized)
        rounded = cache.round(exact)
        doubt = _rounding_doubt(cache, exact, entry.appended, epsilon if computed else 0)
        actual = cache.load(outputs[name][entry.index, :, : entry.resident])
        found = difference(name, actual, rounded[kept], doubt[kept], where)
        yield found
        if found.passed:
            # Doubt remains only about rows that a window cache has dropped already.
            rounded[kept], doubt[kept] = actual, 0
        seen.append(rounded)
        doubts.append(doubt)
    (keys, values), (key_doubt, value_doubt) = seen, doubts
    product, scale = oracle.grouped_product, abs(oracle.score_scale(spec))

    logits = oracle.scores(spec, entry, keys)
    weights = oracle.softmax(spec, feeds, entry, logits)
    expected = product(weights, values)

    # Errors of a score grow with the size of its terms. Rounding Q and the weights to a narrow
    # type is allowed; those errors are independent, so they add as squares.
    size = 1 + scale * np.sqrt(product(entry.queries**2, keys.swapaxes(1, 2) ** 2))
    systematic = FLOAT32_NOISE * size
    if key_doubt.any():
        systematic += np.expm1(scale * product(np.abs(entry.queries), key_doubt.swapaxes(1, 2)))
    relative = systematic + epsilon * size
    shared = (weights * relative).sum(axis=-1, keepdims=True)  # through the softmax's sum
    tiny = float(ml_dtypes.finfo(spec.dtype).smallest_subnormal) + 1e-30
    tolerance = (
        product(weights * systematic, np.abs(values))
        + epsilon * np.sqrt(product((weights * size) ** 2, values**2))
        + product(weights, value_doubt)
        + shared * np.abs(expected)
        + tiny
    )
    free = _hidden_rows(spec, entry, logits, unspecified)

    def judge(name: str, actual: Array, expected: Array, tolerance: Array) -> Difference:
        # A free row must be finite in our kernels, and may be anything in another's.
        skipped = free & (np.isfinite(actual) | (not unspecified))
        return difference(name, np.where(skipped, expected, actual), expected, tolerance, where)

    rows = entry.queries.shape[1]
    actual = outputs["output"][entry.index, :rows].astype(np.float64)
    yield judge("output", oracle.split_heads(actual, spec.head_size), expected, tolerance)

    if spec.qk_output != "none":
        shown = oracle.qk_output(spec, entry, logits, weights)
        allowed = weights * (relative + shared) + tiny
        if spec.qk_output == "scores":
            allowed = oracle.visible(spec, entry) * (
                relative + epsilon * np.abs(np.nan_to_num(shown, neginf=0))
            )
        actual = outputs["output_qk"][entry.index, :, :rows].astype(np.float64)
        margins = [(0, 0), (0, 0), (entry.key_positions[0], actual.shape[-1] - entry.tokens)]
        yield judge("output_qk", actual, np.pad(shown, margins), np.pad(allowed, margins))


def _rounding_doubt(cache: CacheFormat, exact: Array, appended: int, epsilon: float) -> Array:
    """How far each stored value may lie from the oracle's. Zero for old rows and plain copies."""
    doubt, new = np.zeros(exact.shape), np.s_[:, exact.shape[1] - appended :]
    # A rotation cancels, so its error follows the size of the row, not of the element.
    noise = np.abs(exact[new]).max(axis=-1, keepdims=True) * (epsilon + 1e-6 * (epsilon > 0))
    if cache.spec.quantized:
        noise = noise + 1e-6 * np.abs(exact[new])  # the division by the scale, in float32
    doubt[new] = cache.round(exact[new] + noise) - cache.round(exact[new] - noise)
    return doubt


def _hidden_rows(
    spec: AttentionSpec, entry: oracle.EntryTokens, logits: Array, ours: bool
) -> Array:
    """Rows whose bias hides every key. We define those hidden by minus infinity, as zeros."""
    top = np.where(oracle.visible(spec, entry), logits, -np.inf).max(axis=-1, keepdims=True)
    hidden = top < float(ml_dtypes.finfo(spec.dtype).min) / 2
    return hidden & np.isfinite(top) if ours else hidden
