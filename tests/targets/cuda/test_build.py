"""The CUDA target without a GPU: what is built, and what is refused."""

import json

import pytest
import tvm_ffi

import gqa_compiler
from gqa_compiler import GqaError, SearchOptions
from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.schedules.cuda.attention.defaults import default_schedule
from gqa_compiler.schedules.cuda.attention.driver import attention
from gqa_compiler.schedules.cuda.machine import MACHINES
from gqa_compiler.schedules.gpu.launch import is_kernel
from gqa_compiler.targets.cuda.toolchain import MODULE_FACTORY, kernel_source
from gqa_compiler.targets.registry import search_space
from gqa_compiler.tuning.tuner import export_bundle
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.records import Record
from tests.helpers.libraries import MACHINE_CODE, PTX, embedded_code, newest_glibc
from tests.helpers.nvidia import needs_no_gpu
from tests.helpers.random_cases import random_spec
from tests.helpers.text_models import parse

SPEC = AttentionSpec(4, 2, 64, "float16", rotary_size=64)


@pytest.fixture(scope="module")
def artifact(build, nvcc):
    return build(attention_model(SPEC), target="cuda")


def test_both_architectures_embed_machine_code(artifact):
    found = embedded_code(artifact)
    assert set(found) == {(MACHINE_CODE, 80), (PTX, 80), (MACHINE_CODE, 90)}
    assert found.count((MACHINE_CODE, 90)) == found.count((MACHINE_CODE, 80)) + 1  # wgmma
    assert Manifest.read(artifact).arch == "sm_80,sm_90a"
    assert (artifact / "gqa_cuda.h").is_file()


def test_a_bundles_winner_reaches_the_compile_for_its_architecture(build, nvcc, tmp_path):
    model, options = attention_model(SPEC), SearchOptions("cuda", trials=1, buckets=["decode-8k"])
    assert export_bundle(model, tmp_path / "db", tmp_path / "bundle", options) == 1
    (entry,) = json.loads((tmp_path / "bundle" / "bundle.json").read_text())["entries"]
    (candidate,) = entry["candidates"]
    assert set(embedded_code(tmp_path / "bundle" / candidate["folder"])) == {(MACHINE_CODE, 90)}
    key = next(
        t.key for t in search_space("cuda", "sm_90a", SPEC).tasks() if t.bucket.name == "decode-8k"
    )
    database = Database(tmp_path / "db")
    database.create()
    database.add([Record(1, key, "winner", 1, candidate["knobs"], "a GPU", "made up", 1e-6, 2e-6)])
    (info,) = Manifest.read(build(model, target="cuda", db=tmp_path / "db")).attention
    tuned = {x.bucket.name: x.knobs for x in info.buckets if x.source == "database 1"}
    assert tuned == {"sm_90a decode-8k": candidate["knobs"]}


def test_a_whole_model_builds(build, nvcc):
    model = tiny_llama(layers=1, head_size=16, dtype="bfloat16", tied=True)
    assert set(embedded_code(build(model, target="cuda", arch="sm_90a"))) == {(MACHINE_CODE, 90)}


def test_the_lowest_int32_builds(build, nvcc):
    graph = "(int32[n, 3] x) => (y) { y = ReduceMax <keepdims = 0> (x, axes) }"
    assert (
        Manifest.read(build(parse(graph, opset=18, axes=[1]), target="cuda", arch="sm_80")).arch
        == "sm_80"
    )


@needs_no_gpu
def test_loading_without_a_gpu_is_a_clear_error(artifact):
    with pytest.raises(GqaError, match="compiled for CUDA"):
        gqa_compiler.load(artifact)


def test_tvm_compiles_nothing_where_it_has_found_a_driver(build, artifact):
    """There it has registered a factory, which gives the source to NVRTC without our header."""

    def factory(*arguments):
        raise RuntimeError("NVRTC compilation failed")

    real = tvm_ffi.get_global_func(MODULE_FACTORY, allow_missing=True)
    tvm_ffi.register_global_func(MODULE_FACTORY, factory, override=True)
    try:
        folder = build(attention_model(SPEC), target="cuda")
        assert embedded_code(folder) == embedded_code(artifact)
        with pytest.raises(RuntimeError, match="NVRTC"):  # other users of TVM still have it
            tvm_ffi.get_global_func(MODULE_FACTORY)()
    finally:
        tvm_ffi.remove_global_func(MODULE_FACTORY)
        if real is not None:
            tvm_ffi.register_global_func(MODULE_FACTORY, real)


def test_an_unknown_architecture_is_refused(build):
    with pytest.raises(GqaError, match="'sm_75'"):
        build(attention_model(SPEC), target="cuda", arch="sm_80,sm_75")


@pytest.mark.parametrize("seed", range(34, 46))
def test_every_feature_generates_source(seed):
    spec, machine = random_spec(seed), MACHINES["sm_90a"]
    functions = attention(spec, {machine: default_schedule(spec, machine)})
    for kernel in filter(is_kernel, functions):
        assert "gqa_await_inputs" in kernel_source(kernel)


def test_the_library_needs_no_glibc_after_2_28(artifact):
    assert newest_glibc(artifact / "libgqa_model.so") <= (2, 28)
