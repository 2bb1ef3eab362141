"""Times SmolLM2-135M's architecture in float16 on a GPU, beside PyTorch. Both replay CUDA graphs.

The weights are random, and only the last position's logits are computed.
"""

import tempfile
from functools import partial

import torch
from cuda_timing import microseconds
from markdown_table import print_header, print_row
from torch.nn import functional

import gqa_compiler
from gqa_compiler.tools.tiny_llama import tiny_llama

LAYERS, HEADS, KV_HEADS, SIZE, HIDDEN, MLP, VOCABULARY, CONTEXT = (
    30,
    9,
    3,
    64,
    576,
    1536,
    49152,
    4096,
)
STEPS = [(1, 128), (1, 2047), (128, 0), (2048, 0)]  # new tokens, and tokens before them


def onnx_model():
    return tiny_llama(
        layers=LAYERS, heads=HEADS, kv_heads=KV_HEADS, head_size=SIZE, hidden=HIDDEN, mlp=MLP,
        vocab=VOCABULARY, context=CONTEXT, dtype="float16", tied=True,
    )  # fmt: skip


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.float16) * shape[-1] ** -0.5


def layer(x, weights, keys, values, cos, sin, positions, total):
    qkv, out, gate_up, down, *gains = weights
    heads = functional.linear(functional.rms_norm(x, (HIDDEN,), gains[0]), qkv)
    heads = heads.unflatten(-1, (-1, SIZE)).transpose(1, 2)
    low, high = heads[:, :-KV_HEADS].chunk(2, -1)
    rotated = torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
    keys[:, :, positions], values[:, :, positions] = rotated[:, HEADS:], heads[:, -KV_HEADS:]
    cached = keys[:, :, :total], values[:, :, :total]
    attended = functional.scaled_dot_product_attention(
        rotated[:, :HEADS], *cached, is_causal=x.shape[1] > 1, enable_gqa=True
    )
    x = x + functional.linear(attended.transpose(1, 2).flatten(2), out)
    gate, up = functional.linear(functional.rms_norm(x, (HIDDEN,), gains[1]), gate_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, down)


def in_pytorch(run_layer, table, weights, caches, ids, past):
    total = past + ids.shape[1]
    positions = torch.arange(past, total, device="cuda")
    x, cos, sin = table[ids], table[positions, : SIZE // 2], table[positions, -SIZE // 2 :]
    for own, keys, values in zip(weights, caches[:LAYERS], caches[LAYERS:], strict=True):
        x = run_layer(x, own, keys, values, cos, sin, positions, total)
    return functional.linear(functional.rms_norm(x[:, -1], (HIDDEN,), weights[0][-1]), table)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        gqa_compiler.compile(onnx_model(), f"{folder}/build", "cuda", arch="sm_90a")
        model = gqa_compiler.load(f"{folder}/build")
    shapes = [((HEADS + 2 * KV_HEADS) * SIZE, HIDDEN), (HIDDEN, HEADS * SIZE), (2 * MLP, HIDDEN)]
    shapes += [(HIDDEN, MLP), (HIDDEN,), (HIDDEN,)]
    table, weights = (
        random(VOCABULARY, HIDDEN),
        [[random(*s) for s in shapes] for _ in range(LAYERS)],
    )
    caches = {name: random(1, KV_HEADS, CONTEXT, SIZE) for name in model.signature.caches.values()}
    print_header("New tokens", "Past", "Ours, us", "PyTorch, us", "With torch.compile, us")
    for new, past in STEPS:
        ids = torch.randint(VOCABULARY, (1, new), device="cuda")
        mask = torch.ones(1, past + new, dtype=torch.int64, device="cuda")
        feeds = caches | {"input_ids": ids, "attention_mask": mask}
        calls = [partial(model.run, ["logits"], feeds, inplace=True, last_token=True)]
        for run_layer in (layer, torch.compile(layer, dynamic=False)):
            calls.append(
                partial(in_pytorch, run_layer, table, weights, list(caches.values()), ids, past)
            )
        print_row(new, past, *(f"{microseconds([call]):.0f}" for call in calls))
        model.synchronize()


if __name__ == "__main__":
    main()
