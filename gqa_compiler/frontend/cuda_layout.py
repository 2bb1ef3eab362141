"""Undoes the order in which exports for ONNX Runtime's CUDA provider store quantized weights."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.block_layout import pack_codes, unpack_codes
from gqa_compiler.errors import GqaError
from gqa_compiler.model_files import ModelFiles
from gqa_compiler.settings_files import provider_options

SM80, SM90 = 1, 2  # the values of MatMulNBits' weight_prepacked; QMoE always has the first
_TILE = 64  # steps of one column that stay together in the SM80 layout
_FOR_CUDA = "exported for CUDA"


def note_provider(graph: ir.Graph, files: ModelFiles | None) -> None:
    """By default, the layout of QMoE's weights is that of the provider that runs it."""
    nodes = [node for node in graph.all_nodes() if node.op_type == "QMoE"]
    if nodes and files and (genai := files.settings("genai_config.json")):
        for node in nodes:
            node.meta[_FOR_CUDA] = "cuda" in map(str.lower, provider_options(genai))


def is_prepacked(node: ir.Node) -> bool:
    if node.op_type != "QMoE":
        return bool(node.attributes.get_int("weight_prepacked", 0))
    if (stated := node.attributes.get_int("weights_prepacked", -1)) != -1:
        return bool(stated)
    # Most exporters also declare such weights with a row for each step, not for each column.
    shapes = [x.shape[:2] if x is not None and x.shape else None for x in node.inputs]
    pairs = zip(shapes[2:9:3], shapes[3:10:3], strict=False)
    return node.meta.get(_FOR_CUDA, False) or any(a and b and a != b for a, b in pairs)


def state_layout(node: ir.Node, like: ir.Node) -> None:
    """Lets a QMoE node say what only the shapes or the folder of `like` showed."""
    if node.op_type == "QMoE":
        node.attributes.add(ir.AttrInt64("weights_prepacked", int(is_prepacked(like))))


def in_plain_order(
    packed: NDArray[Any], columns: int, bits: int, layout: int = SM80
) -> NDArray[Any]:
    """One matrix, as a row of packed codes for each column."""
    pairs = 16 // bits  # in a word of 32 bits, and also the columns that share a tile
    codes = unpack_codes(packed.reshape(-1), bits)
    depth, rest = divmod(codes.size, max(columns, 1))
    group, together = (_TILE, pairs) if layout == SM80 else (8 * pairs, 1)
    if rest or not codes.size or depth % group or columns % together:
        raise GqaError(
            f"weights that are prepacked for CUDA need a multiple of {together} columns, each "
            f"with a multiple of {group} elements"
        )
    codes = codes.reshape(columns // together, -1, together, group).transpose(0, 2, 1, 3)
    # Four words hold a run of steps. Word w has steps 2w, 2w + 8, ..., then the one after each.
    codes = codes.reshape(-1, 4, 2, pairs).transpose(0, 3, 1, 2)
    return pack_codes(codes.reshape(columns, depth), bits)
