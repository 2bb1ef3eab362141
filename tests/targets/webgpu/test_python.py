"""The wgpu host. CI also repeats the operators' tests with `--target webgpu`."""

import json
import shutil

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.bench.run import bench
from gqa_compiler.cli import render
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.verify.run import verify
from tests.helpers import children
from tests.helpers.text_models import assert_same, llama_feeds, normal, parse, session


@pytest.fixture(scope="module")
def llama(build, adapter):
    source = tiny_llama(tied=True, layers=1)
    return source, build(source, target="webgpu")


@pytest.fixture(params=["the adapter's limits", "default limits"])
def load(request, default_device):
    device = default_device if request.param == "default limits" else None
    return lambda folder: gqa_compiler.load(folder, device=device)


def test_a_cache_stays_on_the_device_and_can_grow(llama, load, ort):
    model, peer = load(llama[1]), session(ort, llama[0])
    expected = peer.run(["logits"], llama_feeds(model, [range(10)], capacity=10))[0]
    feeds = llama_feeds(model, [range(9)], capacity=9)
    short = {name: model.new_cache(x.shape, "float32") for name, x in list(feeds.items())[2:]}
    logits, *presents = model.run(None, feeds | short, inplace=True)
    assert presents == list(short.values())
    assert_same([logits], [expected[:, :9]], 1e-4)

    feeds = llama_feeds(model, [[9]], cached=9, capacity=20)
    feeds = {name: model.to_device(x) for name, x in feeds.items()}
    for name, cache in short.items():
        feeds[name].start_with(cache)
    outputs = model.enqueue(feeds, inplace=True)
    assert_same([outputs[0].numpy()], [expected[:, 9:]], 1e-4)


def test_a_fault_of_an_enqueued_call_is_reported_once(llama):
    model = gqa_compiler.load(llama[1])
    model.enqueue(llama_feeds(model, [[1, 999]], capacity=2))
    with pytest.raises(GqaError, match="999 is outside a table"):
        model.synchronize()
    model.synchronize()


def test_each_submit_gives_its_own_outputs_and_faults(build, adapter):
    graph, table = "(int64[n] ids) => (float[n, 4] y) { y = Gather(table, ids) }", normal(5, 4)
    model = gqa_compiler.load(build(parse(graph, table=table), target="webgpu"))

    def submit(*ids):
        return model.submit({"ids": np.array(ids)})

    first, second = submit(1), submit(2)
    assert_same(model.read(second) + model.read(first), table[[[2], [1]]])
    assert_same(model.read(first), table[None, [1]])
    right, wrong = submit(3, 4), submit(0, 9)
    assert_same(model.read(right), table[None, [3, 4]])
    with pytest.raises(GqaError, match="9 is outside"):
        model.read(wrong)
    submit(7)  # it is never read
    later = submit(0)
    with pytest.raises(GqaError, match="7 is outside"):
        model.read(later)
    assert_same(model.read(submit(4)), table[None, [4]])


def test_a_prompts_chunks_fit_the_devices_buffers(build, default_device):
    folder = build(tiny_llama(layers=1, context=1024), target="webgpu")
    small, large = (gqa_compiler.load(folder, device=default_device) for _ in range(2))
    large.most_tensor_bytes = 1 << 31
    for model, steps in [(small, 2), (large, 1)]:
        generator = gqa_compiler.TextGenerator(model)
        generator.submit([1] * 513, max_tokens=1).wait()
        assert generator.counters().steps == steps


def test_bad_tensors_on_the_device_are_named(llama, default_device):
    model, other = gqa_compiler.load(llama[1]), gqa_compiler.load(llama[1], device=default_device)
    feeds = llama_feeds(model, [[1]], capacity=4)
    key, value = list(feeds)[2:]
    cache = model.to_device(feeds[key])
    for changes, message in [
        ({key: cache, value: cache}, "share a buffer"),
        ({key: other.to_device(feeds[key])}, "on another device"),
        ({key: model.to_device(feeds[key].astype(np.float16))}, "is float16"),
        ({"input_ids": np.array([[2**32 + 1]])}, "is outside a table"),
    ]:
        with pytest.raises(GqaError, match=message):
            model.run(None, feeds | changes, inplace=True)


