"""Compiles, checks and times a small model, with nothing to download."""

from __future__ import annotations

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx

from gqa_compiler.bench.report import BenchReport
from gqa_compiler.bench.run import bench
from gqa_compiler.compiler.compile import compile
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.support.errors import file_errors
from gqa_compiler.support.progress import Progress
from gqa_compiler.verify.report import VerifyReport
from gqa_compiler.verify.run import verify

LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 2, 8, 2, 64


@dataclass(frozen=True)
class DemoReport:
    model: str
    arch: str
    compile_seconds: float
    verify: VerifyReport
    bench: BenchReport | None  # wrong answers are not timed


def demo(*, threads: int | None = None, progress: Progress | None = None) -> DemoReport:
    model = tiny_llama(
        layers=LAYERS,
        heads=HEADS,
        kv_heads=KV_HEADS,
        head_size=HEAD_SIZE,
        hidden=256,
        mlp=512,
        vocab=1024,
        context=4096,
    )
    with tempfile.TemporaryDirectory(prefix="gqac-demo-") as scratch:
        source, artifact = Path(scratch, "model.onnx"), Path(scratch, "artifact")
        with file_errors(f"write {source}"):
            onnx.save(model, source)
        started = time.perf_counter()
        manifest = compile(source, artifact, progress=progress)
        seconds = time.perf_counter() - started
        checks = verify(artifact, source, threads=threads, progress=progress)
        return DemoReport(
            f"a {LAYERS}-layer Llama ({HEADS} heads over {KV_HEADS}, head size {HEAD_SIZE})",
            manifest.arch,
            seconds,
            checks,
            bench(artifact, source, threads=threads, progress=progress) if checks.passed else None,
        )
