"""Times attention alone, interleaved with ONNX Runtime at its best. Prints Markdown.

Ours runs through `model.run(None, feeds, inplace=True)`. ONNX Runtime has IOBinding, a shared
cache and the faster of its two paths. Both rotate Q and K and append to the cache.

    python benchmarks/attention.py                      # float32, every geometry
    python benchmarks/attention.py --feature all --geometry llama3-8b smollm2-135m
    python benchmarks/attention.py --geometry 12,4,80 --shape 1,4096 8,2048,4 1,9000,16,uneven
    python benchmarks/attention.py --peers              # and PyTorch, OpenVINO and the limit
    python benchmarks/attention.py --peers --wide       # shapes that nothing was tuned to
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
from cpu_limits import Limits
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.bench.attention_race import race_attention
from gqa_compiler.peer.ort_peer import ort_version
from gqa_compiler.peer.steps import phase
from gqa_compiler.reference.cache_format import CACHES, Tensors, resident_rows
from gqa_compiler.reference.feeds import Shape, make_feeds, step_shape
from gqa_compiler.support.timing import Timing, race

# Query heads, key/value heads, head size.
GEOMETRIES = {
    "llama3-8b": (32, 8, 128),
    "llama3.2-1b": (32, 8, 64),
    "qwen2.5-7b": (28, 4, 128),
    "qwen3-0.6b": (16, 8, 128),
    "phi3-mini": (32, 32, 96),
    "gemma2-2b": (8, 4, 256),
    "gpt-oss-20b": (64, 8, 64),
    "smollm2-135m": (9, 3, 64),
}
PEERS, LIMIT = ("SDPA", "OpenVINO"), "limit"
AGAINST_OUR_FLOAT32 = "int8-vs-fp32"
FEATURES: dict[str, dict[str, Any]] = {
    "fp32": {},
    "fp16": {"dtype": "float16"},
    "window": {"window": 512, "window_cache": True},
    "window-full-cache": {"window": 512},  # ONNX Runtime still gets its window cache
    "softcap": {"softcap": 50.0},
    "sink": {"sink": "per_head"},
    "bias": {"bias": True},
    "int8": {"quantization": "int8"},
    "int4": {"quantization": "int4"},
    AGAINST_OUR_FLOAT32: {"quantization": "int8"},
}


@dataclass(frozen=True)
class CallShape:
    new: int
    past: int
    batch: int = 1
    uneven: bool = False  # each entry's past is two thirds of the one before
    growing: bool = False  # the present is a new tensor

    @property
    def phase(self) -> str:
        return phase(self.new, self.past)

    def shape(self, spec: AttentionSpec) -> Shape:
        shape = step_shape(spec, self.new, self.past, batch=self.batch)
        pasts = tuple(max(int(self.past / 1.5**i), 1) for i in range(self.batch))
        return replace(
            shape,
            past=pasts if self.uneven else shape.past,
            capacity=None if self.growing else shape.capacity,
            bias_axes=(True, False, True),  # mostly a padding mask, the same for every head
        )


STEPS = [
    CallShape(512, 0),
    CallShape(2048, 0),
    CallShape(1, 512),
    CallShape(1, 4096),
    CallShape(1, 32768),
]
# A geometry, a shape and the threads.
WIDE = [
    line.split()
    for line in """
    16,16,40 1,3000 2; 16,16,40 700,0 2; 20,4,112 1,300 2; 20,4,112 1,20000 2; 20,4,112 100,0 2
    14,2,64 1,30 2; 14,2,64 17,0 2; 14,2,64 1500,0 1; 14,2,64 1,6000 1; 32,2,128 1,10000 2
    32,2,128 3,2500 2; 16,1,512 1,5000 2; 16,1,512 600,0 2; 4,4,512 1,2000 2; 12,12,64 2,1500 2
    12,12,64 5,1500 2; 12,12,64 16,1500 2; 12,12,64 1200,0 2; 20,4,112 2,4000 2; 14,2,64 9,4000 2
    20,4,112 200,3000 2; 14,2,64 1,131000 2; 8,8,80 1,131000 2; 14,2,64 1,200,64 2
    20,4,112 1,8000,64,uneven 2; 12,12,64 4,6000,7,uneven 2; 14,2,64 60,0,33 2
    20,4,112 1,500,1,growing 2; 14,2,64 1,16000,1,growing 2; 12,12,64 1,3000,1,growing 1
    """.strip()
    .replace("\n", ";")
    .split(";")
]
OUT_OF_CACHE_BYTES = 256 << 20  # of int8 keys and values: more than a CPU's last-level cache


@dataclass(frozen=True)
class Row:
    ours: Timing
    rival: Timing | None
    remark: str  # the largest difference of the outputs, or why there is no rival
    agrees: bool = True
    others: dict[str, Timing] = field(default_factory=dict)


def integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def geometry(text: str) -> tuple[str, AttentionSpec]:
    heads, kv_heads, size = GEOMETRIES.get(text) or integers(text)
    return text, AttentionSpec(heads, kv_heads, size, rotary_size=size)


def step(text: str) -> CallShape:
    parts = text.split(",")
    return CallShape(*map(int, parts[:3]), **dict.fromkeys(parts[3:], True))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "--geometry",
        type=geometry,
        nargs="+",
        default=[geometry(name) for name in GEOMETRIES],
        help=f"HEADS,KV_HEADS,HEAD_SIZE or one of {', '.join(GEOMETRIES)}",
    )
    add("--feature", nargs="+", choices=[*FEATURES, "all"], default=["fp32"])
    add("--phase", nargs="+", choices=["prefill", "chunk", "decode"])
    add("--shape", type=step, nargs="+", help="NEW,PAST[,BATCH[,uneven][,growing]]")
    add("--wide", type=int, nargs="*", help="the odd cases, or those from one index to another")
    add("--peers", action="store_true", help="needs torch, openvino and cc; float32 only")
    add("--packed", action="store_true", help="Q, K and V arrive as one tensor")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5, help="bursts of 50 ms for each side")
    add("--statistic", choices=["median", "best"], default="median")
    add("--arch", help="compile for this CPU instead of the host's")
    add("--db", nargs="+", default=[], help="databases of tuning records")
    add("--untuned", action="store_true", help="leave out the shipped records")
    options = parser.parse_args()
    if options.peers and options.feature != ["fp32"]:
        parser.error("--peers has only plain float32 attention")
    return options


def steps_for(feature: str, spec: AttentionSpec, options: argparse.Namespace) -> list[CallShape]:
    steps = STEPS
    if feature == AGAINST_OUR_FLOAT32:
        steps = [CallShape(1, OUT_OF_CACHE_BYTES // (2 * spec.kv_heads * spec.head_size))]
    return [s for s in options.shape or steps if not options.phase or s.phase in options.phase]


def feeds_for(spec: AttentionSpec, step: CallShape) -> Tensors:
    return make_feeds(spec, step.shape(spec), poison=False)


def window_cache_feeds(spec: AttentionSpec, feeds: Tensors, step: CallShape) -> Tensors:
    """The same call, with only the latest rows of a full-length cache."""
    rows = step_shape(spec, step.new, step.past).past_rows
    held = resident_rows(spec, step.past, rows)
    latest = range(step.past - held, step.past - held + rows)
    return {**feeds, **{n: feeds[n].take(latest, axis=2, mode="clip") for n in CACHES.values()}}


def measure(
    kernel_for: Callable[[AttentionSpec], gqa_compiler.Model],
    feature: str,
    spec: AttentionSpec,
    step: CallShape,
    options: argparse.Namespace,
    limits: Limits | None,
) -> Row:
    if feature == AGAINST_OUR_FLOAT32:
        calls = {
            side: partial(kernel_for(variant).run, None, feeds_for(variant, step), inplace=True)
            for side, variant in {"ours": spec, "rival": replace(spec, quantization="none")}.items()
        }
        timings = race(calls, rounds=options.rounds)
        return Row(timings["ours"], timings["rival"], "rival: our float32 cache")
    feeds, ort_spec = feeds_for(spec, step), replace(spec, window_cache=spec.window > 0)
    kernel, others = kernel_for(spec), {}
    if limits:
        from cpu_peers import peer_calls  # whose libraries few have

        # They have no growing cache to compare with.
        others = {} if step.growing else peer_calls(spec, step.shape(spec), feeds, kernel.threads)
        at_limit = limits.reading if step.phase == "decode" else limits.multiplying
        others[LIMIT] = at_limit(work(spec, step), kernel.threads)
    result = race_attention(
        kernel,
        feeds,
        ort_spec,
        ort_feeds=None if ort_spec == spec else window_cache_feeds(ort_spec, feeds, step),
        threads=kernel.threads,
        rounds=options.rounds,
        growing=step.growing,
        others=others,
    )
    if result.difference is None:
        refusal = " ".join(str(result.refusal).rpartition("Message:")[2].split())
        return Row(result.ours, None, refusal, others=result.others)
    agrees = result.difference.passed
    remark = f"{result.difference.error:.1e}" + ("" if agrees else " **wrong**")
    return Row(result.ours, result.ort, remark, agrees, result.others)


def work(spec: AttentionSpec, step: CallShape) -> int:
    """Bytes for decode, which memory bounds, and else operations. Only visible keys count."""
    keys = (past + 1 + token for past in step.shape(spec).past for token in range(step.new))
    pairs = sum(min(count, spec.window or count) for count in keys)
    if step.phase != "decode":
        return 4 * spec.heads * spec.head_size * pairs
    return 2 * spec.kv_heads * spec.cache_width * np.dtype(spec.cache_dtype).itemsize * pairs


def cases(options: argparse.Namespace) -> Iterator[tuple[str, str, AttentionSpec, CallShape, int]]:
    for feature in FEATURES if "all" in options.feature else options.feature:
        changes = {"packed": options.packed, **FEATURES[feature]}
        if options.wide is not None:
            for heads, shape, threads in WIDE[slice(*options.wide or [None])]:
                spec = replace(geometry(heads)[1], **changes)
                yield feature, heads, spec, step(shape), int(threads)
            continue
        for name, base in options.geometry:
            spec = replace(base, **changes)
            for own in steps_for(feature, spec, options):
                yield feature, name, spec, own, options.threads


def run(options: argparse.Namespace, scratch: Path) -> bool:
    """Returns whether every output agreed with ONNX Runtime's."""

    @cache
    def kernel_for(spec: AttentionSpec, threads: int) -> gqa_compiler.Model:
        folder = Path(mkdtemp(dir=scratch)) / "artifact"
        gqa_compiler.compile(
            attention_model(spec),
            folder,
            arch=options.arch,
            db=options.db,
            shipped_records=not options.untuned,
        )
        return gqa_compiler.load(folder, threads=threads)

    print(f"ONNX Runtime {ort_version()}, {options.statistic} time.")
    limits = Limits(scratch) if options.peers else None
    print_header(
        "Feature", "Geometry", "Threads", "Batch", "New", "Past", "Ours ms", "Rival ms", "Speed-up",
        "Our rate", "Largest difference",
        *["Over SDPA", "Over OpenVINO", "Of the limit"] * options.peers,
    )  # fmt: skip
    speedups: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    agree = True
    for feature, name, spec, own, threads in cases(options):
        row = measure(partial(kernel_for, threads=threads), feature, spec, own, options, limits)
        agree &= row.agrees
        ours, against = getattr(row.ours, options.statistic), ["-", "-"]
        ratios = {n: getattr(timing, options.statistic) / ours for n, timing in row.others.items()}
        peers = [f"{ratios[peer]:.2f}" if peer in ratios else "-" for peer in PEERS]
        peers = [*peers, f"{ratios.pop(LIMIT):.0%}"] if ratios else []
        if row.rival:
            rival = getattr(row.rival, options.statistic)
            against = [f"{rival * 1e3:.4g}", f"{rival / ours:.2f}"]
            speedups[feature, own.phase, "the rival"].append(rival / ours)
            ratios["rival"] = rival / ours
        for own_phase in (own.phase, "all") if options.peers else ():
            speedups[feature, own_phase, "the best peer"].append(min(ratios.values()))
        batch = f"{own.batch}{' uneven' * own.uneven}{' growing' * own.growing}"
        rate = f"{work(spec, own) / ours / 1e9:.0f} {'GB' if own.phase == 'decode' else 'GFLOP'}/s"
        cells = feature, name, threads, batch, own.new, own.past, f"{ours * 1e3:.4g}"
        print_row(*cells, *against, rate, row.remark, *peers)

    print_header("Feature", "Phase", "Against", "Cases", "Geometric mean", "Lowest")
    for key, values in sorted(speedups.items()):
        print_row(
            *key, len(values), f"{statistics.geometric_mean(values):.2f}", f"{min(values):.2f}"
        )
    return agree


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        if not run(parse_arguments(), Path(folder)):
            sys.exit("Some outputs differ from ONNX Runtime's.")
