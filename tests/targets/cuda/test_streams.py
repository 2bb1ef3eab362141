"""Work on several streams and graphs at once, and after failures. Needs a GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from tests.helpers.nvidia import needs_gpu
from tests.helpers.text_models import normal, parse

pytestmark = needs_gpu

# Few rows leave room on the GPU for other streams, and each layer goes through scratch memory.
WIDTH, LAYERS, CALLS = 1024, 24, 20
INPUTS = [normal(40, WIDTH, seed=seed, dtype="float16") for seed in range(4)]


@pytest.fixture(scope="module")
def artifact(build):
    layers = " ".join(f"p{i} = MatMul(x{i}, w)  x{i + 1} = Tanh(p{i})" for i in range(LAYERS))
    graph = f"(float16[r, {WIDTH}] x0) => (float16[r, {WIDTH}] x{LAYERS}) {{ {layers} }}"
    return build(parse(graph, w=normal(WIDTH, WIDTH, dtype="float16") / 20), target="cuda")


@pytest.fixture
def model(artifact):
    return gqa_compiler.load(artifact)


def alone(model):
    return [model.run(None, {"x0": x})[0] for x in INPUTS]


def captured(torch, model, x):
    graph, x = torch.cuda.CUDAGraph(), torch.tensor(x, device="cuda")
    with torch.cuda.graph(graph):
        (y,) = model.run(None, {"x0": x})
    return graph, x, y


def test_graphs_of_one_stream_replay_at_the_same_time(model):
    torch = pytest.importorskip("torch")
    graphs = [captured(torch, model, x) for x in INPUTS]
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(CALLS):
        for (graph, *_), stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    np.testing.assert_array_equal([y.cpu().numpy() for *_, y in graphs], alone(model))


def test_a_graph_outlives_its_model(artifact):
    torch, model = pytest.importorskip("torch"), gqa_compiler.load(artifact)
    expected, (graph, _x, y) = alone(model)[0], captured(torch, model, INPUTS[0])
    del model
    gc.collect()
    _squatter = torch.ones(1 << 24, device="cuda")
    graph.replay()
    np.testing.assert_array_equal(y.cpu().numpy(), expected)


@pytest.mark.parametrize("per_thread", [True, False], ids=["per-thread", "created"])
@pytest.mark.parametrize("overlapping", [True, False], ids=["together", "one-after-another"])
def test_short_lived_streams_share_no_scratch(model, overlapping, per_thread):
    """A thread or a stream that ends leaves its work running, and the next may get its handle."""
    cupy = pytest.importorskip("cupy")
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(volatile int* go) { while (!*go); }', "spin"
    )
    spin.compile()
    # All four streams start at once, however long the threads took to enqueue their work.
    go = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    inputs, outputs = [model.upload(x) for x in INPUTS], [model.upload(x) for x in INPUTS]
    expected, go[0] = alone(model), 0

    def enqueue(x, y):
        with cupy.cuda.Stream.ptds if per_thread else cupy.cuda.Stream() as stream:
            model.enqueue(stream.ptr, {"x0": x}, [y], inplace=False)
            spin((1,), (1,), (np.uint64(go.ctypes.data),))
            model.enqueue(stream.ptr, {"x0": x}, [y], inplace=False)

    timer = threading.Timer(1, go.fill, [1])
    timer.start()
    for batch in [range(4)] if overlapping else [[i] for i in range(4)]:
        with ThreadPoolExecutor(len(batch)) as pool:
            list(pool.map(lambda i: enqueue(inputs[i], outputs[i]), batch))
    timer.join()
    model.synchronize()
    for y, wanted in zip(outputs, expected, strict=True):
        memory = cupy.cuda.UnownedMemory(y.address, wanted.nbytes, y)
        got = cupy.ndarray(wanted.shape, wanted.dtype, cupy.cuda.MemoryPointer(memory, 0))
        np.testing.assert_array_equal(got.get(), wanted)


def test_frameworks_on_different_streams_are_refused(build):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    graph = parse("(float[4] a, float[4] b) => (float[4] y) { y = Add(a, b) }")
    model = gqa_compiler.load(build(graph, target="cuda"))
    feeds = {"a": torch.ones(4, device="cuda"), "b": cupy.ones(4, np.float32)}
    assert model.run(None, feeds)[0].tolist() == [2] * 4
    with cupy.cuda.Stream(), pytest.raises(GqaError, match="streams differ"):
        model.run(None, feeds)


def test_a_small_call_follows_one_that_ran_out_of_memory(build):
    graph = """(float[n, 1] a, float[1, n] b) => (float[n, 1] y) <int64[1] last = {1}> {
        outer = Mul(a, b)  shares = Softmax <axis=0> (outer)  y = ReduceSum(shares, last)
    }"""
    model = gqa_compiler.load(build(parse(graph), target="cuda"))

    def run(n):
        return model.run(None, {"a": np.ones((n, 1), "f4"), "b": np.ones((1, n), "f4")})[0]

    with pytest.raises(GqaError, match="Out of GPU memory"):
        run(1 << 20)
    np.testing.assert_allclose(run(4), np.ones((4, 1)))
