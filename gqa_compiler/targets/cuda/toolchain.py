"""Turns a kernel into CUDA C++ with TVM, and that into machine code with nvcc. Needs no GPU."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr
from tvm.target import Target

from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.schedules.cuda.machine import Machine
from gqa_compiler.schedules.cuda.values import opened
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.fork_safe import ProcessLock, cached_property

TARGET = Target({"kind": "cuda", "arch": "sm_80", "max_threads_per_block": 1024})
GLUE = Path(__file__).with_name("glue")
MODULE_FACTORY = "ffi.Module.create.cuda"
_REGISTRY_LOCK = ProcessLock()
_FUNCTIONS = {"tirx.sqrt": "sqrtf", "tirx.nearbyint": "nearbyintf"}
_DEVICE_KERNEL = int(tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH)


def _function(call: tvm.ir.Call) -> Expr:
    name = _FUNCTIONS.get(call.op.name)
    return opened(call) if name is None else tirx.call_pure_extern(call.ty, name, *call.args)


def _division(general: Callable[..., Expr], by_power: Callable[..., Expr]) -> Callable[..., Expr]:
    """Kernels never divide a negative number, except by a power of two."""

    def lowered(x: tirx.FloorDiv | tirx.FloorMod) -> Expr:
        is_power = isinstance(x.b, tirx.IntImm) and int(x.b).bit_count() == 1
        return by_power(x.a, int(x.b)) if is_power else general(x.a, x.b)

    return lowered


def _integer(x: tirx.IntImm) -> Expr:
    """C reads -2147483648 as the negation of a long, and then finds no max() for it and an int."""
    is_lowest = str(x.ty.dtype) == "int32" and x.value == -(2**31)
    return tirx.Cast("int32", tirx.const(x.value, "int64")) if is_lowest else x


_FOR_CUDA = [
    (tirx.IntImm, _integer),
    (tirx.FloorDiv, _division(tirx.Div, lambda a, b: a >> b.bit_length() - 1)),
    (tirx.FloorMod, _division(tirx.Mod, lambda a, b: a & b - 1)),
    (tvm.ir.Call, _function),
]


@contextmanager
def _printing_only() -> Iterator[None]:
    """Where TVM finds a driver, it registers a factory that compiles whatever it has printed."""
    with _REGISTRY_LOCK.held():
        factory = tvm_ffi.get_global_func(MODULE_FACTORY, allow_missing=True)
        tvm_ffi.remove_global_func(MODULE_FACTORY)
        try:
            yield
        finally:
            if factory is not None:
                tvm_ffi.register_global_func(MODULE_FACTORY, factory)


def kernel_source(kernel: tirx.PrimFunc) -> str:
    """Kernels are already one thread's statements, so they skip TVM's lowering pipeline."""
    kernel = kernel.with_body(tvm_ffi.structural_map(kernel.body, _FOR_CUDA))
    kernel = kernel.with_attr({"calling_conv": _DEVICE_KERNEL, "target": TARGET})
    module = tvm.IRModule({str(kernel.attrs["global_symbol"]): kernel})
    with _printing_only():
        return str(tvm.get_global_func("target.build.cuda")(module, TARGET).inspect_source("cuda"))


def find_nvcc() -> str:
    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        files = []
    packaged = [str(file.locate()) for file in files if file.name == "nvcc"]
    if found := next(iter(packaged), None) or shutil.which("nvcc"):
        return found
    raise GqaError(
        "The CUDA target needs nvcc to compile, and none was found. Put the CUDA toolkit on "
        "PATH, or run `pip install 'gqa-compiler[cuda]'`."
    )


class Nvcc:
    def __init__(self, cache: ArtifactCache) -> None:
        self._command, self._cache = find_nvcc(), cache

    @cached_property
    def _identity(self) -> list[str]:
        included = [(GLUE / name).read_text("utf-8") for name in ("device.cuh", "fault.h")]
        return [self._run("--version").stdout, *included]

    @cached_property
    def include_folder(self) -> Path:
        """Where cuda.h is. nvcc may be a wrapper, so only nvcc itself knows."""
        headers = self._run("-M", "-x", "cu", os.devnull).stdout.split()
        return Path(next(h for h in headers if h.endswith("/cuda_runtime.h"))).resolve().parent

    def fat_binary(self, source: str, machine: Machine) -> bytes:
        """Machine code and, if later GPUs can run it, PTX for them."""
        virtual = machine.name.replace("sm", "compute")
        codes = [machine.name] if machine.warpgroups else [machine.name, virtual]
        options = ["--fatbin", "-w", f"-gencode=arch={virtual},code=[{','.join(codes)}]"]

        def build() -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                path, output = Path(folder, "kernel.cu"), Path(folder, "kernel.fatbin")
                path.write_text(source, "utf-8")
                shutil.copytree(GLUE, folder, dirs_exist_ok=True)
                self._run(
                    *options, "-include", f"{folder}/device.cuh", str(path), "-o", str(output)
                )
                return output.read_bytes()

        return self._cache.get([*self._identity, *options, source], build)

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self._command, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise GqaError(f"nvcc failed:\n{(result.stderr or result.stdout).strip()}")
        return result
