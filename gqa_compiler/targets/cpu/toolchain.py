"""Turns kernels and glue into object files, and links them."""

from __future__ import annotations

import hashlib
import operator
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import codegen
from tvm_ffi import libinfo

from gqa_compiler import __version__
from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.errors import GqaError
from gqa_compiler.targets.cpu.processor import Processor

LIBRARY = "libgqa_model.so"
COMMON_GLUE = Path(__file__).parents[1] / "glue"
GLUE = Path(__file__).with_name("glue")
DLPACK_HEADER = Path(libinfo.find_dlpack_include_path(), "dlpack", "dlpack.h")
_VERSIONS = [__version__, tvm.__version__, tvm_ffi.__version__, str(codegen.llvm_version_major())]
_INTRINSICS = {"tirx.sqrt": "llvm.sqrt", "tirx.nearbyint": "llvm.nearbyint"}


def _intrinsic(call: tvm.ir.Call) -> tvm.ir.Call:
    name = _INTRINSICS.get(call.op.name)
    return call if name is None else tirx.call_llvm_pure_intrin(call.ty, name, *call.args)


def _even_odds(branch: tirx.IfThenElse) -> tirx.IfThenElse:
    """TVM marks each condition as all but certain, and LLVM spills registers in "cold" loops."""
    hint = (branch.condition, tirx.const(True), tirx.const(0.5, "float64"))
    condition = tirx.call_llvm_pure_intrin("bool", "llvm.expect.with.probability", *hint)
    return tirx.IfThenElse(condition, branch.then_case, branch.else_case)


# TVM's LowerIntrin can take minutes to prove what our kernels ensure: no index is negative.
_FOR_LLVM = [
    (tirx.FloorDiv, lambda x: tirx.Div(x.a, x.b)),
    (tirx.FloorMod, lambda x: tirx.Mod(x.a, x.b)),
    (tvm.ir.Call, _intrinsic),
    (tirx.IfThenElse, _even_odds),
]


def kernel_object(kernel: tirx.PrimFunc, processor: Processor, cache: ArtifactCache) -> bytes:
    """Kernels are already loops over pointers, so they skip TVM's lowering pipeline."""
    target = processor.target
    body = tvm_ffi.structural_map(kernel.body, _FOR_LLVM)
    module = tvm.IRModule({str(kernel.attrs["global_symbol"]): kernel.with_body(body)})
    module = tirx.transform.BindTarget(target.with_host(target))(module)

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "kernel.o")
            tvm.get_global_func("target.build.llvm")(module, target).write_to_file(str(output))
            return output.read_bytes()

    return cache.get([tvm.ir.save_json(module), str(target), *_VERSIONS], build)


class CCompiler:
    def __init__(self, processor: Processor, cache: ArtifactCache, glue: Path = GLUE) -> None:
        named = shlex.split(os.environ.get("CC", ""))
        if not named and processor.family != platform.machine():
            raise GqaError(
                f"Compiling for {processor.family} needs a cross compiler. Name it in CC."
            )
        candidates = [named] if named else [["cc"], ["gcc"], ["clang"]]
        found = next((command for command in candidates if shutil.which(command[0])), None)
        if found is None:
            raise GqaError(
                f"No C compiler ({candidates[0][0]}) was found, and one is needed to link the "
                "library. Install one, for example with `apt install build-essential` or "
                "`dnf install gcc`."
            )
        self._command, self._cache = found, cache
        self._glue = [COMMON_GLUE, glue]

    def write_library(
        self, programs: str, jobs: Sequence[Callable[[], bytes]], folder: Path
    ) -> str:
        """Links the programs' C, the glue and each job's object file. Returns the file name."""
        sources = {"programs.c": programs.encode()}
        sources |= {path.name: path.read_bytes() for path in self._glue_files("*.c")}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            generated = pool.map(operator.call, jobs)
            glue = pool.map(self.compile, sources, sources.values())
            (folder / LIBRARY).touch(0o777)  # executable, as a linker leaves it
            (folder / LIBRARY).write_bytes(self.link([*generated, *glue]))
        self._cache.trim()
        for header in (COMMON_GLUE / "gqa_model.h", DLPACK_HEADER):
            shutil.copyfile(header, folder / header.name)
        return LIBRARY

    def _glue_files(self, pattern: str) -> list[Path]:
        return [path for folder in self._glue for path in sorted(folder.glob(pattern))]

    def compile(self, name: str, source: bytes) -> bytes:
        includes = [*self._glue, DLPACK_HEADER.parent, *libinfo.include_paths()]
        options = ["-std=gnu11", "-O1", "-fPIC", "-fvisibility=hidden", "-pthread", "-c"]
        return self._build([*options, *(f"-I{path}" for path in includes)], {name: source})

    def link(self, objects: Sequence[bytes]) -> bytes:
        # Only the API is exported, so two libraries in one process never share a kernel's name.
        exports = f"--version-script={COMMON_GLUE / 'exports.map'}"
        options = [
            "-shared",
            "-pthread",
            "-Wl,--strip-debug",
            "-Xlinker",
            exports,
            "-Wl,--no-undefined,-z,noexecstack",
        ]
        files = {f"{number}.o": content for number, content in enumerate(objects)}
        return self._build(options, files, libraries=["-lm"])

    @cached_property
    def _identity(self) -> list[str]:
        """What a result depends on, beside the options and the input files."""
        included = [*self._glue_files("*.h"), COMMON_GLUE / "exports.map", DLPACK_HEADER]
        tools = [*self._command, self._run(["--version"]), platform.machine(), *platform.libc_ver()]
        return [*tools, *_VERSIONS, *(path.read_text("utf-8") for path in included)]

    def _build(
        self, options: list[str], files: Mapping[str, bytes], libraries: Sequence[str] = ()
    ) -> bytes:
        def build() -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                output, paths = Path(folder, "output"), [Path(folder, name) for name in files]
                for path in paths:
                    path.write_bytes(files[path.name])
                self._run([*options, *map(str, paths), *libraries, "-o", str(output)])
                return output.read_bytes()

        digests = [hashlib.sha256(content).hexdigest() for content in files.values()]
        return self._cache.get([*self._identity, *options, *files, *digests, *libraries], build)

    def _run(self, arguments: list[str]) -> str:
        result = subprocess.run(
            [*self._command, *arguments], capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise GqaError(f"The C compiler ({self._command[0]}) failed:\n{result.stderr.strip()}")
        return result.stdout
