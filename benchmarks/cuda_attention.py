"""Times the whole operator on a GPU beside cuDNN, SDPA's flash kernel and FlashInfer.

    python benchmarks/cuda_attention.py [--geometry 32,8,128 ...] [--peer sdpa-cudnn ...]

A peer's "attention" is its attention call alone. Its "operator" adds the rotation and the append,
which torch.compile fuses. Our calls overlap a little, as they do with the kernels of a compiled
model. "Apart" is their time when a PyTorch kernel, whose own time is taken off, keeps them from
that. Needs PyTorch, and flashinfer-python for that peer.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from cuda_timing import microseconds
from markdown_table import print_header, print_row
from torch.nn.attention import SDPBackend, sdpa_kernel

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec

GEOMETRIES = ["32,8,128", "32,8,64", "28,4,128", "16,8,256"]
TOUCHED_BYTES = 256_000_000  # by one replay: five times an H100's L2
LEAST_STEPS = 16  # in a graph, so that the gap between replays hardly counts
Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
Feeds = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Case:
    batch: int
    new: int
    past: int
    window: int = 0

    def __str__(self) -> str:
        if self.new > 1:
            return f"prefill {self.new}" + f", window {self.window}" * bool(self.window)
        return f"decode {self.past}" + f", batch {self.batch}" * (self.batch > 1)


CASES = [
    *(Case(1, new, 0) for new in (512, 2048, 8192)),
    Case(1, 8192, 0, window=1024),
    *(Case(1, 1, past) for past in (1024, 8192, 32768)),
    Case(32, 1, 4096),
]


@cache
def compiled(spec: AttentionSpec, arch: str) -> gqa_compiler.Model:
    with tempfile.TemporaryDirectory() as folder:
        gqa_compiler.compile(attention_model(spec), f"{folder}/build", "cuda", arch=arch)
        return gqa_compiler.load(f"{folder}/build")


def make_feeds(spec: AttentionSpec, case: Case) -> Feeds:
    random = partial(torch.randn, device="cuda", dtype=torch.float16)
    total, size = case.past + case.new, spec.head_size
    capacity = -(-total // 128) * 128
    rates = 5e5 ** -torch.linspace(0, 1, size // 2, device="cuda")
    angles = torch.arange(capacity, device="cuda")[:, None] * rates
    feeds = {
        "query": random(case.batch, case.new, spec.heads * size),
        "seqlens_k": torch.full((case.batch,), total - 1, dtype=torch.int32, device="cuda"),
        "total_sequence_length": torch.tensor(total, dtype=torch.int32),
        "cos_cache": angles.cos().half(),
        "sin_cache": angles.sin().half(),
    }
    for side in ("key", "value"):
        feeds[side] = random(case.batch, case.new, spec.kv_heads * size)
        past = random(case.batch, spec.kv_heads, capacity, size)
        if spec.quantized:
            past = (past * 20).to(getattr(torch, spec.cache_dtype))
            feeds[f"{side[0]}_scale"] = torch.tensor([0.05], device="cuda")
        feeds[f"past_{side}"] = past
    return feeds


def feed_sets(spec: AttentionSpec, case: Case) -> list[Feeds]:
    first = make_feeds(spec, case)
    touched = 2 * first["past_key"].nbytes + 2 * first["query"].nbytes
    sets = [first] + [make_feeds(spec, case) for _ in range(max(1, TOUCHED_BYTES // touched))]
    return sets * (-(-LEAST_STEPS // len(sets)) if case.new == 1 else 1)


@torch.compile(dynamic=False)
def rotate_and_append(feeds: Feeds, positions: torch.Tensor) -> torch.Tensor:
    size = feeds["past_key"].shape[-1]
    cos, sin = (feeds[name][positions, None].float() for name in ("cos_cache", "sin_cache"))

    def rotated(x: torch.Tensor) -> torch.Tensor:
        low, high = x.unflatten(-1, (-1, size)).chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).half()

    feeds["past_key"][:, :, positions] = rotated(feeds["key"]).transpose(1, 2)
    feeds["past_value"][:, :, positions] = feeds["value"].unflatten(-1, (-1, size)).transpose(1, 2)
    return rotated(feeds["query"])


def sdpa(
    backend: SDPBackend, spec: AttentionSpec, case: Case, *, fold: bool = False
) -> Attention | None:
    """With `fold`, a decode step's heads of one group are passed as rows."""

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        q = q.view(case.batch, spec.kv_heads, -1, spec.head_size) if fold else q.transpose(1, 2)
        with sdpa_kernel(backend):
            result = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=case.new > 1, enable_gqa=not fold
            )
        return result if fold else result.transpose(1, 2)

    return None if case.window or (fold and case.new > 1) else attention


def flash_infer(spec: AttentionSpec, case: Case) -> Attention:
    import flashinfer

    if case.new > 1:
        prefill = partial(flashinfer.single_prefill_with_kv_cache, causal=True, backend="fa3")
        return lambda q, k, v: prefill(
            q[0], k[0].transpose(0, 1), v[0].transpose(0, 1), window_left=case.window - 1
        )
    if case.batch == 1:
        decode = partial(flashinfer.single_decode_with_kv_cache, use_tensor_cores=True)
        return lambda q, k, v: decode(q[0, 0], k[0], v[0], kv_layout="HND")
    space = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")
    paged = flashinfer.BatchDecodeWithPagedKVCacheWrapper(space, "HND", use_tensor_cores=True)
    pages = torch.arange(case.batch + 1, dtype=torch.int32, device="cuda")  # one for each entry
    rows = torch.full_like(pages[1:], case.past + 1)
    paged.plan(pages, pages[:-1], rows, spec.heads, spec.kv_heads, spec.head_size, case.past + 1)
    return lambda q, k, v: paged.run(q[:, 0], (k, v))


