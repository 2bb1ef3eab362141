"""NumPy formulas for the nodes of constants where ONNX's reference differs from a run."""

from __future__ import annotations

import functools
from collections.abc import Callable

import ml_dtypes
import numpy as np
import onnx_ir as ir

from gqa_compiler.ir.sizes.contents import moved
from gqa_compiler.ir.weights import Array


def is_integer(dtype: np.dtype[np.generic]) -> bool:
    return "int" in dtype.name  # NumPy's own test misses int4


def converted(data: Array, dtype: str | np.dtype[np.generic]) -> Array:
    """A float becomes an integer as in `standard.cast`, on every host."""
    target = np.dtype(dtype)
    with np.errstate(all="ignore"):
        if "float" not in data.dtype.name or target.kind not in "iu":
            return data.astype(target)
        bits = max(8 * target.itemsize, 32)
        wide, half = data.astype(np.float64), 2.0 ** (bits - 1)
        if target.kind == "u":
            wide = np.where((wide >= half) & (wide < 2 * half), wide - 2 * half, wide)
        return np.where(abs(wide) < half, wide, -half).astype(np.int64).astype(target)


def clip_limits(node: ir.Node, dtype: str) -> list[Array]:
    """For the limits that are not inputs. They were attributes before opset 11."""
    extent = ml_dtypes.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    return [
        converted(np.array(node.attributes[name].as_float()), dtype)
        if name in node.attributes
        else np.array(default, dtype)
        for name, default in [("min", extent.min), ("max", extent.max)]
    ]


def factor_count(rank: int, exponent: Array) -> int:
    """How many factors make a power of a base of this rank, or 0 if it is not a short product."""
    is_short = exponent.size == 1 and exponent.ndim <= rank and exponent.item() in (1, 2, 3, 4)
    return int(exponent.item()) if is_short else 0


def _axes(node: ir.Node, given: Array | None) -> tuple[int, ...]:
    return tuple(node.attributes.get_ints("axes", []) if given is None else given.flat)


def _cast(node: ir.Node, data: Array, like: Array | None = None) -> list[Array] | None:
    dtype = ir.DataType(node.attributes["to"].as_int()).numpy() if like is None else like.dtype
    return [converted(data, dtype)] if dtype.kind in "iu" else None


def _clip(
    node: ir.Node, data: Array, low: Array | None = None, high: Array | None = None
) -> list[Array]:
    defaults = clip_limits(node, data.dtype.name)
    low, high = (
        default if limit is None else limit.reshape(())
        for limit, default in zip((low, high), defaults, strict=True)
    )
    data = np.where(data < low, low, data)
    return [np.where(data > high, high, data)]


def _power(node: ir.Node, base: Array, exponent: Array) -> list[Array]:
    if factors := factor_count(base.ndim, exponent):
        wide_base = base.astype(np.float32) if base.dtype.name.endswith("float16") else base
        return [functools.reduce(np.multiply, [wide_base] * factors).astype(base.dtype)]
    if is_integer(base.dtype):
        return [converted(base.astype(np.float64) ** exponent.astype(np.float64), base.dtype)]
    return [np.float_power(base, exponent).astype(base.dtype)]


def _sum(node: ir.Node, data: Array, given: Array | None = None) -> list[Array]:
    axes, keeps = _axes(node, given), bool(node.attributes.get_int("keepdims", 1))
    if not axes and node.attributes.get_int("noop_with_empty_axes"):
        return [data]
    if is_integer(data.dtype) and node.op_type == "ReduceSum":
        return [np.sum(data, axes or None, data.dtype, keepdims=keeps)]
    wide = np.dtype(object if is_integer(data.dtype) else np.float64)
    total = np.asarray(np.sum(data.astype(wide), axes or None, keepdims=keeps), wide)
    count = max(data.size // max(total.size, 1), 1) if node.op_type == "ReduceMean" else 1
    mean = np.sign(total) * (abs(total) // count) if is_integer(data.dtype) else total / count
    return [np.asarray(mean, wide).astype(data.dtype)]


def _quantize(
    node: ir.Node, data: Array, scale: Array, zero: Array | None = None
) -> list[Array] | None:
    given = node.attributes
    named = ir.DataType(given.get_int("output_dtype", 0) or ir.DataType.UINT8).numpy()
    zero = np.zeros((), named) if zero is None else zero
    if not is_integer(zero.dtype):
        return None
    precision = ir.DataType(given.get_int("precision", 0) or ir.DataType.FLOAT).numpy()

    def spread(values: Array) -> Array:
        axis, block = given.get_int("axis", 1), given.get_int("block_size", 0)
        if values.size == 1:
            return values.reshape(())
        if block:
            return values.take(np.arange(data.shape[axis]) // block, axis)
        return values.reshape(data.shape[axis], *[1] * (data.ndim - 1 - axis % data.ndim))

    ratio = data.astype(precision) / spread(scale).astype(precision)
    shifted = np.rint(ratio.astype(np.float32)) + spread(zero).astype(np.float32)
    limits = ml_dtypes.iinfo(zero.dtype)
    return [np.fmin(np.fmax(shifted, int(limits.min)), int(limits.max)).astype(zero.dtype)]


def _top(node: ir.Node, data: Array, given: Array | None = None) -> list[Array] | None:
    """NumPy sorts a NaN last, and keeps equal elements in order."""
    axis = node.attributes.get_int("axis", -1)
    count = node.attributes.get_int("k", 0) if given is None else given.item()
    keys = data if is_integer(data.dtype) else data.astype(np.float64)
    if node.attributes.get_int("largest", 1):
        order = np.argsort(np.flip(keys, axis), axis, stable=True)
        order = np.flip(data.shape[axis] - 1 - order, axis)
    else:
        order = np.argsort(keys, axis, stable=True)
    picks = order.take(np.arange(count), axis)
    return [np.take_along_axis(data, picks, axis), picks] if count >= 0 else None


# Each takes the node and its inputs, and gives None where the reference is right.
FORMULAS: dict[str, Callable[..., list[Array] | None]] = {
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Pow": _power,
    "QuantizeLinear": _quantize,
    "ReduceMean": _sum,
    "ReduceSum": _sum,
    "Slice": moved,
    "Squeeze": moved,
    "TopK": _top,
    "Unsqueeze": moved,
}
