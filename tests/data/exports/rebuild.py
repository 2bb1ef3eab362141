"""Rebuilds the exports in this folder: two layers with random weights, from the real exporters.

    pip install torch transformers==5.27.* onnxscript onnxruntime-genai==0.18.*
    pip install --no-deps --target OLD onnxruntime-genai==0.8.3
    python tests/data/exports/rebuild.py OLD [NAME...]

A name is family-precision-provider. `old-` is builder 0.8.3, and `dynamo` is torch.onnx.export.
"""

import json
import runpy
import shutil
import sys
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import onnx
import tokenizers
import torch
import transformers

HERE = Path(__file__).resolve().parent
VOCAB = 56  # Builder 0.8.3 takes any product of this width for the last one.
# The heads of most other tests, whose attention kernels are then built only once.
LAYERS, KV_HEADS, HEAD_SIZE = 2, 2, 32
SIZES = {
    "vocab_size": VOCAB,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_SIZE,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
NARROW = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, "hidden_size": 32}
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
LONG_ROPE = {"short_factor": [1.0] * 8, "long_factor": [1.0 + i / 2 for i in range(8)]}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "linear_key_head_dim": 16, "linear_value_head_dim": 8,
    "rope_parameters": {
        "rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2], "mrope_interleaved": True,
    },
}  # fmt: skip
NO_VISION = {"depth": 0, "hidden_size": 8, "num_heads": 1, "out_hidden_size": 8}
FAMILIES = {
    "llama": {},
    "qwen2": NARROW | {"num_attention_heads": 7, "hidden_size": 16, "tie_word_embeddings": True},
    "qwen3": NARROW,
    "qwen3_5": HYBRID,
    "qwen3_5_moe": HYBRID | {
        "num_experts": 3, "num_experts_per_tok": 2,
        "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16,
    },
    "gemma2": WINDOW,
    "gemma3_text": NARROW | WINDOW,
    "gpt_oss": WINDOW | {"num_local_experts": 3, "num_experts_per_tok": 2},
    "phi3": NARROW | {
        "original_max_position_embeddings": 32,
        "rope_parameters": {"rope_type": "longrope", "type": "longrope", **LONG_ROPE},
    },
}  # fmt: skip
INT8_CACHE = ["kv_cache_quant_scheme=int8_per_tensor", "kv_cache_scale_file=scales.json"]
TEXT = "exclude_embeds=false"
# The family, then the builder's precision, provider and options.
EXPORTS = {
    "gemma2-fp32-cpu": ("gemma2", "fp32", "cpu"),
    "gptoss-fp32-cpu": ("gpt_oss", "fp32", "cpu"),
    "llama-bf16-cuda": ("llama", "bf16", "cuda"),
    "llama-dynamo-opset23": ("llama",),
    "llama-fp16-cuda": ("llama", "fp16", "cuda"),
    "llama-fp32-cpu": ("llama", "fp32", "cpu"),
    "llama-fp32-cpu-kvint8": ("llama", "fp32", "cpu", *INT8_CACHE),
    "llama-int4-cpu": ("llama", "int4", "cpu"),
    "llama-int4-webgpu": ("llama", "int4", "webgpu"),
    "llama-int8-cpu": ("llama", "int8", "cpu"),
    "old-gemma3-fp32-cpu": ("gemma3_text", "fp32", "cpu"),
    "old-llama-int4-webgpu": ("llama", "int4", "webgpu"),
    "old-llama-mha-fp32": ("llama", "fp32", "cuda"),  # it has no float32 GQA for CUDA
    "phi3-fp32-cpu": ("phi3", "fp32", "cpu"),
    "qwen2-fp32-cpu": ("qwen2", "fp32", "cpu"),
    "qwen3-fp16-cuda": ("qwen3", "fp16", "cuda"),
    "qwen35-fp32-cpu": ("qwen3_5", "fp32", "cpu", TEXT),
    "qwen35moe-fp16-cuda": ("qwen3_5_moe", "fp16", "cuda", TEXT, "linear_attn_op=gated_delta_net"),
}
KEPT = ["model.onnx", "model.onnx.data", "genai_config.json", "tokenizer.json"]


def random_model(family, quantized):
    torch.manual_seed(0)
    width = 32 if quantized else 16  # a block of quantized weights has 32
    settings = SIZES | {"hidden_size": width, "intermediate_size": width} | FAMILIES[family]
    kind = transformers.AutoModelForCausalLM
    if family.startswith("qwen3_5"):  # published, and known to the builder, only with an encoder
        kind = transformers.AutoModelForImageTextToText
        settings = {"text_config": settings, "vision_config": NO_VISION}
    model = kind.from_config(transformers.AutoConfig.for_model(family, **settings)).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # or an exchange of two norms or biases would not show
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def save_checkpoint(model):
    model.save_pretrained("checkpoint")
    words = tokenizers.models.WordLevel({f"t{i}": i for i in range(VOCAB)}, "t0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.TokenizersBackend(tokenizer_object=tokenizer).save_pretrained("checkpoint")
    scales = {"k_scales": [0.02, 0.025], "v_scales": [0.025, 0.02]}
    Path("scales.json").write_text(json.dumps({"scales": scales}))


def run_builder(package, precision, provider, *options):
    script = Path(package) / "models" / "builder.py"
    arguments = ["-i", "checkpoint", "-o", "export", "-p", precision, "-e", provider, "-c", "cache"]
    with (
        patch("sys.argv", ["builder", *arguments, "--extra_options", "hf_token=false", *options]),
        patch("sys.path", [str(script.parent), *sys.path]),
        # Builder 0.8.3 reads two of Gemma 3's settings by their names in transformers 4.
        patch.multiple(
            transformers.Gemma3TextConfig,
            create=True,
            sliding_window_pattern=2,
            rope_local_base_freq=100.0,
        ),
    ):
        runpy.run_path(str(script), run_name="__main__")
    shutil.copy("checkpoint/tokenizer.json", "export")


class WithFlatCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def run_torch(model):
    caches = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
    tokens, mask = torch.ones(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    past = [torch.zeros(2, KV_HEADS, 5, HEAD_SIZE) for _ in caches]
    step = {0: "batch_size", 1: "sequence_length"}
    whole = {0: "batch_size", 1: "past_sequence_length + sequence_length"}
    exported = torch.onnx.export(
        WithFlatCache(model).eval(),
        (tokens, mask, torch.arange(5, 8).repeat(2, 1), past),
        opset_version=23,
        dynamic_shapes=(step, whole, step, [{0: "batch_size", 2: "past_sequence_length"}] * 4),
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in caches],
        output_names=["logits"] + [f"present.{name}" for name in caches],
    ).model_proto
    graph = exported.graph
    # These are stack traces, with the paths of the machine that exports.
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.value_info]:
        part.ClearField("metadata_props")
    Path("export").mkdir()
    onnx.save(exported, "export/model.onnx", save_as_external_data=True, location="model.onnx.data")


def main(old_builder, *names):
    old = Path(old_builder).resolve() / "onnxruntime_genai"
    new = Path(find_spec("onnxruntime_genai").origin).parent
    for name in names or EXPORTS:
        family, *settings = EXPORTS[name]
        with TemporaryDirectory() as scratch, chdir(scratch):
            model = random_model(family, quantized="-int" in name)
            if settings:
                save_checkpoint(model)
                run_builder(old if name.startswith("old-") else new, *settings)
            else:
                run_torch(model)
            (HERE / name).mkdir(exist_ok=True)
            for path in Path("export").iterdir():
                if path.name in KEPT:
                    shutil.copy(path, HERE / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
