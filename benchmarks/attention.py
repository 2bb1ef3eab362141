"""Times attention alone, interleaved with ONNX Runtime at its best. Prints Markdown.

Ours runs through `model.run(None, feeds, inplace=True)`. ONNX Runtime has IOBinding, a shared
cache and the faster of its two paths. Both rotate Q and K and append to the cache.

    python benchmarks/attention.py                      # float32, every geometry
    python benchmarks/attention.py --feature all --geometry llama3-8b smollm2-135m
    python benchmarks/attention.py --geometry 12,4,80 --shape 1,4096 8,2048,4
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cache_format import CACHES, Tensors, resident_rows
from gqa_compiler.reference.feeds import make_feeds, step_shape
from gqa_compiler.tools.attention_race import race_attention
from gqa_compiler.tools.ort_peer import ort_version
from gqa_compiler.tools.reports import phase
from gqa_compiler.tools.timing import Timing, race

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
class Step:
    new: int
    past: int
    batch: int = 1

    @property
    def phase(self) -> str:
        return phase(self.new, self.past)


STEPS = [Step(512, 0), Step(2048, 0), Step(1, 512), Step(1, 4096), Step(1, 32768)]
OUT_OF_CACHE_BYTES = 256 << 20  # of int8 keys and values: more than a CPU's last-level cache


@dataclass(frozen=True)
class Row:
    ours: Timing
    rival: Timing | None
    remark: str  # the largest difference of the outputs, or why there is no rival
    agrees: bool = True


def integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def geometry(text: str) -> tuple[str, AttentionSpec]:
    heads, kv_heads, size = GEOMETRIES.get(text) or integers(text)
    return text, AttentionSpec(heads, kv_heads, size, rotary_size=size)


def step(text: str) -> Step:
    return Step(*integers(text))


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
    add("--shape", type=step, nargs="+", help="NEW,PAST[,BATCH], in place of the standard shapes")
    add("--packed", action="store_true", help="Q, K and V arrive as one tensor")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5, help="bursts of 50 ms for each side")
    add("--statistic", choices=["median", "best"], default="median")
    add("--arch", help="compile for this CPU instead of the host's")
    add("--db", nargs="+", default=[], help="databases of tuning records")
    add("--untuned", action="store_true", help="leave out the shipped records")
    return parser.parse_args()


def steps_for(feature: str, spec: AttentionSpec, options: argparse.Namespace) -> list[Step]:
    steps = STEPS
    if feature == AGAINST_OUR_FLOAT32:
        steps = [Step(1, OUT_OF_CACHE_BYTES // (2 * spec.kv_heads * spec.head_size))]
    return [s for s in options.shape or steps if not options.phase or s.phase in options.phase]


def feeds_for(spec: AttentionSpec, step: Step) -> Tensors:
    # A bias is mostly a padding mask, which is the same for every head.
    shape = step_shape(spec, step.new, step.past, batch=step.batch)
    return make_feeds(spec, replace(shape, bias_axes=(True, False, True)), poison=False)


def window_cache_feeds(spec: AttentionSpec, feeds: Tensors, step: Step) -> Tensors:
    """The same call, with only the latest rows of a full-length cache."""
    rows = step_shape(spec, step.new, step.past).past_rows
    held = resident_rows(spec, step.past, rows)
    latest = range(step.past - held, step.past - held + rows)
    return {**feeds, **{n: feeds[n].take(latest, axis=2, mode="clip") for n in CACHES.values()}}


def measure(
    kernel_for: Callable[[AttentionSpec], gqa_compiler.Model],
    feature: str,
    spec: AttentionSpec,
    step: Step,
    options: argparse.Namespace,
) -> Row:
    if feature == AGAINST_OUR_FLOAT32:
        calls = {
            side: partial(kernel_for(variant).run, None, feeds_for(variant, step), inplace=True)
            for side, variant in {"ours": spec, "rival": replace(spec, quantization="none")}.items()
        }
        timings = race(calls, rounds=options.rounds)
        return Row(timings["ours"], timings["rival"], "rival: our float32 cache")
    feeds, ort_spec = feeds_for(spec, step), replace(spec, window_cache=spec.window > 0)
    result = race_attention(
        kernel_for(spec),
        feeds,
        ort_spec,
        ort_feeds=None if ort_spec == spec else window_cache_feeds(ort_spec, feeds, step),
        threads=options.threads,
        rounds=options.rounds,
    )
    if result.difference is None:
        return Row(result.ours, None, " ".join(str(result.refusal).split()))
    agrees = result.difference.passed
    remark = f"{result.difference.error:.1e}" + ("" if agrees else " **wrong**")
    return Row(result.ours, result.ort, remark, agrees)


def rate(spec: AttentionSpec, step: Step, seconds: float) -> str:
    """Decode is bound by memory and the rest by arithmetic. Only visible keys count."""
    keys = range(step.past + 1, step.past + step.new + 1)
    pairs = step.batch * sum(min(count, spec.window or count) for count in keys)
    if step.phase != "decode":
        return f"{4 * spec.heads * spec.head_size * pairs / seconds / 1e9:.0f} GFLOP/s"
    row_bytes = spec.cache_width * np.dtype(spec.cache_dtype).itemsize
    return f"{2 * spec.kv_heads * row_bytes * pairs / seconds / 1e9:.0f} GB/s"


def run(options: argparse.Namespace, scratch: Path) -> bool:
    """Returns whether every output agreed with ONNX Runtime's."""

    @cache
    def kernel_for(spec: AttentionSpec) -> gqa_compiler.Model:
        folder = Path(mkdtemp(dir=scratch)) / "artifact"
        gqa_compiler.compile(
            attention_model(spec),
            folder,
            arch=options.arch,
            db=options.db,
            shipped_records=not options.untuned,
        )
        return gqa_compiler.load(folder, threads=options.threads)

    print(f"ONNX Runtime {ort_version()}, {options.threads} threads, {options.statistic} time.")
    print_header(
        "Feature", "Geometry", "Batch", "New", "Past", "Ours ms", "Rival ms", "Speed-up",
        "Our rate", "Largest difference",
    )  # fmt: skip
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    agree = True
    for feature in FEATURES if "all" in options.feature else options.feature:
        for name, base in options.geometry:
            spec = replace(base, packed=options.packed, **FEATURES[feature])
            for step in steps_for(feature, spec, options):
                row = measure(kernel_for, feature, spec, step, options)
                agree &= row.agrees
                ours, against = getattr(row.ours, options.statistic), ["-", "-"]
                if row.rival:
                    rival = getattr(row.rival, options.statistic)
                    speedups[feature, step.phase].append(rival / ours)
                    against = [f"{rival * 1e3:.4g}", f"{rival / ours:.2f}"]
                cells = feature, name, step.batch, step.new, step.past, f"{ours * 1e3:.4g}"
                print_row(*cells, *against, rate(spec, step, ours), row.remark)

    print_header("Feature", "Phase", "Cases", "Geometric mean", "Lowest")
    for key, ratios in speedups.items():
        mean = statistics.geometric_mean(ratios)
        print_row(*key, len(ratios), f"{mean:.2f}", f"{min(ratios):.2f}")
    return agree


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        if not run(parse_arguments(), Path(folder)):
            sys.exit("Some outputs differ from ONNX Runtime's.")
