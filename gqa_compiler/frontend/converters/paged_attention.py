"""com.microsoft.PagedAttention: GroupQueryAttention's call, with a pool of blocks as its cache."""

from __future__ import annotations

from typing import Any, get_args

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.attention.onnx_form import EXACT_POSITIONS, POOL
from gqa_compiler.attention.spec import CODE_TYPES, PAGED_INPUTS, AttentionSpec, Pool
from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import (
    MICROSOFT,
    attribute_types,
    attribute_values,
    interface_faults,
    wired,
)
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters import attention
from gqa_compiler.ir.extents import dtype_of
from gqa_compiler.ir.ops.attention import Attention
from gqa_compiler.support.errors import GqaError

_ONLY_CONTIGUOUS = ("causal", "sliding_window_cache", "qk_output", "kv_cache_bit_width")
DEFAULTS: dict[str, Any] = {
    **{name: x for name, x in attention.DEFAULTS.items() if name not in _ONLY_CONTIGUOUS},
    "is_causal": 1, "rotary_offset": 0, "k_cache_dtype": "", "v_cache_dtype": "",
    "kv_cache_layout": "SEPARATE", "v_head_size": 0, POOL: "rows_first",
}  # fmt: skip
_REQUIRED = (0, 3, 4, 5, 6, 7)


def _as_contiguous(given: dict[str, Any]) -> dict[str, Any]:
    quantized, is_int4 = given["k_quant_type"] != "NONE", given["k_cache_dtype"] == "int4"
    renamed = {
        "causal": given["is_causal"],
        "kv_cache_bit_width": quantized * (4 if is_int4 else 8),
    }
    return attention.DEFAULTS | given | renamed


def _check(node: ir.Node) -> list[str]:
    given = attribute_values(node, DEFAULTS)
    if (layout := given["kv_cache_layout"]) != "SEPARATE":
        return [f"kv_cache_layout={layout!r} is not supported, only separate keys and values"]
    inputs = len(PAGED_INPUTS) - (not given[EXACT_POSITIONS])
    faults = interface_faults(node, attribute_types(DEFAULTS), inputs, _REQUIRED, range(3))
    rules = [
        (
            wired(node.inputs, PAGED_INPUTS.index("slot_mapping")) is None,
            "slot_mapping is not supported: new tokens go where block_table puts their positions",
        ),
        (given["rotary_offset"] == 0, f"rotary_offset={given['rotary_offset']} is not supported"),
        (
            given["k_cache_dtype"] == given["v_cache_dtype"],
            "k_cache_dtype and v_cache_dtype differ",
        ),
    ]
    faults += [message for holds, message in rules if not holds]
    return faults + attention.feature_faults(node, _as_contiguous(given), PAGED_INPUTS)


def read_spec(node: ir.Node, tensors: dict[str, Expr]) -> AttentionSpec:
    given = attribute_values(node, DEFAULTS)
    if (pool := given[POOL]) not in get_args(Pool)[1:]:
        raise GqaError(f"{POOL}={pool!r} is no layout of a pool")
    spec = attention.read_spec(node, _as_contiguous(given), tensors, pool)
    if (size := given["v_head_size"]) not in (0, spec.head_size):
        raise GqaError(f"v_head_size={size} is not supported with a head size of {spec.head_size}")
    stored = dtype_of(tensors["past_key"])
    own = "int4" if stored == CODE_TYPES["int4"] else stored.replace("8_e", "8e")
    if given["k_cache_dtype"] not in ("", own):
        raise GqaError(f"k_cache_dtype={given['k_cache_dtype']!r} is not supported for {stored}")
    return spec


@converts("PagedAttention", domain=MICROSOFT, check=_check)
def _paged_attention(context: Context, node: ir.Node) -> list[Value]:
    wires = {name: wired(node.inputs, i) for i, name in enumerate(PAGED_INPUTS)}
    del wires["attention_metadata"]  # only bounds, which the shapes give too
    tensors = {name: context.tensor_of(wire) for name, wire in wires.items() if wire is not None}
    spec = read_spec(node, tensors)
    attention.bind_sizes(context, node, spec, tensors)
    op = Attention(spec)
    result = context.emit(op(*(tensors[name] for name in spec.tensor_types)))
    attention.pair_caches(context, node, may_share=True)
    return [relax.TupleGetItem(result, i) for i in range(len(op.outputs))]
