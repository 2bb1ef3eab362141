"""Attention on WebGPU. `pytest --target webgpu` adds the hard cases."""

import json
import re
from dataclasses import replace
from functools import cache
from itertools import product
from random import Random

import numpy as np
import pytest
import tvm_ffi

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import MAX_HEAD_SIZE, AttentionSpec
from gqa_compiler.reference.cache_format import CACHES
from gqa_compiler.reference.cases import Case
from gqa_compiler.reference.feeds import Shape, make_feeds
from gqa_compiler.runtime.values import evaluate
from gqa_compiler.schedules.webgpu import spaces
from gqa_compiler.schedules.webgpu.attention.defaults import default_schedule, workgroup_bytes
from gqa_compiler.schedules.webgpu.attention.driver import attention
from gqa_compiler.schedules.webgpu.limits import DEFAULT_LIMITS, WORKGROUP_BYTES
from gqa_compiler.targets.webgpu.backend import ARCHS
from gqa_compiler.tuning.search import candidates
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.lookup import RecordLookup
from tests.helpers.attention_cases import assert_agrees
from tests.helpers.random_cases import random_cases, random_spec

SEEDS, CASES_PER_SPEC = range(34, 54), 8
LLAMA = AttentionSpec(8, 2, 64, "float16", rotary_size=64)
EVERYTHING = AttentionSpec(
    6, 2, 24, "bfloat16", softcap=20.0, window=150, rotary_size=12, positions="given", bias=True,
    sink="per_head", qk_output="weights", quantization="int8", per_channel=True,
    q_norm_epsilon=1e-6, k_norm_epsilon=1e-6, query_lengths=True,
)  # fmt: skip
# Decode in one dispatch and in splits, a chunk, and prompts with split keys and without.
SHAPES = [
    Shape(1, (30, 0), capacity=40),
    Shape(1, (1500, 0, 64), capacity=1600),
    Shape(2, (700, 61), capacity=800),
    Shape(30, (900,), capacity=1000),
    Shape(70, (0, 0), (70, 17), capacity=80),
]


@pytest.fixture(scope="module")
def devices(adapter, default_device):
    features = [*{"shader-f16"} & adapter.features]
    return {
        "default": default_device,
        "own": adapter.request_device_sync(required_features=features),
    }


@pytest.fixture(scope="module")
def artifact(build):
    return cache(lambda spec: build(attention_model(spec), target="webgpu"))


@pytest.fixture(scope="module")
def loaded(artifact, devices):
    return cache(lambda spec, device: gqa_compiler.load(artifact(spec), device=devices[device]))


def on_every_path(spec):
    return [Case(spec, shape, inplace=bool(i % 2)) for i, shape in enumerate(SHAPES)]


@pytest.mark.parametrize(("seed", "device"), [(s, ["default", "own"][s % 2]) for s in SEEDS])
def test_random_calls_agree_with_the_oracle(loaded, seed, device):
    spec = random_spec(seed)
    assert_agrees(loaded(spec, device), random_cases(spec, CASES_PER_SPEC, seed))


@pytest.mark.parametrize("device", ["default", "own"])
@pytest.mark.parametrize("spec", [LLAMA, EVERYTHING], ids=["llama", "everything"])
def test_every_path_agrees_with_the_oracle(loaded, spec, device):
    assert_agrees(loaded(spec, device), on_every_path(spec))


def test_the_widest_head_runs_on_a_default_device(loaded):
    spec = AttentionSpec(2, 1, MAX_HEAD_SIZE, rotary_size=64)
    assert_agrees(loaded(spec, "default"), [Case(spec, Shape(3, (40,)))])


def test_every_default_fits_a_default_device():
    for size, group, dtype in product(
        range(1, MAX_HEAD_SIZE, 7), (1, 7, 16), ("float32", "float16")
    ):
        spec = AttentionSpec(group, 1, size, dtype)
        for _, knobs in default_schedule(spec):
            assert workgroup_bytes(spec, knobs) <= DEFAULT_LIMITS[WORKGROUP_BYTES]
            assert knobs.threads <= 256


def test_a_default_device_copies_only_small_inputs(artifact):
    texts = (path.read_text() for path in artifact(EVERYTHING).glob("*.gathered.wgsl"))
    lists = [re.search(r"gathered: array<u32>; // (.*):", text)[1] for text in texts]
    names = {name for names in lists for name in re.findall(r"(\w+)_\d", names)}
    assert "seqlens_k" in names
    assert not names & {"query", "key", "value", "cos_cache", "sin_cache", "attention_bias"}


@pytest.mark.parametrize(
    ("device", "counts"), [("own", [1, 2, 2]), ("default", [3, 3, 3])], ids=["own", "default"]
)
def test_a_call_takes_few_dispatches(loaded, device, counts):
    model = loaded(LLAMA, device)
    for shape, count in zip([*SHAPES[:2], SHAPES[-1]], counts, strict=True):
        model.run(None, make_feeds(LLAMA, shape), inplace=True)
        assert len(model.latest_dispatches) == count


