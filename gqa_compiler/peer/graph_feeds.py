"""Feeds for a model that is not a language model, such as one attention node or one layer."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from gqa_compiler.artifact.manifest import Manifest, TensorInfo
from gqa_compiler.attention.packing import POSITION_STREAMS
from gqa_compiler.attention.spec import SMALLEST_BLOCK, AttentionSpec
from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.feeds import Shape, make_feeds, step_shape
from gqa_compiler.reference.paged_feeds import PagedShape, make_paged_feeds

_TOKENS = 32  # that any vocabulary has


@dataclass(frozen=True)
class _Node:
    spec: AttentionSpec
    wires: dict[str, str]  # each graph input that the node reads, and its role there
    sizes: dict[str, int]  # what the file fixes, by the names in AttentionSpec.input_shapes


class GraphFeeds:
    """Inputs of an attention node get values for their role, the others by their type."""

    def __init__(self, manifest: Manifest, graph: ir.Graph) -> None:
        self._inputs = {info.name: info for info in manifest.signature.inputs}
        self._shares_cache = not manifest.signature.growing
        self._nodes = [
            self._describe(node, manifest)
            for node in graph
            if node.op_type in ("GroupQueryAttention", "PagedAttention")
        ]

    def _describe(self, node: ir.Node, manifest: Manifest) -> _Node:
        kernels = manifest.attention
        spec = next((k.spec for k in kernels if node.name in k.nodes), kernels[0].spec)
        wires, sizes = {}, {}
        for role, value in zip(spec.input_names, node.inputs, strict=False):
            if value is None or role not in spec.input_shapes:
                continue
            if value.name in self._inputs:
                wires[value.name] = role
            constant = ir.convenience.get_const_tensor(value)
            if constant is not None and role == "total_sequence_length":
                sizes["total"] = int(constant.numpy().item())
            dims = constant.shape if constant is not None else value.shape or ()
            if len(dims) == len(spec.input_shapes[role]):
                pairs = zip(spec.input_shapes[role], dims, strict=True)
                sizes |= {n: d for n, d in pairs if isinstance(n, str) and isinstance(d, int)}
        if "bias_columns" in sizes:
            sizes["total"] = sizes["bias_columns"]
        present = node.outputs[1].shape if len(node.outputs) > 1 else None
        rows = present[2] if present and len(present) == 4 else None
        if isinstance(rows, int) and rows > sizes.get("past_rows", rows):
            sizes["total"] = rows
        return _Node(spec, wires, sizes)

    def lengths(self, new: int, past: int, batch: int = 1) -> Shape:
        """The call nearest to the one asked for that the file's fixed sizes allow."""
        fixed = {name: size for node in self._nodes for name, size in node.sizes.items()}
        floats = (t for t in self._inputs.values() if "float" in t.dtype)
        hidden = next((t.shape for t in floats if len(t.shape) == 3), [])
        axes = zip(("batch", "sequence"), hidden, strict=False)
        fixed = {name: size for name, size in axes if isinstance(size, int)} | fixed
        room = new + past + fixed.get("sequence", 0)
        for node in self._nodes:
            room = min(room, node.sizes.get("table_rows", room))
            if "total" not in node.sizes and node.sizes.get("past_rows"):
                room = min(room, node.sizes["past_rows"])
        new = fixed.get("sequence", min(new, room, fixed.get("total", room)))
        past = fixed["total"] - new if "total" in fixed else min(past, room - new)
        may_cache = any(len(info.shape) > 2 for info in self._inputs.values())
        has_pasts = [node.spec.has_past for node in self._nodes] or [may_cache]
        if fixed.get("past_rows") == 0 or not all(has_pasts):
            past = 0
        return Shape(new, (max(past, 0),) * fixed.get("batch", batch))

    def make(self, shape: Shape) -> dict[str, Array]:
        feeds: dict[str, Array] = {}
        symbols: dict[str, int] = {}
        for seed, node in enumerate(self._nodes):
            if node.spec.paged:
                self._add_paged(feeds, node, shape, symbols)
                continue
            capacity = step_shape(node.spec, shape.sequence, shape.past[0]).capacity
            call = replace(
                shape,
                capacity=node.sizes.get("past_rows", capacity if self._shares_cache else None),
                borrowed=node.sizes.get("key_rows") == 0,
            )
            values = make_feeds(node.spec, call, seed, poison=False)
            values["position_ids"] = _positions(shape)
            for name, role in node.wires.items():
                feeds.setdefault(name, _fit(values[role], self._inputs[name], symbols))
        rng = np.random.default_rng(0)
        return {
            name: feeds[name] if name in feeds else _invent(info, shape, symbols, rng)
            for name, info in self._inputs.items()
        }

    def _add_paged(
        self, feeds: dict[str, Array], node: _Node, shape: Shape, symbols: dict[str, int]
    ) -> None:
        """Beside the sequence asked for, a second one decodes, unless the file fixes the sizes."""
        size, batch = node.sizes.get("block_size", SMALLEST_BLOCK), node.sizes.get("batch", 2)
        new = node.sizes.get("tokens", shape.sequence + batch - 1) - (batch - 1)
        call = PagedShape((new, *[1] * (batch - 1)), shape.past[:1] * batch, size)
        values = make_paged_feeds(replace(node.spec, window=0), call, poison=False)
        for name, role in node.wires.items():
            feeds.setdefault(name, _fit(values[role], self._inputs[name], symbols))
        if (ids := self._inputs.get("input_ids")) and len(ids.shape) == 1:
            tokens = np.arange(sum(call.new), dtype=ids.dtype) % _TOKENS
            feeds.setdefault(ids.name, _fit(tokens, ids, symbols))
        if rows := self._inputs.get("logits_indices"):
            feeds.setdefault(rows.name, (np.cumsum(call.new) - 1).astype(rows.dtype))


