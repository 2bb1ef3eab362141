"""Fixtures that several test files use."""

from functools import cache
from pathlib import Path

import pytest

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.tools.tiny_llama import tiny_llama

SHARED_MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"


def pytest_addoption(parser):
    parser.addoption("--target", default="cpu", help="what the `build` fixture compiles for")


@pytest.fixture(scope="session", autouse=True)
def private_artifact_cache(tmp_path_factory, request):
    """One cache for the run and its xdist workers, and never the user's."""
    base = tmp_path_factory.getbasetemp()
    run = base.parent if hasattr(request.config, "workerinput") else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GQAC_CACHE_DIR", str(run / "artifact-cache"))
        yield


@pytest.fixture(scope="session")
def build(tmp_path_factory, pytestconfig):
    """Compiles a model into a new folder, and returns the folder."""

    def build(model, **options):
        folder = tmp_path_factory.mktemp("artifact") / "build"
        gqa_compiler.compile(model, folder, **{"target": pytestconfig.option.target} | options)
        return folder

    return build


@pytest.fixture(scope="session")
def kernel(build):
    """The loaded one-node model of a spec. Each spec is compiled once."""

    @cache
    def kernel(spec, arch=None):
        return gqa_compiler.load(build(attention_model(spec), arch=arch))

    return kernel


@pytest.fixture(scope="session")
def llama(build):
    """A small Llama with tied weights, and the folder of its artifact. Leave both unchanged."""
    model = tiny_llama(tied=True)
    return model, build(model)


@pytest.fixture(scope="session")
def shared_model():
    """The folder of a small exported model. These are not part of the repository."""

    def shared_model(name):
        if not (SHARED_MODELS / name).is_dir():
            pytest.skip(f"the exported model {name} is not in {SHARED_MODELS}")
        return SHARED_MODELS / name

    return shared_model


@pytest.fixture(scope="session")
def ort():
    return pytest.importorskip("onnxruntime")


@pytest.fixture(scope="session")
def avx2():
    """The `arch` of an AVX2 build, on a host that can run one."""
    cpu = Path("/proc/cpuinfo")
    if not cpu.exists() or "avx2" not in cpu.read_text().split():
        pytest.skip("this host cannot run AVX2 code")
    return "x86-64-v3"
