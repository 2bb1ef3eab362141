"""A checkpoint's config.json, as the onnxruntime-genai builder can read it."""

from __future__ import annotations

from typing import Any

from gqa_compiler.model_files.settings import JsonFile
from gqa_compiler.support.errors import GqaError

# The builder exports the first with experts only, and the second without.
_GEMMA4, _DENSE_GEMMA4 = "Gemma4ForConditionalGeneration", "Gemma4UnifiedForConditionalGeneration"
_UNHIDDEN = {"allow_global_per_layer_attribute_access": True}
_BEYOND_THE_BUILDER = {
    "hidden_size_per_layer_input": "per-layer inputs",
    "num_kv_shared_layers": "shared caches",
}


def architecture_of(config: JsonFile) -> object:
    return next(iter(config.get("architectures", list) or []), None)


def for_builder(config: JsonFile) -> dict[str, Any]:
    """The builder reads Gemma 4's head sizes, which transformers hides as they vary by layer."""
    if architecture_of(config) not in (_GEMMA4, _DENSE_GEMMA4):
        return config.content
    text = config.get("text_config", dict) or {}
    if lacking := [feature for key, feature in _BEYOND_THE_BUILDER.items() if text.get(key)]:
        raise GqaError(
            f"The onnxruntime-genai builder cannot export Gemma 4's {' or '.join(lacking)}. Name a "
            "repository that publishes this model as ONNX."
        )
    # Published files have the first spelling of each, and transformers saves the second.
    full: dict[str, Any] = next(iter(text.get("per_layer_config", {}).values()), {})
    own_heads = text.get("num_global_key_value_heads") if text.get("attention_k_eq_v") else None
    heads = own_heads or full.get("num_key_value_heads") or text.get("num_key_value_heads")
    return config.content | {
        "architectures": [_GEMMA4 if text.get("enable_moe_block") else _DENSE_GEMMA4],
        "global_head_dim": text.get("global_head_dim")
        or full.get("head_dim")
        or text.get("head_dim"),
        "num_global_key_value_heads": heads,
        "text_config": text | _UNHIDDEN,
        **_UNHIDDEN,
    }