def test_a_tensor_on_the_device_has_the_values_and_the_type_that_were_meant(llama):
    model = gqa_compiler.load(llama[1])
    for given in [np.array([3, 500], ">i8"), [3, 500], np.array([3, 0, 500])[::2]]:
        assert_same([model.to_device(given).numpy()], [np.array([3, 500])], 0)
    assert model.new_cache([2, 3], np.float16).dtype == "float16"


def test_bad_arguments_are_named(llama):
    model = gqa_compiler.load(llama[1])
    for call, message in [
        (lambda: model.new_cache((2, -3), "float32"), r"shape \(2, -3\)"),
        (lambda: model.new_cache((1, "rows"), "float32"), "'rows'"),
        (lambda: model.new_cache((2,), "tensor(float)"), r"tensor\(float\)"),
        (lambda: model.to_device(None), "not numbers"),
        (lambda: gqa_compiler.load(llama[1], device="gpu"), "GPUDevice, not a str"),
    ]:
        with pytest.raises(GqaError, match=message):
            call()


def test_reports_give_all_the_modules_one_row(llama, capsys):
    report = verify(llama[1])
    assert report.passed
    assert [check.case for check in report.checks if ".wgsl" in check.case] == ["*.wgsl"]
    render.artifact(Manifest.read(llama[1]))
    assert capsys.readouterr().out.count(".wgsl") == 1


def test_bench_names_the_adapter(build, adapter):
    folder = build(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), target="webgpu")
    assert any(adapter.info["device"] in note for note in bench(folder).notes)


def test_a_tensor_above_the_binding_limit_is_refused_by_name(llama, default_device):
    model = gqa_compiler.load(llama[1], device=default_device)
    with pytest.raises(GqaError, match=r"A cache .* 134217728 \(maxStorageBufferBindingSize\)"):
        model.new_cache((1, 2, 1 << 20, 32), "float32")


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int64"])
def test_more_inputs_than_a_device_binds(build, load, dtype):
    names = [f"x{i}" for i in range(17)]
    inputs = ", ".join(f"{dtype}[n, {1 + i % 3}] {name}" for i, name in enumerate(names))
    graph = f"({inputs}) => ({dtype}[] y) {{ y = Concat <axis = 1> ({', '.join(names)}) }}"
    model = load(build(parse(graph), target="webgpu"))
    arrays = [(50 + 9 * normal(5, 1 + i % 3, seed=i)).astype(dtype) for i in range(len(names))]
    assert_same(model.run(None, dict(zip(names, arrays, strict=True))), [np.hstack(arrays)], 0)


def test_more_workgroups_than_one_axis_holds(build, load):
    graph = "(float[r, 4] x) => (float[r, 4] y) { y = SimplifiedLayerNormalization(x, gain) }"
    model = load(build(parse(graph, gain=np.ones(4, np.float32)), target="webgpu"))
    x = normal(140001, 4)
    assert_same(model.run(None, {"x": x}), [x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)])


def test_float16_rounds_to_nearest_even(build, load):
    graph = "(float[n] x) => (float16[n] y) { y = Cast <to = 10> (x) }"
    halves = np.arange(0x400, 0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = np.concatenate([(halves[1:] + halves[:-1]) / -2, 1 + normal(999) ** 2])
    assert_same(load(build(parse(graph), target="webgpu")).run(None, {"x": x}), [x.astype("e")], 0)


def test_a_changed_module_is_refused(llama, tmp_path):
    folder = shutil.copytree(llama[1], tmp_path / "build")
    module = folder / json.loads((folder / "plan.json").read_text())["shaders"][0]["file"]
    module.write_text(module.read_text().replace("main", "mane"))
    with pytest.raises(GqaError, match=f"{module.name} is damaged"):
        gqa_compiler.load(folder)
    (failure,) = (check for check in verify(folder).checks if not check.passed)
    assert f"{module.name} is damaged" in failure.detail


def test_other_targets_take_no_device(build, default_device):
    folder = build(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), target="cpu")
    with pytest.raises(GqaError, match="takes no device"):
        gqa_compiler.load(folder, device=default_device)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused(adapter, build):
    def child():
        with pytest.raises(gqa_compiler.GqaError, match="forked"):
            model.run(None, feeds)

    graph = parse("(float[n] x) => (float[n] y) { y = Add(x, x) }")
    model, feeds = gqa_compiler.load(build(graph, target="webgpu")), {"x": np.ones(3, np.float32)}
    children.succeeds(child)
    assert model.run(None, feeds)[0].tolist() == [2, 2, 2]
