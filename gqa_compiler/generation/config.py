"""What the settings files beside a model say about generating with it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gqa_compiler.generation.sampling import Sampling
from gqa_compiler.model_files.settings import JsonFile, SettingsFiles, provider_options
from gqa_compiler.support.errors import GqaError

if TYPE_CHECKING:
    from gqa_compiler.runtime.model import Model

# Each key of genai_config.json's decoder section, and the name that exporters use by default.
DEFAULT_NAMES = {
    "inputs.input_ids": "input_ids",
    "inputs.attention_mask": "attention_mask",
    "inputs.position_ids": "position_ids",
    "inputs.num_logits_to_keep": "num_logits_to_keep",
    "inputs.past_key_names": "past_key_values.%d.key",
    "inputs.past_value_names": "past_key_values.%d.value",
    "inputs.past_conv_names": "past_conv.%d",
    "inputs.past_recurrent_names": "past_recurrent.%d",
    "outputs.logits": "logits",
    "outputs.present_key_names": "present.%d.key",
    "outputs.present_value_names": "present.%d.value",
    "outputs.present_conv_names": "present_conv.%d",
    "outputs.present_recurrent_names": "present_recurrent.%d",
}

# With these options a provider's own kernel switches to a second half of the rotary tables. The
# graph alone does not, so it is right only up to that row.
_TABLE_OFFSETS = ("multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset")


@dataclass(frozen=True)
class ModelConfig:
    context_length: int | None
    rotary_limit: int | None  # where the graph's own rotary table ends, and a provider's begins
    end_tokens: frozenset[int]
    names: dict[str, str]  # by the keys of DEFAULT_NAMES

    @staticmethod
    def of(model: Model) -> ModelConfig:
        files = SettingsFiles(model.folder, model.companions)
        genai = files.json("genai_config.json")
        generation = files.json("generation_config.json")
        tokenizer = files.json("tokenizer_config.json")
        end_tokens = _ids(genai, "model.eos_token_id") + _ids(generation, "eos_token_id")
        length = _length(genai, "model.context_length") or _length(tokenizer, "model_max_length")
        return ModelConfig(
            length,
            model.manifest.rotary_limit or _table_offset(genai),
            frozenset(end_tokens),
            {
                key: genai.get(f"model.decoder.{key}", str) or default
                for key, default in DEFAULT_NAMES.items()
            },
        )

    def cache_names(self, layer: int) -> dict[str, str]:
        """The layer's present outputs, and the past inputs that they continue."""
        return self._pairs(layer, "key", "value") | self.state_names(layer)

    def state_names(self, layer: int) -> dict[str, str]:
        """Those of them that have no row for each token."""
        return self._pairs(layer, "conv", "recurrent")

    def _pairs(self, layer: int, *kinds: str) -> dict[str, str]:
        def name(key: str) -> str:
            return self.names[key].replace("%d", str(layer))

        return {
            name(f"outputs.present_{kind}_names"): name(f"inputs.past_{kind}_names")
            for kind in kinds
        }


def model_sampling(model: Model) -> Sampling:
    """From generation_config.json, or else from the builder's copy of it in genai_config.json."""
    files = SettingsFiles(model.folder, model.companions)
    file, section = files.json("generation_config.json"), ""
    if not file.content:
        file, section = files.json("genai_config.json"), "search."
    names = ["repetition_penalty", "presence_penalty", "frequency_penalty"]
    settings: dict[str, Any] = {}
    if file.get(section + "do_sample", bool):
        names += ["temperature", "top_k", "top_p", "min_p"]
        settings["temperature"] = 1.0
    for name in names:
        if (value := file.get(section + name, int, float)) is not None:
            settings[name] = value
    if settings.get("top_k") in (0, -1):  # both mean all tokens
        del settings["top_k"]
    try:
        return Sampling(**settings)
    except GqaError as error:
        raise GqaError(f"{file.path} has an invalid setting. {error}") from error


def _table_offset(genai: JsonFile) -> int | None:
    for options in provider_options(genai).values():
        for name in _TABLE_OFFSETS:
            if isinstance(options, dict) and name in options:
                if not re.fullmatch(r"[0-9]{1,9}", str(options[name])):
                    raise genai.bad_value(name, options[name])
                return int(options[name])
    return None


def _ids(file: JsonFile, key: str) -> list[int]:
    value = file.get(key, int, list)
    ids = [value] if isinstance(value, int) else value or []
    if any(type(token) is not int for token in ids):
        raise file.bad_value(key, value)
    return ids


def _length(file: JsonFile, key: str) -> int | None:
    value = file.get(key, int, float)
    if value is not None and not value >= 1:
        raise file.bad_value(key, value)
    # transformers writes 1e30 for a length that it does not know.
    return None if value is None or value >= 2**31 else int(value)
