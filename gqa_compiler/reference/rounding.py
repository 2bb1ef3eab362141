"""Judges the outputs of a model that rounds activations to int8, or routes by rounded logits.

A last bit decides a value's code or a token's experts, so two correct runs decide differently.
They then differ by about as much as rounding moves either of them, and that can be measured.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.compare import Difference, difference, worst

# Multiples of what rounding does. Two independent roundings are the root of 2 apart; the rest is
# room for chance, of which the largest error has more than the mean.
MEAN_FACTOR, LARGEST_FACTOR = 3, 5
ENOUGH_ROWS = 32


class RoundingNoise:
    """How far rounding has moved each output, over all the steps so far."""

    def __init__(self) -> None:
        self._rows: dict[str, list[float]] = defaultdict(list)  # their mean square errors
        self._largest: dict[str, float] = defaultdict(float)

    @property
    def is_known(self) -> bool:
        return bool(self._rows) and all(len(rows) >= ENOUGH_ROWS for rows in self._rows.values())

    def observe(self, name: str, rounded: Array, exact: Array) -> None:
        errors = _errors(rounded, exact)
        self._rows[name] += np.mean(errors**2, axis=1).tolist()
        self._largest[name] = max(self._largest[name], np.abs(errors).max(initial=0))

    def difference(self, name: str, actual: Array, expected: Array, floor: float) -> Difference:
        """`floor` is what an element may differ by for other reasons."""
        largest = difference(name, actual, expected, floor + LARGEST_FACTOR * self._largest[name])
        if not largest.passed:
            return largest
        # Old rows of a cache do not differ. The others are held against as many of the noisiest.
        errors = _errors(actual, expected)
        errors = errors[errors.any(axis=1)]
        if np.abs(errors).max(initial=0) <= floor:
            return largest
        noise = np.sqrt(np.mean(sorted(self._rows[name])[-len(errors) :]))
        error = float(np.sqrt(np.mean(errors**2)))
        detail = f"differs by {error:.3g} RMS, and rounding moves it by {noise:.3g}"
        return worst([largest, Difference(name, error, float(MEAN_FACTOR * noise), detail)])


def amplified_difference(
    name: str, actual: Array, expected: Array, other: Array, floor: float
) -> Difference:
    """A row whose sums nearly cancel amplifies any rounding. Another correct run shows how much."""
    if other.shape != expected.shape or expected.size < 2:
        return difference(name, actual, expected, floor)
    spread = np.abs(_errors(other, expected)).max(axis=1)
    is_correct = np.median(spread) <= floor  # or else it shows nothing
    tolerance = np.clip(is_correct * MEAN_FACTOR * spread, floor, MEAN_FACTOR * floor)
    return difference(name, actual, expected, tolerance.reshape(*expected.shape[:-1], 1))


def _errors(a: Array, b: Array) -> Array:
    """With one row for each vector along the last axis."""
    with np.errstate(invalid="ignore"):
        errors = np.atleast_1d(a.astype(np.float64) - b.astype(np.float64))
    return np.where(np.isfinite(errors), errors, 0).reshape(-1, max(errors.shape[-1], 1))