def test_a_long_prompt_needs_no_scratch_memory(artifact):
    program = json.loads((artifact(LLAMA) / "plan.json").read_bytes())["programs"][0]
    sizes = dict.fromkeys(LLAMA.size_names, 16384) | {"batch": 1}
    shapes = [[sizes.get(n, n) for n in shape] for shape in LLAMA.input_shapes.values()]
    sources = {
        "axis": lambda i, axis: shapes[i][axis],
        "element": lambda *_: sizes["total"],
        "inplace": lambda: 1,
        "limit": DEFAULT_LIMITS.get,
        "feature": lambda _: 0,
    }
    values = evaluate(program["values"], sources)
    assert not any(values[check["when"]] for check in program["checks"])
    assert sum(values[size] for size in program["workspace"]) == 0


@pytest.mark.parametrize("device", ["default", "own"])
@pytest.mark.parametrize("shape", SHAPES)
def test_bad_lengths_are_reported_and_change_no_cache(loaded, device, shape):
    model, feeds = loaded(LLAMA, device), make_feeds(LLAMA, shape, poison=False)
    pasts = {name: model.to_device(feeds[name]) for name in CACHES.values()}
    for length in (-1, shape.past_rows, 2**31 - 1):
        feeds["seqlens_k"][:] = length
        output, *_ = model.enqueue(feeds | pasts, inplace=True)
        with pytest.raises(GqaError, match="batch entry"):
            model.synchronize()
        assert not output.numpy().any()
    for name, past in pasts.items():
        np.testing.assert_array_equal(past.numpy(), feeds[name])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_bad_position_is_reported_on_every_path(loaded, shape):
    feeds = make_feeds(EVERYTHING, shape)
    feeds["position_ids"][0, 0] = len(feeds["cos_cache"])
    with pytest.raises(GqaError, match="outside the rotary tables"):
        loaded(EVERYTHING, "own").run(None, feeds)


def with_knobs(task, knobs, folder, device):
    candidates.build(candidates.Build(task.key, knobs, folder / "candidate"))
    return gqa_compiler.load(folder / "candidate", device=device)


@pytest.mark.parametrize("seed", range(4))
def test_any_feasible_knobs_suit_every_shape(tmp_path, devices, seed):
    rng, spec = Random(seed), replace(LLAMA, head_size=[80, 64, 96, 72][seed], window=300)
    task = spaces.space(spec, "any").tasks()[-(seed % 2)]
    knobs = {}
    while not knobs or not task.allows(knobs):
        knobs = {name: rng.choice(values) for name, values in task.generators[0].items()}
    assert_agrees(with_knobs(task, knobs, tmp_path, devices["own"]), on_every_path(spec))


def test_knobs_that_a_device_cannot_hold_give_way_to_the_default(tmp_path, default_device):
    task = spaces.space(LLAMA, "any").tasks()[-1]
    knobs = task.default | {"threads": 256, "key_channels": 32}
    assert task.allows(knobs)
    assert workgroup_bytes(LLAMA, spaces.KNOBS.as_object(knobs)) > DEFAULT_LIMITS[WORKGROUP_BYTES]
    assert_agrees(with_knobs(task, knobs, tmp_path, default_device), [Case(LLAMA, SHAPES[-1])])


@pytest.mark.usefixtures("adapter")
def test_tuning_times_candidates_and_compile_finds_the_winner(tmp_path, build):
    model = attention_model(AttentionSpec(2, 1, 16))
    options = gqa_compiler.SearchOptions("webgpu", trials=1, buckets=["decode-1k"], seed=0)
    gqa_compiler.tune(model, tmp_path, options)
    assert sorted(record.kind for record in Database(tmp_path).read().records) == [
        "trial",
        "winner",
    ]
    manifest = gqa_compiler.load(build(model, target="webgpu", db=[tmp_path])).manifest
    assert manifest.attention[0].buckets[0].source == "database 1"


def test_shipped_records_serve_only_the_gpu_that_they_are_from():
    spec = AttentionSpec(32, 8, 64, "float16", rotary_size=64)
    sources = {arch: {x.source for x in RecordLookup()(spaces.space(spec, arch))} for arch in ARCHS}
    assert sources.pop("h100") == {"shipped", "default"}
    assert all(found == {"default"} for found in sources.values())


def test_kernels_change_only_with_their_schedule_version():
    _host, *kernels = attention(LLAMA, default_schedule(LLAMA))
    fingerprint = tvm_ffi.structural_hash([kernel.body for kernel in kernels], map_free_vars=True)
    assert (spaces.ATTENTION_VERSION, fingerprint) == (1, 15297380188909991973), (
        "The kernels or their defaults changed. If that can change their speed, raise the version "
        "in schedules/webgpu/spaces.py and renew tuning_logs/. Either way, update this test."
    )


def test_an_unknown_architecture_is_refused(build):
    with pytest.raises(GqaError, match="no architecture 'sm_80'"):
        build(attention_model(LLAMA), target="webgpu", arch="sm_80")