def _positions(shape: Shape) -> Array:
    return np.add.outer(shape.past, np.arange(shape.sequence))


def _fit(array: Array, info: TensorInfo, symbols: dict[str, int]) -> Array:
    """Cuts or repeats the array to its declared shape. A symbol keeps its first size."""
    if array.ndim != len(info.shape):  # lengths and scales have several spellings
        return array.reshape([d if isinstance(d, int) else -1 for d in info.shape])
    for axis, dim in enumerate(info.shape):
        size = symbols.setdefault(dim, array.shape[axis]) if isinstance(dim, str) else dim
        if size is not None and size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _invent(
    info: TensorInfo, shape: Shape, symbols: dict[str, int], rng: np.random.Generator
) -> Array:
    """Exporters' names are the only hint of what an axis or an integer input means."""
    past = shape.past[0]
    hints = {"batch": shape.batch, "total": shape.total, "max": shape.total, "past": past}

    def size(axis: int, dim: int | str | None) -> int:
        if isinstance(dim, int):
            return dim
        if dim and "+" in dim:
            return sum(
                size(axis, int(t) if t.isdigit() else t) for t in map(str.strip, dim.split("+"))
            )
        default = shape.batch if axis == 0 and len(info.shape) != 2 else shape.sequence
        guess = next((n for hint, n in hints.items() if hint in (dim or "").lower()), default)
        return symbols.setdefault(dim, guess) if dim else guess

    dims = [size(axis, dim) for axis, dim in enumerate(info.shape)]
    values: Array | int = 1  # a mask that hides nothing
    if np.dtype(info.dtype).kind not in "iub":
        values = rng.standard_normal(dims)
    elif "position" in info.name and math.prod(dims) == shape.batch * shape.sequence:
        values = _positions(shape).reshape(dims)
    elif "position" in info.name and dims == [POSITION_STREAMS, shape.batch, shape.sequence]:
        values = _positions(shape) // np.arange(1, POSITION_STREAMS + 1)[:, None, None]
    elif info.name == "input_ids":
        values = rng.integers(_TOKENS, size=dims)
    elif "mask" not in info.name:
        values = shape.total if "len" in info.name else past
    return np.full(dims, values).astype(info.dtype)
