"""Checks each kind of quantized product or experts alone, on inputs that leave nothing to round."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.ir.onnx_nodes import made_by, operand, optional
from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.peer.source_model import read_source
from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.compare import worst
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.reference.precision import peer_difference, relative_tolerance
from gqa_compiler.reference.quantized_nodes import EXPERTS, LONGEST_BLOCK, weight_source
from gqa_compiler.support.progress import Progress
from gqa_compiler.targets.registry import load
from gqa_compiler.verify.rebuild import CannotRebuildError, rebuilt
from gqa_compiler.verify.report import Check

REFERENCE = "ONNX reference"
ROWS = (1, 5, 70)  # a decode step, a few tokens and a prompt take different kernels


@dataclass(frozen=True)
class _Product:
    name: str
    nodes: list[ir.Node]  # in order; the last gives the result
    inputs: dict[ir.Value, int]  # the width of each
    dtype: ir.DataType

    @property
    def kind(self) -> Hashable:
        """Products of one kind share a kernel."""
        return tuple(
            (
                node.op_type,
                repr(sorted((name, a.value) for name, a in node.attributes.items())),
                repr([(x.dtype, x.shape) for x in node.inputs if x and x.const_value is not None]),
            )
            for node in self.nodes
        )


class ProductVerifier:
    """An artifact cannot run one node, so these are compiled again, for its target."""

    def __init__(self, manifest: Manifest, source: ModelLike, threads: int | None) -> None:
        self._manifest, self._threads = manifest, threads
        self._source = read_source(source)
        kinds: dict[Hashable, _Product] = {}
        for product in filter(None, map(_product_at, self._source.graph)):
            kinds.setdefault(product.kind, product)
        self._products = list(kinds.values())
        self.notes: list[str] = []

    def checks(self, say: Progress) -> Iterator[Check]:
        if not self._products:
            return
        say(f"Checking {len(self._products)} kinds of product")
        model = ir.Model(_side_by_side(self._products, self._source.graph), ir_version=10)
        feeds = {
            f"x{i}.{k}": _on_the_grid(product, width, seed=k)
            for i, product in enumerate(self._products)
            for k, width in enumerate(product.inputs.values())
        }
        calls = [{name: x[:rows] for name, x in feeds.items()} for rows in ROWS]
        try:
            with rebuilt(model, self._manifest) as (path, folder):
                compiled = load(folder, threads=self._threads)
                reference = GraphReference(read_source(path))
                results = [(compiled.run(None, call), reference.run(call)) for call in calls]
        except CannotRebuildError as error:
            self.notes.append(f"The products were not checked one by one. {error}")
            return
        self.notes.append(
            "Of each kind of quantized product or experts, one node was compiled again for the "
            "artifact's target, with its own weights, and checked alone."
        )
        for i, product in enumerate(self._products):
            tolerance = relative_tolerance(product.dtype.numpy().name)
            found = worst(
                peer_difference("its output", ours[i], theirs[f"y{i}"], tolerance)
                for ours, theirs in results
            )
            yield Check.of("product", product.name, REFERENCE, found)


def _product_at(node: ir.Node) -> _Product | None:
    x, weight, name = optional(node, 0), optional(node, 1), node.name or node.op_type
    if x is None or weight is None:
        return None
    routers: dict[ir.Value, int] = {}
    if node.op_type in EXPERTS and node.attributes.get_int("accuracy_level", 0) != 4:
        # Its rows of results are as wide as its input. QMoE has the scales of fc2 at 6.
        rows = operand(node, 6 if node.op_type == "QMoE" else 4).shape
        count, depth = rows.numpy()[:2] if rows and rows.is_static() else (0, 0)
        nodes, dtype = [node], x.dtype or node.outputs[0].dtype
        routers = dict.fromkeys(filter(None, [weight, optional(node, 14)]), count)
    elif node.op_type == "MatMulNBits":
        nodes, depth, dtype = [node], node.attributes["K"].as_int(), operand(node, 2).dtype
    elif (source := weight_source(node)) and (shape := operand(source, 0).shape):
        turn = made_by(weight, "Transpose")
        nodes, dtype = [source, *filter(None, [turn]), node], operand(source, 1).dtype
        depth = shape.numpy()[-1 if turn else 0] if len(shape) == 2 else 0
    elif node.op_type == "MatMulInteger" and (start := made_by(x, "DynamicQuantizeLinear")):
        casts = [user for user in node.outputs[0].consumers() if user.op_type == "Cast"]
        nodes, x, dtype = [start, node, *casts[:1]], operand(start, 0), ir.DataType.FLOAT
        depth = weight.const_value.shape.numpy()[0] if weight.const_value and casts else 0
    else:
        return None
    known = {None, x, *routers, *(value for part in nodes for value in part.outputs)}
    others = [value for part in nodes for value in part.inputs if value not in known]
    if not depth or dtype is None or any(v and v.const_value is None for v in others):
        return None
    return _Product(name, nodes, {x: depth} | routers, dtype)


def _side_by_side(products: list[_Product], source: ir.Graph) -> ir.Graph:
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(source.opset_imports), name="products")
    for i, product in enumerate(products):
        copies: dict[ir.Value | None, ir.Value | None] = {}
        for k, (given, width) in enumerate(product.inputs.items()):
            graph.inputs.append(ir.val(f"x{i}.{k}", product.dtype, ["rows", width]))
            copies[given] = graph.inputs[-1]
        for node in product.nodes:
            for value in node.inputs:
                if value is not None and value.const_value is not None and value not in copies:
                    tensor, name = value.const_value, f"w{len(graph.initializers)}"
                    copies[value] = weight = ir.val(
                        name, value.dtype, value.shape, const_value=tensor
                    )
                    graph.register_initializer(weight)
            inputs = [copies.get(value) for value in node.inputs]
            copy = ir.node(
                node.op_type,
                inputs,
                node.attributes,
                domain=node.domain,
                num_outputs=len(node.outputs),
            )
            graph.append(copy)
            copies.update(zip(node.outputs, copy.outputs, strict=True))
        copy.outputs[0].name = f"y{i}"
        graph.outputs.append(copy.outputs[0])
    return graph


def _on_the_grid(product: _Product, width: int, seed: int) -> Array:
    """Each block is whole steps of one size, up to 127 of them, so that int8 holds it exactly."""
    rng, rows = np.random.default_rng(seed), max(ROWS)
    codes = rng.integers(-127, 128, (rows, width))
    codes[:, ::16] = rng.choice([-127, 127], codes[:, ::16].shape)
    exponents = rng.integers(-9, -6, (rows, width // LONGEST_BLOCK + 1))
    steps = 2.0 ** exponents.repeat(LONGEST_BLOCK, axis=1)[:, :width]
    if product.nodes[0].op_type == "DynamicQuantizeLinear":  # one grid of 255 steps for all
        codes, steps = codes + 27, np.array(2.0**-7)
        codes[:, 0], codes[:, -1] = -101, 154
    return (codes * steps).astype(product.dtype.numpy())
