"""Rebuilds the table of families in docs/models.md. It needs the `export` extra and onnxscript.

Each architecture that the installed builder names gets a tiny checkpoint with random weights. That
is exported as `gqac compile` does it, compiled, and compared with its source and with transformers.
"""

import argparse
import contextlib
import io
import json
import runpy
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tokenizers
import torch
import transformers
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler.model_files.builder_config import for_builder
from gqa_compiler.model_files.checkpoint import builder_architectures, builder_options
from gqa_compiler.model_files.settings import JsonFile
from gqa_compiler.peer.language import LanguageFeeds
from gqa_compiler.verify.graph import GraphVerifier

VOCAB, HEAD_SIZE, NEW_TOKENS = 72, 32, 8
PROMPT = [(7 * i) % 60 + 3 for i in range(21)]  # longer than the windows
SIZES = {
    "vocab_size": VOCAB, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": HEAD_SIZE,
    "max_position_embeddings": 256, "initializer_range": 0.15,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
CONVOLUTIONS = {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
GEMMA4 = WINDOW | {"global_head_dim": 64, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
LLAMA3_ROPE = {
    "rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 64,
}  # fmt: skip
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
QWEN35 = {
    "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 32,
    "linear_value_head_dim": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "rope_parameters": SECTIONS
    | {"mrope_section": [3, 3, 2], "mrope_interleaved": True, "partial_rotary_factor": 0.5},
}  # fmt: skip
# What an architecture's text model needs beyond SIZES.
SETTINGS = {
    "Gemma2ForCausalLM": WINDOW,
    "Gemma3ForCausalLM": WINDOW,
    "Gemma3ForConditionalGeneration": WINDOW,
    "Gemma4ForConditionalGeneration": GEMMA4 | EXPERTS
    | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0},
    "Gemma4UnifiedForConditionalGeneration": GEMMA4,
    "GptOssForCausalLM": WINDOW | LOCAL_EXPERTS,
    "GraniteMoeHybridForCausalLM": {
        "num_local_experts": 0, "num_experts_per_tok": 0,
        "layer_types": ["attention"] * 2, "shared_intermediate_size": 64,
        "position_embedding_type": "rope",
    },
    "Lfm2ForCausalLM": CONVOLUTIONS,
    "Lfm2MoeForCausalLM": CONVOLUTIONS | EXPERTS | {"num_dense_layers": 1},
    "Lfm2VlForConditionalGeneration": CONVOLUTIONS,
    "LlamaForCausalLM": {"rope_parameters": LLAMA3_ROPE},
    "Phi3ForCausalLM": {"original_max_position_embeddings": 256},
    "Qwen2_5_VLForConditionalGeneration": {"rope_parameters": SECTIONS},
    "Qwen3VLForConditionalGeneration": {"rope_parameters": SECTIONS | {"mrope_interleaved": True}},
    "Qwen3_5ForConditionalGeneration": QWEN35,
    "Qwen3_5MoeForConditionalGeneration": QWEN35 | EXPERTS
    | {"shared_expert_intermediate_size": 64},
    "SmolLM3ForCausalLM": {"no_rope_layers": [1, 0]},
}  # fmt: skip
TINY_VISION = {
    "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "depth": 1,
    "num_attention_heads": 2, "num_heads": 2, "head_dim": 16, "out_hidden_size": 128,
}  # fmt: skip
# The builder lacks Gemma 4's per-layer inputs and shared caches, so PyTorch exports those.
BY_TORCH = {
    "Gemma4ForCausalLM": {
        "num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 8,
        "layer_types": WINDOW["layer_types"] * 2, "global_head_dim": 64,
        "hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": VOCAB,
    },
}  # fmt: skip


def random_model(architecture):
    torch.manual_seed(0)
    kind, settings = (
        getattr(transformers, architecture),
        SIZES | (SETTINGS | BY_TORCH).get(architecture, {}),
    )
    if "text_config" in kind.config_class.sub_configs:
        vision = {} if "Gemma4" in architecture else {"vision_config": dict(TINY_VISION)}
        settings = {"text_config": settings, **vision}
    model = kind(kind.config_class(**settings)).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # or an exchange of two norms or biases would not show
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def export_with_builder(model, precision, target):
    """In this process, which saves importing PyTorch for each model."""
    model.save_pretrained("checkpoint")
    config = Path("checkpoint/config.json")
    config.write_text(json.dumps(for_builder(JsonFile(config, config.read_text()))))
    words = tokenizers.models.WordLevel({f"t{i}": i for i in range(VOCAB)}, "t0")
    tokenizer = transformers.TokenizersBackend(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained("checkpoint")
    folders = ["--input", "checkpoint", "--output", "export"]
    with patch("sys.argv", ["builder", *folders, *builder_options(precision, target)]):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


class WithFlatCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        inputs = {"attention_mask": attention_mask, "position_ids": position_ids}
        logits = self.model(input_ids, **inputs, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export_with_torch(model, *_):
    ones = torch.ones(2, 8, dtype=torch.long)
    cache = model(ones[:, :5], past_key_values=transformers.DynamicCache()).past_key_values
    past = [x.detach().contiguous() for layer in cache.layers for x in (layer.keys, layer.values)]
    caches = [f"{layer}.{kind}" for layer in range(len(past) // 2) for kind in ("key", "value")]
    step, rows = {0: "batch_size", 1: "sequence_length"}, {0: "batch_size", 2: "past_length"}
    whole = {0: "batch_size", 1: "past_length + sequence_length"}
    Path("export").mkdir()
    torch.onnx.export(
        WithFlatCache(model).eval(),
        (ones[:, :3].clone(), ones, torch.arange(5, 8).repeat(2, 1), past),
        "export/model.onnx",
        opset_version=23,
        dynamic_shapes=(step, whole, step, [rows] * len(past)),
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in caches],
        output_names=["logits"] + [f"present.{name}" for name in caches],
    )


@torch.no_grad()
def beside_transformers(model, compiled):
    """The largest difference of the prompt's logits, and how many greedy tokens agree."""
    generator = gqa_compiler.TextGenerator(compiled, prefill_chunk=16)
    tokens = list(generator.stream_tokens(PROMPT, max_tokens=NEW_TOKENS))
    expected = model(torch.tensor([PROMPT + tokens[:-1]]), use_cache=False).logits[0].numpy()
    feeds = LanguageFeeds(compiled, len(PROMPT)).step(np.array(PROMPT), 0)
    (logits,) = compiled.run(["logits"], feeds, inplace=not compiled.signature.growing)
    difference = np.abs(logits[0] - expected[: len(PROMPT)]).max() / np.abs(expected).max()
    agreeing = (expected[len(PROMPT) - 1 :].argmax(-1) == tokens).sum()
    return f"{difference:.0e}, {agreeing} of {len(tokens)}"


def first_line(error):
    return " ".join(str(error).split())[:150].replace("|", "/")


def outcome(architecture, precision, target):
    """The cells for the comparison with the source, and for that with transformers."""
    if architecture.startswith("Whisper"):
        return "Out of scope: an audio model", "-"
    if not hasattr(transformers, architecture):
        return "Not run: transformers lacks the class", "-"
    model = random_model(architecture)
    export = export_with_torch if architecture in BY_TORCH else export_with_builder
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            export(model, precision, target)
    except gqa_compiler.GqaError as error:
        return f"Refused: {first_line(error).partition('. ')[0]}", "-"
    except Exception as error:
        return f"The exporter fails: {type(error).__name__}: {first_line(error)}", "-"
    try:
        gqa_compiler.compile("export", "build", target)
        compiled = gqa_compiler.load("build", threads=1)
        checks = list(GraphVerifier(compiled, "export", 1).checks(lambda _: None))
        failed = [check for check in checks if not check.passed]
        verdict = f"Differs: {failed[0].detail}" if failed else f"Matches {checks[0].reference}"
        return verdict, beside_transformers(model, compiled)
    except gqa_compiler.GqaError as error:
        return f"Refused: {first_line(error)}", "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", help="default: all")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    print_header("Architecture", "Exporter", "The artifact", "Beside transformers")
    for name in options.architectures or [*builder_architectures(), *BY_TORCH]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            cells = outcome(name, options.precision, options.target)
        print_row(f"`{name}`", "PyTorch" if name in BY_TORCH else "builder", *cells)


if __name__ == "__main__":
    main()