PEERS = {
    "sdpa-flash": partial(sdpa, SDPBackend.FLASH_ATTENTION),
    "sdpa-cudnn": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
    "sdpa-cudnn-folded": partial(sdpa, SDPBackend.CUDNN_ATTENTION, fold=True),
    "flashinfer": flash_infer,
}


def time_peer(
    attention: Attention, case: Case, sets: list[Feeds], ours: torch.Tensor
) -> tuple[float, float]:
    """The whole operator, and attention alone. Both results must agree."""
    total = case.past + case.new
    positions = torch.arange(case.past, total, device="cuda")

    def run(feeds: Feeds, whole: bool) -> torch.Tensor:
        keys, values = feeds["past_key"][:, :, :total], feeds["past_value"][:, :, :total]
        query = (
            rotate_and_append(feeds, positions)
            if whole
            else feeds["query"].unflatten(-1, (-1, keys.shape[-1]))
        )
        return attention(query, keys, values)

    theirs = run(sets[0], True).reshape(ours.shape).float()
    assert (ours - theirs).norm() < 2e-3 * theirs.norm(), "the results differ"
    whole, alone = (microseconds([partial(run, x, whole) for x in sets]) for whole in (True, False))
    return whole, alone


def time_ours(
    spec: AttentionSpec, arch: str, sets: list[Feeds]
) -> tuple[float, float, torch.Tensor]:
    """Back to back, apart, and the first output."""
    model, other = compiled(spec, arch), torch.zeros(1, device="cuda").neg_
    calls = [partial(model.run, ["output"], feeds, inplace=True) for feeds in sets]
    together = microseconds(calls)
    pairs = microseconds([lambda call=call: (other(), call()) for call in calls])
    result = together, pairs - microseconds([other] * 256), calls[0]()[0].float()
    model.synchronize()
    return result


def rate(spec: AttentionSpec, case: Case, time: float) -> str:
    if case.new == 1:
        elements = 2 * case.batch * spec.kv_heads * case.past * spec.head_size
        return f"{elements * (1 if spec.quantized else 2) / time / 1e6:.2f} TB/s"
    seen = min(case.window or case.new, case.new)
    pairs = case.new * seen - seen * seen / 2
    return f"{4 * pairs * spec.heads * spec.head_size / time / 1e6:.0f} TFLOP/s"


def race(base: AttentionSpec, arch: str, peers: list[str]) -> None:
    print_header(
        f"{base.heads},{base.kv_heads},{base.head_size}",
        "Ours, us",
        "Rate",
        "Apart, us",
        "Best peer",
        "Operator, us",
        "Speed-up",
        "Best attention alone, us",
    )
    speedups = []
    for case in CASES:
        spec = replace(base, window=case.window)
        sets = feed_sets(spec, case)
        (*ours, output), times = time_ours(spec, arch, sets), {}
        for name in peers:
            try:
                if attention := PEERS[name](spec, case):
                    times[name] = time_peer(attention, case, sets, output)
            except (ImportError, RuntimeError) as error:
                print(f"{name} cannot run {case}: {str(error)[:100]!r}")
        rows = [(case, spec, *ours)]
        for code in ("int8", "fp8") if case.past >= 32768 else ():
            narrow = replace(spec, quantization=code)
            *found, _ = time_ours(narrow, arch, feed_sets(narrow, case))
            rows.append((f"{case}, {code} cache", narrow, *found))
        best = min(times, key=times.get, default=None)
        for label, timed, time, apart in rows:
            cells = [""] * 4
            if best:
                whole, alone = times[best][0], min(pair[1] for pair in times.values())
                cells = [best, f"{whole:.1f}", f"{whole / time:.2f}", f"{alone:.1f}"]
            print_row(label, f"{time:.1f}", rate(timed, case, time), f"{apart:.1f}", *cells)
        speedups += [[times[best][0] / time for time in ours]] if best else []
    if speedups:
        together, apart = map(statistics.geometric_mean, zip(*speedups, strict=True))
        print(f"\nGeometric mean of {len(speedups)} cases: {together:.2f}, and apart {apart:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--geometry", nargs="+", default=GEOMETRIES, help="heads,kv heads,size")
    parser.add_argument("--peer", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--arch", default="sm_90a")
    options = parser.parse_args()
    torch._dynamo.config.recompile_limit = 64
    source = torch.randn(1 << 29, device="cuda", dtype=torch.float16)
    copy = microseconds([partial(torch.neg, source, out=torch.empty_like(source))] * 2)
    print(
        torch.cuda.get_device_name(),
        "torch",
        torch.__version__,
        "cuDNN",
        torch.backends.cudnn.version(),
    )
    print(f"Copy: {2 * source.nbytes / copy / 1e6:.2f} TB/s, read and written")
    for geometry in options.geometry:
        heads, kv_heads, size = map(int, geometry.split(","))
        race(
            AttentionSpec(heads, kv_heads, size, "float16", rotary_size=size),
            options.arch,
            options.peer,
        )


if __name__ == "__main__":
    main()
