"""Start-up, compile and load time, and peak memory, each in a fresh process. Prints Markdown.

Memory is the largest resident size, which counts the pages of mapped weights.

    python benchmarks/footprint.py smollm2-fp32 --context 200 2000
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from markdown_table import print_header, print_row

LOAD = "import sys, gqa_compiler; model = gqa_compiler.load(sys.argv[1], threads=2)"
# A prompt and a few tokens, with the logits of every position and a shared cache.
STEPS = """
import json, sys, numpy as np
context, inputs = int(sys.argv[3]), json.load(open(sys.argv[1] + "/manifest.json"))["signature"]
caches = {{
    x["name"]: np.zeros((1, x["shape"][1], context + 4, x["shape"][3]), x["dtype"])
    for x in inputs["inputs"] if x["name"] in inputs["caches"].values()
}}
{start}
for new, total in [(context, context), *((1, context + i) for i in range(1, 5))]:
    feeds = {{"input_ids": np.ones((1, new), int), "attention_mask": np.ones((1, total), int)}}
    {step}
"""
OURS = STEPS.format(start=LOAD, step="model.run(None, feeds | caches, inplace=True)")
ORT = STEPS.format(
    start="""import onnxruntime as ort
options = ort.SessionOptions(); options.intra_op_num_threads = 2
session = ort.InferenceSession(sys.argv[2], options)""",
    step="""binding = session.io_binding(); binding.bind_output("logits")
    values = {n: ort.OrtValue.ortvalue_from_numpy(x) for n, x in (feeds | caches).items()}
    for name, value in values.items(): binding.bind_ortvalue_input(name, value)
    for new, old in inputs["caches"].items(): binding.bind_ortvalue_output(new, values[old])
    session.run_with_iobinding(binding); del binding""",
)


def measure(label: str, *arguments: object, repeats: int = 1) -> None:
    """Prints the run with the median time."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{label} failed.")
        runs.append((time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6))
    seconds, megabytes = sorted(runs)[repeats // 2]
    print_row(label, f"{seconds:.2f}", f"{megabytes:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a folder with model.onnx")
    parser.add_argument("--context", type=int, nargs="*", default=[200, 2000])
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        os.environ["GQAC_CACHE_DIR"], build = f"{scratch}/cache", f"{scratch}/build"
        print_header("Process", "Seconds", "Peak MB")
        measure("gqac --help", "-m", "gqa_compiler", "--help", repeats=5)
        measure("Compile", "-m", "gqa_compiler", "compile", options.model, "-o", build)
        measure("Import and load", "-c", LOAD, build, repeats=5)
        for context in options.context:
            for side, code in {"Ours": OURS, "ORT": ORT}.items():
                source = options.model / "model.onnx"
                measure(f"{side}, {context} tokens", "-c", code, build, source, context)


if __name__ == "__main__":
    main()
