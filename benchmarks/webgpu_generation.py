"""Times TextGenerator in Node and in Python, in turns with onnxruntime-genai. Prints Markdown.

    python benchmarks/webgpu_generation.py build/ models/llama-1b-int4 models/llama-1b-int4-graph

After the artifact come exports of its model for WebGPU, such as random_export.py writes. genai gets
the best of them in each column. It needs onnxruntime-genai, onnxruntime-ep-webgpu, and
`npm install` at the top and in tests/js.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from cuda_generation import ROUNDS, genai, ours, race
from markdown_table import print_header, print_row

import gqa_compiler

OURS = Path(__file__).with_suffix(".mjs")
TITLES = ["Case", "genai", "All features", "Speed-up", "No experimental ones", "Speed-up"]
TITLES += ["Python", "Speed-up"]


def serve_genai(folder: Path) -> None:
    """As webgpu_generation.mjs does. ONNX Runtime has one set of WebGPU options in a process."""
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # or a GPU with no display is unlisted
    og, plugin = map(__import__, ["onnxruntime_genai", "onnxruntime_ep_webgpu"])
    og.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    model = og.Model(str(folder))
    for prompt, new, sampling in map(json.loads, sys.stdin):
        for token in genai(og, model, np.array(prompt, np.int32), new, sampling):
            print(token, flush=True)
        print("end", flush=True)


def ask(side: subprocess.Popen, prompt: np.ndarray, new: int, sampling: dict) -> Iterator[str]:
    print(json.dumps([prompt.tolist(), new, sampling]), file=side.stdin, flush=True)
    while (line := side.stdout.readline()) != "end\n":
        yield line or sys.exit(f"{side.args} has failed.")


def report(own: list, theirs: list, rounds: int) -> None:
    print_header(*TITLES)
    rates = [rate for _, rate in race(own + theirs, "short", rounds)]
    best = max(rates[len(own) :])
    cells = (x for rate in rates[: len(own)] for x in (f"{rate:.0f}", f"{rate / best:.2f}"))
    print_row("Tokens a second", f"{best:.0f}", *cells)
    times = [1e3 * seconds for seconds, _ in race(own + theirs, "long", rounds)]
    best = min(times[len(own) :])
    cells = (x for time in times[: len(own)] for x in (f"{time:.1f}", f"{best / time:.2f}"))
    print_row("First token of 2,048, ms", f"{best:.1f}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("artifact", type=Path)
    parser.add_argument("exports", type=Path, nargs="*")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--serve-genai", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve_genai:
        serve_genai(options.artifact)
        return
    commands = [["node", OURS, options.artifact, *x] for x in (["allow_unsafe_apis"], [])]
    commands += [[sys.executable, __file__, "--serve-genai", x] for x in options.exports]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        started = [stack.enter_context(subprocess.Popen(x, **pipes)) for x in commands]
        featured, stable, *theirs = (partial(ask, process) for process in started)
        generator = gqa_compiler.TextGenerator(options.artifact)
        generator.end_tokens = frozenset()
        report([featured, stable, partial(ours, generator)], theirs, options.rounds)


if __name__ == "__main__":
    main()
