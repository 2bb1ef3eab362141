"""Times chained attention layers through index.js on Dawn, beside ONNX Runtime's WebGPU builds.

    python benchmarks/webgpu_attention.py work/ --peer venv-a/bin/python venv-b/bin/python

Each peer is a Python that can run webgpu_ort.py. Dawn comes from `npm install` in tests/js.
Artifacts that are in the folder already are used as they are, so the GPU's host needs no TVM.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir.workloads import label
from gqa_compiler.reference.feeds import make_feeds, step_shape

HERE = Path(__file__).resolve().parent
GEOMETRIES = ["32,8,128", "32,8,64", "28,4,128"]
LAYERS = 16
TOTAL = "total_sequence_length"
CALLS = ["1,1024", "1,8192", "512,0", "2048,0"]


@dataclass(frozen=True)
class Case:
    spec: AttentionSpec
    new: int
    past: int

    def __str__(self) -> str:
        return f"prefill {self.new}" if self.new > 1 else f"decode {self.past}"


def specs(geometries: list[str], dtypes: list[str]) -> list[AttentionSpec]:
    sizes = [tuple(map(int, geometry.split(","))) for geometry in geometries]
    return [AttentionSpec(n, kv, h, t, rotary_size=h) for (n, kv, h), t in product(sizes, dtypes)]


def chain(spec: AttentionSpec) -> onnx.ModelProto:
    """Each layer has its own cache, and its output is the next query. The first is `checked`."""
    model = attention_model(spec)
    graph, first = model.graph, model.graph.node.pop()
    results = ["query", "checked", *(f"hidden_{i}" for i in range(LAYERS - 2)), "output"]
    caches = [f"{time}_{side}" for time in ("past", "present") for side in ("key", "value")]
    for layer in range(LAYERS):
        node = graph.node.add()
        node.CopyFrom(first)
        names = {"query": results[layer], "output": results[layer + 1]}
        names |= {name: f"{name}.{layer}" for name in caches}
        node.name = f"attention_{layer}"
        for wires in (node.input, node.output):
            wires[:] = [names.get(name, name) for name in wires]
    for infos in (graph.input, graph.output):
        declared = list(infos)
        del infos[:]
        for info in declared:
            layered = [f"{info.name}.{i}" for i in range(LAYERS)] * (info.name in caches)
            for name in layered or [info.name, *["checked"] * (info.name == "output")]:
                infos.add(name=name, type=info.type)
    return model


def describe(case: Case, artifact: Path, folder: Path) -> dict[str, Any]:
    """Writes the inputs, and the model that ORT gets: graph capture needs constant shapes."""
    folder.mkdir()
    feeds = make_feeds(case.spec, step_shape(case.spec, case.new, case.past), poison=False)
    for name, array in feeds.items():
        array.tofile(folder / name)
    model, inputs = chain(case.spec), {}
    for info in model.graph.input:
        array = feeds[name := info.name.partition(".")[0]]
        inputs[info.name] = {"type": array.dtype.name, "dims": array.shape, "file": folder / name}
        for dim, size in zip(info.type.tensor_type.shape.dim, array.shape, strict=True):
            dim.dim_value = size
    model.graph.input.remove(next(info for info in model.graph.input if info.name == TOTAL))
    model.graph.initializer.append(onnx.numpy_helper.from_array(feeds[TOTAL], TOTAL))
    job = {"artifact": artifact, "model": folder / "model.onnx", "output": folder / "checked"}
    onnx.save(model, job["model"])
    return job | {"inputs": inputs}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path, help="the folder for the artifacts")
    parser.add_argument("--peer", nargs="+", default=[], help="with none, it only compiles")
    parser.add_argument("--geometry", nargs="+", default=GEOMETRIES, help="heads,kv_heads,size")
    parser.add_argument("--dtype", nargs="+", default=["float16", "float32"])
    parser.add_argument("--call", nargs="+", default=CALLS, help="new tokens,past tokens")
    parser.add_argument("--warm-up", type=float, default=0.5, help="seconds before each timing")
    parser.add_argument("--burst", type=float, default=0.04, help="seconds of each of five")
    options = parser.parse_args()
    folders = {s: options.work.resolve() / label(s) for s in specs(options.geometry, options.dtype)}
    for spec, folder in folders.items():
        if not folder.exists():
            gqa_compiler.compile(chain(spec), folder, "webgpu")
    if not options.peer:
        return
    cases = [Case(s, *map(int, call.split(","))) for s, call in product(folders, options.call)]
    commands = [["node", HERE / "webgpu_attention.mjs"]]
    commands += [[python, HERE / "webgpu_ort.py"] for python in options.peer]
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [describe(c, folders[c.spec], Path(scratch, str(i))) for i, c in enumerate(cases)]
        timing = {"warm_up": options.warm_up, "burst": options.burst, "bursts": 5}
        request = {"modules": HERE.parent / "tests" / "js", "timing": timing, "jobs": jobs}
        (path := Path(scratch, "jobs.json")).write_text(json.dumps(request, default=str))
        sides = []
        for command in commands:
            printed = subprocess.run([*command, path], check=True, stdout=subprocess.PIPE).stdout
            pairs = zip(jobs, cases, strict=True)
            outputs = [np.fromfile(job["output"], case.spec.dtype) for job, case in pairs]
            sides.append(json.loads(printed.splitlines()[-1]) | {"outputs": outputs})
    report(cases, *sides)


def report(cases: list[Case], ours: dict[str, Any], *peers: dict[str, Any]) -> None:
    print(f"{ours['name']}. Microseconds a layer, and the largest difference in the first.")
    print_header("Heads", "Call", "Ours", *(peer["name"] for peer in peers), "Ratio", "Difference")
    ratios = []
    for i, case in enumerate(cases):
        times = [side["seconds"][i] / LAYERS * 1e6 for side in (ours, *peers)]
        ratios.append(min(times[1:]) / times[0])
        apart = max(abs(peer["outputs"][i] - ours["outputs"][i]).max() for peer in peers)
        cells = [*(f"{time:.1f}" for time in times), f"{ratios[-1]:.2f}", f"{apart:.1e}"]
        print_row(label(case.spec).removeprefix("attention-"), case, *cells)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
