"""Undoes the order in which exports for ONNX Runtime's CUDA provider store quantized weights."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.ir.block_layout import pack_codes, unpack_codes
from gqa_compiler.model_files.lookup import ModelFiles
from gqa_compiler.model_files.settings import provider_options
from gqa_compiler.support.errors import GqaError

SM80, SM90 = 1, 2  # the values of MatMulNBits' weight_prepacked; QMoE always has the first
_TILE = 64  # steps of one column that stay together in the SM80 layout
_PROVIDERS = "providers"  # in a node's `meta`
# ONNX Runtime's CUDA kernel for QMoE takes only these, so nothing else is prepacked unasked.
_CUDA_TYPES, _CUDA_BITS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16), (4, 8)


def note_provider(graph: ir.Graph, files: ModelFiles | None) -> None:
    """By default, the layout of QMoE's weights is that of the provider that runs it."""
    nodes = [node for node in graph.all_nodes() if node.op_type == "QMoE"]
    if nodes and files and (genai := files.settings("genai_config.json")):
        for node in nodes:
            node.meta[_PROVIDERS] = {name.lower() for name in provider_options(genai)}


def is_prepacked(node: ir.Node) -> bool:
    """Whether a QMoE node's weights are. The bytes do not show it, so it may be unknown."""
    if (stated := node.attributes.get_int("weights_prepacked", -1)) != -1:
        return bool(stated)
    providers = node.meta.get(_PROVIDERS, set())
    if "cuda" in providers:
        return True
    layers = [
        (weights.shape, scales)
        for weights, scales in zip(node.inputs[2:9:3], node.inputs[3:10:3], strict=False)
        if weights and scales and weights.shape and scales.shape
    ]
    # Most exporters declare prepacked weights with a row for each step, not for each column.
    transposed = any(scales.shape and shape[:2] != scales.shape[:2] for shape, scales in layers)
    if transposed and not providers:
        return True
    bits = node.attributes.get_int("expert_weight_bits", 4)
    suits_cuda = bits in _CUDA_BITS and all(
        scales.dtype in _CUDA_TYPES and _fills_tiles(shape, bits) for shape, scales in layers
    )
    if transposed or (suits_cuda and not providers):
        raise GqaError(
            "nothing settles whether its weights are prepacked for CUDA. Keep the export's "
            "genai_config.json with the model, naming its provider in provider_options, or set the "
            "node's weights_prepacked to 1 for a CUDA export and to 0 for any other"
        )
    return False


def _fills_tiles(shape: ir.Shape, bits: int) -> bool:
    match list(shape):
        case [_, int(columns), int(row_bytes)]:
            return row_bytes * 8 // bits % _TILE == 0 and columns % (16 // bits) == 0
    return False


def state_layouts(graph: ir.Graph) -> None:
    """Lets each QMoE node say what only its shapes or the model's folder showed."""
    for node in graph:
        if node.op_type == "QMoE":
            try:
                node.attributes.add(ir.AttrInt64("weights_prepacked", int(is_prepacked(node))))
            except GqaError as error:
                raise GqaError(f"QMoE {node.name!r}: {error}.") from error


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
