"""ONNX Runtime's side of webgpu_attention.py: python webgpu_ort.py JOBS.json, which prints JSON.

It needs onnx, and either onnxruntime with onnxruntime-ep-webgpu or onnxruntime-webgpu alone.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

# Without this, the plugin offers no device where ONNX Runtime's discovery misses the GPU.
os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

PROVIDER = "WebGpuExecutionProvider"
IS_PLUGIN = PROVIDER not in ort.get_available_providers()


@cache
def plugin_device() -> Any:
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name())


def open_session(
    model: str | bytes, provider_options: dict[str, str], *, optimizes: bool = True
) -> Any:
    options = ort.SessionOptions()
    options.enable_mem_pattern, options.log_severity_level = False, 3
    if not optimizes:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if not IS_PLUGIN:
        return ort.InferenceSession(model, options, providers=[(PROVIDER, provider_options)])
    options.add_provider_for_devices([plugin_device()], provider_options)
    return ort.InferenceSession(model, options)


@cache
def copier(dtype: str) -> Any:
    """onnxruntime-webgpu cannot copy a tensor from Python, but a model can."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, kind, None) for name in "xy")
    zero = onnx.numpy_helper.from_array(np.zeros(1, dtype), "zero")
    add = onnx.helper.make_node("Add", ["x", "zero"], ["y"])
    graph = onnx.helper.make_graph([add], "copy", [x], [y], [zero])
    opsets = [onnx.helper.make_opsetid("", 21)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return open_session(model.SerializeToString(), {}, optimizes=False)


def copied(value: Any, dtype: str, place: str) -> Any:
    binding = copier(dtype).io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", place)
    copier(dtype).run_with_iobinding(binding)
    return binding.get_outputs()[0]


class Chain:
    """A session with every tensor bound on the GPU, and each present sharing its past."""

    def __init__(self, model: str, feeds: Mapping[str, NDArray[Any]], *, captures: bool) -> None:
        self._session = open_session(model, {"enableGraphCapture": str(int(captures))})
        self._binding, self._feeds = self._session.io_binding(), feeds
        self._values = {x.name: self._upload(feeds[x.name]) for x in self._session.get_inputs()}
        for name, value in self._values.items():
            self._binding.bind_ortvalue_input(name, value)
        for name in (x.name for x in self._session.get_outputs()):
            past = self._values.get(name.replace("present", "past"))
            self._values[name] = past or self._upload(feeds["query"])
            self._binding.bind_ortvalue_output(name, self._values[name])

    def _upload(self, array: NDArray[Any]) -> Any:
        host = ort.OrtValue.ortvalue_from_numpy(array)
        if not IS_PLUGIN:
            return copied(host, array.dtype.name, "webgpu")
        value = self._session.create_ortvalue_from_shape_and_type(
            array.shape, array.dtype.type, "webgpu"
        )
        ort.copy_tensors([host], [value])
        return value

    def read(self, name: str, like: str) -> NDArray[Any]:
        if not IS_PLUGIN:
            return copied(self._values[name], self._feeds[like].dtype.name, "cpu").numpy().copy()
        host = ort.OrtValue.ortvalue_from_numpy(np.empty_like(self._feeds[like]))
        ort.copy_tensors([self._values[name]], [host])
        return host.numpy().copy()

    def timed(self, runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            self._session.run_with_iobinding(self._binding)
        self.read("seqlens_k", "seqlens_k")
        return (time.perf_counter() - start) / runs


def seconds_per_run(chain: Chain, timing: Mapping[str, Any]) -> float:
    chain.timed(1)
    seconds, spent = chain.timed(2), 0.0
    while spent < timing["warm_up"]:
        seconds = chain.timed(2)
        spent += 2 * seconds
    runs = max(2, min(200, int(timing["burst"] / seconds)))
    return statistics.median(chain.timed(runs) for _ in range(timing["bursts"]))


def measure(job: Mapping[str, Any], timing: Mapping[str, Any]) -> float:
    """The better of graph capture on and off."""
    feeds = {
        name: np.memmap(x["file"], x["type"], "r", shape=tuple(x["dims"]))
        for name, x in job["inputs"].items()
    }
    times = []
    for captures in (False, True):
        chain = Chain(job["model"], feeds, captures=captures)
        times.append(seconds_per_run(chain, timing))
        chain.read("checked", "query").tofile(job["output"])
        del chain
    return min(times)


if __name__ == "__main__":
    request = json.loads(Path(sys.argv[1]).read_bytes())
    results = [measure(job, request["timing"]) for job in request["jobs"]]
    label = f"ORT {ort.__version__}" + " with the plugin" * IS_PLUGIN
    print(json.dumps({"name": label, "seconds": results}))
