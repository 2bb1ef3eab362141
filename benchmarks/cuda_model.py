"""Times whole models on a GPU, beside PyTorch in float16. Both replay CUDA graphs.

The weights are random, and only the last position's logits are computed.
"""

import tempfile
from dataclasses import asdict, dataclass
from functools import partial

import torch
from cuda_timing import microseconds
from int4_weights import with_int4_weights
from markdown_table import print_header, print_row
from torch.nn import functional

import gqa_compiler
from gqa_compiler.demo.tiny_llama import tiny_llama

CONTEXT = 4096
STEPS = [(1, 128), (1, 2047), (128, 0), (2048, 0)]  # new tokens, and tokens before them


@dataclass(frozen=True)
class Sizes:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    mlp: int
    vocab: int


MODELS = {
    "SmolLM2-135M": Sizes(30, 9, 3, 64, 576, 1536, 49152),
    # As much of it as fits one ONNX message.
    "4 layers of Llama-3-8B": Sizes(4, 32, 8, 128, 4096, 14336, 8192),
}


def compiled(sizes: Sizes, int4: bool) -> gqa_compiler.Model:
    graph = tiny_llama(**asdict(sizes), context=CONTEXT, dtype="float16", tied=not int4)
    with tempfile.TemporaryDirectory() as folder:
        graph = with_int4_weights(graph) if int4 else graph
        gqa_compiler.compile(graph, f"{folder}/build", "cuda", arch="sm_90a")
        return gqa_compiler.load(f"{folder}/build")


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.float16) * shape[-1] ** -0.5


def layer(x, weights, keys, values, cos, sin, positions, total):
    qkv, out, gate_up, down, *gains = weights
    kv_heads, size = keys.shape[1], keys.shape[3]
    heads = functional.linear(functional.rms_norm(x, x.shape[-1:], gains[0]), qkv)
    heads = heads.unflatten(-1, (-1, size)).transpose(1, 2)
    low, high = heads[:, :-kv_heads].chunk(2, -1)
    rotated = torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
    keys[:, :, positions], values[:, :, positions] = rotated[:, -kv_heads:], heads[:, -kv_heads:]
    cached = keys[:, :, :total], values[:, :, :total]
    attended = functional.scaled_dot_product_attention(
        rotated[:, :-kv_heads], *cached, is_causal=x.shape[1] > 1, enable_gqa=True
    )
    x = x + functional.linear(attended.transpose(1, 2).flatten(2), out)
    gate, up = functional.linear(functional.rms_norm(x, x.shape[-1:], gains[1]), gate_up).chunk(
        2, -1
    )
    return x + functional.linear(functional.silu(gate) * up, down)


def in_pytorch(run_layer, table, weights, caches, ids, past):
    total, half = past + ids.shape[1], caches[0].shape[-1] // 2
    positions = torch.arange(past, total, device="cuda")
    x, cos, sin = table[ids], table[positions, :half], table[positions, -half:]
    for own, keys, values in zip(weights, caches[::2], caches[1::2], strict=True):
        x = run_layer(x, own, keys, values, cos, sin, positions, total)
    return functional.linear(functional.rms_norm(x[:, -1], x.shape[-1:], weights[0][-1]), table)


def pytorch_weights(sizes: Sizes):
    hidden, attended = sizes.hidden, sizes.heads * sizes.head_size
    shapes = [(attended + 2 * sizes.kv_heads * sizes.head_size, hidden), (hidden, attended)]
    shapes += [(2 * sizes.mlp, hidden), (hidden, sizes.mlp), (hidden,), (hidden,)]
    layers = [[random(*shape) for shape in shapes] for _ in range(sizes.layers)]
    return random(sizes.vocab, hidden), layers


def new_caches(sizes: Sizes) -> list[torch.Tensor]:
    return [random(1, sizes.kv_heads, CONTEXT, sizes.head_size) for _ in range(2 * sizes.layers)]


def time_ours(model: gqa_compiler.Model, sizes: Sizes, new: int, past: int) -> float:
    feeds = dict(zip(model.signature.caches.values(), new_caches(sizes), strict=True))
    feeds["input_ids"] = torch.randint(sizes.vocab, (1, new), device="cuda")
    feeds["attention_mask"] = torch.ones(1, past + new, dtype=torch.int64, device="cuda")
    time = microseconds([partial(model.run, ["logits"], feeds, inplace=True, last_token=True)])
    model.synchronize()
    return time


def time_pytorch(run_layer, sizes: Sizes, new: int, past: int) -> float:
    ids = torch.randint(sizes.vocab, (1, new), device="cuda")
    tensors = *pytorch_weights(sizes), new_caches(sizes), ids
    return microseconds([partial(in_pytorch, run_layer, *tensors, past)])


def main() -> None:
    print_header(
        "Model", "New tokens", "Past", "Ours, us", "With int4", "PyTorch", "With torch.compile"
    )
    for name, sizes in MODELS.items():
        models = [compiled(sizes, int4) for int4 in (False, True)]
        for step in STEPS:
            times = [time_ours(model, sizes, *step) for model in models]
            for run_layer in (layer, torch.compile(layer, dynamic=False)):
                times.append(time_pytorch(run_layer, sizes, *step))
            print_row(name, *step, *(f"{time:.0f}" for time in times))
        torch.compiler.reset()  # or it would stop compiling new shapes


if __name__ == "__main__":
    main()
