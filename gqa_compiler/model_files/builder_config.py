"""A checkpoint's config.json as the onnxruntime-genai builder can read it, or why it cannot.

benchmarks/model_families.py compares each export with transformers, and so shows what belongs here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from gqa_compiler.model_files.settings import JsonFile
from gqa_compiler.support.errors import GqaError

Settings = dict[str, Any]

# The builder exports the first with experts only, and the second without.
_GEMMA4, _DENSE_GEMMA4 = "Gemma4ForConditionalGeneration", "Gemma4UnifiedForConditionalGeneration"
_UNHIDDEN = {"allow_global_per_layer_attribute_access": True}
_GEMMA3_BASES = {"full_attention": 1e6, "sliding_attention": 1e4}  # transformers' defaults


def architecture_of(config: JsonFile) -> str:
    return str(next(iter(config.get("architectures", list) or []), None))


def for_builder(config: JsonFile) -> Settings:
    """Raises where the builder would fail, or would silently write another model."""
    adapt = _ADAPTERS.get(architecture_of(config))
    text = config.get("text_config", dict) or config.content
    return config.content | (adapt(config.content, text) if adapt else {})


def _refuse(feature: str) -> NoReturn:
    raise GqaError(
        f"The onnxruntime-genai builder cannot export {feature}. Name a repository that publishes "
        "this model as ONNX."
    )


def _gemma3(whole: Settings, text: Settings) -> Settings:
    """transformers keeps the rotary settings by kind of layer, and the builder reads flat ones."""
    older = {
        "full_attention": {
            "rope_theta": text.get("rope_theta"),
            **(text.get("rope_scaling") or {}),
        },
        "sliding_attention": {"rope_theta": text.get("rope_local_base_freq")},
    }
    given = text.get("rope_parameters") or older
    rope = {
        kind: {"rope_type": "default", **own, "rope_theta": own.get("rope_theta") or base}
        for kind, base in _GEMMA3_BASES.items()
        for own in [given.get(kind) or {}]
    }
    if any(own["rope_type"] != "default" or "factor" in own for own in rope.values()):
        _refuse("Gemma 3's rotary scaling, which only some layers have")
    flat = {
        "rope_type": "default",
        "rope_theta": rope["full_attention"]["rope_theta"],
        "rope_local_base_freq": rope["sliding_attention"]["rope_theta"],
    }
    changes = {"rope_parameters": rope | flat}
    return changes if text is whole else {"text_config": text | changes}


def _gemma4(whole: Settings, text: Settings) -> Settings:
    """The builder reads head sizes that transformers hides, since they vary by layer."""
    if text.get("hidden_size_per_layer_input") or text.get("num_kv_shared_layers"):
        _refuse("Gemma 4's per-layer inputs and shared caches")
    # Published files have the first spelling of each, and transformers saves the second.
    full: Settings = text | next(iter(text.get("per_layer_config", {}).values()), {})
    heads = text.get("num_global_key_value_heads") if text.get("attention_k_eq_v") else None
    return _UNHIDDEN | {
        "architectures": [_GEMMA4 if text.get("enable_moe_block") else _DENSE_GEMMA4],
        "global_head_dim": text.get("global_head_dim") or full.get("head_dim"),
        "num_global_key_value_heads": heads or full.get("num_key_value_heads"),
        "text_config": text | _UNHIDDEN,
    }


def _granite_hybrid(whole: Settings, text: Settings) -> Settings:
    if text.get("num_local_experts") or text.get("position_embedding_type") != "rope":
        _refuse("Granite 4's experts, or its layers without rotary embedding")
    return {}


def _smollm3(whole: Settings, text: Settings) -> Settings:
    if not all(text.get("no_rope_layers") or [False]):  # a 0 marks such a layer
        _refuse("SmolLM3's layers without rotary embedding")
    return {}


_ADAPTERS: dict[str, Callable[[Settings, Settings], Settings]] = {
    "Gemma3ForCausalLM": _gemma3,
    "Gemma3ForConditionalGeneration": _gemma3,
    _GEMMA4: _gemma4,
    _DENSE_GEMMA4: _gemma4,
    "GraniteMoeHybridForCausalLM": _granite_hybrid,
    "OlmoForCausalLM": lambda *_: _refuse("OLMo's layer norms, which it writes as RMS norms"),
    "SmolLM3ForCausalLM": _smollm3,
}
