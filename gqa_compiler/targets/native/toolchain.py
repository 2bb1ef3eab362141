"""Turns kernels and glue into object files, and links them."""

from __future__ import annotations

import hashlib
import importlib.util
import operator
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import codegen
from tvm_ffi import libinfo

from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.artifact.manifest import ORT_LIBRARY, LibraryInfo
from gqa_compiler.schedules.cpu.values import opened
from gqa_compiler.support.errors import GqaError, file_errors
from gqa_compiler.support.fork_safe import cached_property
from gqa_compiler.support.system import usable_cores
from gqa_compiler.support.version import __version__
from gqa_compiler.targets.native import old_glibc
from gqa_compiler.targets.native.processor import Processor

_LIBRARIES = {"model": "libgqa_model.so", "ort": ORT_LIBRARY}
COMMON_GLUE = Path(__file__).with_name("glue")
DLPACK_HEADER = Path(libinfo.find_dlpack_include_path(), "dlpack", "dlpack.h")
_VERSIONS = [__version__, tvm.__version__, tvm_ffi.__version__, str(codegen.llvm_version_major())]
_COMPILERS = ("cc", "gcc", "clang")
_OBJECT_ROOM = 1 << 20  # bytes; more than a kernel takes
_INTRINSICS = {"tirx.sqrt": "llvm.sqrt", "tirx.nearbyint": "llvm.nearbyint"}


def _intrinsic(call: tvm.ir.Call) -> tvm.ir.Call:
    name = _INTRINSICS.get(call.op.name)
    return opened(call) if name is None else tirx.call_llvm_pure_intrin(call.ty, name, *call.args)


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


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """The disk that fills up may not be the output's."""
    with (
        file_errors(f"write to the temporary folder {tempfile.gettempdir()}"),
        tempfile.TemporaryDirectory() as folder,
    ):
        yield folder


def kernel_object(kernel: tirx.PrimFunc, processor: Processor, cache: ArtifactCache) -> bytes:
    """Kernels are already loops over pointers, so they skip TVM's lowering pipeline."""
    target = processor.target
    body = tvm_ffi.structural_map(kernel.body, _FOR_LLVM)
    module = tvm.IRModule({str(kernel.attrs["global_symbol"]): kernel.with_body(body)})
    module = tirx.transform.BindTarget(target.with_host(target))(module)

    def build() -> bytes:
        with _temporary_folder() as folder:
            output = Path(folder, "kernel.o")
            output.write_bytes(bytes(_OBJECT_ROOM))  # On a full disk, LLVM would end the process.
            tvm.get_global_func("target.build.llvm")(module, target).write_to_file(str(output))
            return output.read_bytes()

    return cache.get([tvm.ir.save_json(module), str(target), *_VERSIONS], build)


def _run(command: Sequence[str], arguments: Sequence[str]) -> str:
    result = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise GqaError(f"The C compiler ({shlex.join(command)}) failed:\n{result.stderr.strip()}")
    return result.stdout


def _find_compiler(family: str) -> list[str]:
    """CC, else the system's compiler, else Zig's, which comes as a package and has every target."""
    native = family == platform.machine()
    if named := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(named[0]):
            raise GqaError(
                f"CC names the C compiler {named[0]}, which was not found. Install it, or gcc or "
                "clang, or unset CC."
            )
        # Environments such as conda's set CC to a compiler for this machine.
        if native or _run(named, ["-dumpmachine"]).startswith(family):
            return named
    elif native and (found := next(filter(shutil.which, _COMPILERS), None)):
        return [found]
    if importlib.util.find_spec("ziglang") is None:
        raise GqaError(
            f"No C compiler for {family} was found, and one is needed to link the library. "
            "Install one with `pip install ziglang`, or install gcc or clang."
        )
    return [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        f"--target={family}-linux-gnu.{old_glibc.VERSION}",
    ]


def _as_input(path: Path) -> list[str]:
    return ["-Xlinker", f"--version-script={path}"] if path.suffix == ".map" else [str(path)]


class CCompiler:
    def __init__(
        self, processor: Processor, cache: ArtifactCache, *glue: Path, includes: Sequence[Path] = ()
    ) -> None:
        self._processor = processor
        self._command, self._cache = _find_compiler(processor.family), cache
        self._glue, self._includes = [COMMON_GLUE, *glue], includes

    def write_library(
        self, programs: str, jobs: Sequence[Callable[[], bytes]], folder: Path, role: str = "model"
    ) -> LibraryInfo:
        """Links the programs' C, the glue and each job's object file."""
        name = _LIBRARIES[role]
        sources = {"programs.c": programs.encode()}
        sources |= {path.name: path.read_bytes() for path in self._glue_files("*.c")}
        with ThreadPoolExecutor(usable_cores()) as pool:
            generated = pool.map(operator.call, jobs)
            glue = pool.map(self.compile, sources, sources.values())
            (folder / name).touch(0o777)  # executable, as a linker leaves it
            (folder / name).write_bytes(self.link([*generated, *glue]))
        self._cache.trim()
        for header in (COMMON_GLUE / "gqa_model.h", DLPACK_HEADER):
            shutil.copyfile(header, folder / header.name)
        return LibraryInfo(name, role, "linux", self._processor.family, self._processor.name)

    def _glue_files(self, pattern: str) -> list[Path]:
        return [path for folder in self._glue for path in sorted(folder.glob(pattern))]

    def compile(self, name: str, source: bytes) -> bytes:
        includes = [*self._glue, *self._includes, DLPACK_HEADER.parent, *libinfo.include_paths()]
        options = ["-std=gnu11", "-O1", "-fPIC", "-fvisibility=hidden", "-pthread", "-c"]
        return self._build([*options, *(f"-I{path}" for path in includes)], {name: source})

    def link(self, objects: Sequence[bytes]) -> bytes:
        # Only the API is exported, so two libraries in one process never share a kernel's name.
        files = {"exports.map": (COMMON_GLUE / "exports.map").read_bytes()}
        files |= {f"{number}.o": content for number, content in enumerate(objects)}
        # Binding a function at its first call would take kilobytes of the caller's stack.
        linker = "-Wl,--strip-debug,--no-undefined,-z,noexecstack,-z,now,-Bsymbolic"
        options = ["-shared", "-pthread", linker]
        if "ziglang" in self._command or "musl" in _run(self._command, ["-dumpmachine"]):
            return self._build(options, files, libraries=["-lm", "-ldl"])
        stubs = old_glibc.stubs(self._processor.family)
        return self._build(options, files | {stub.name: self._link_stub(stub) for stub in stubs})

    def _link_stub(self, stub: old_glibc.Stub) -> bytes:
        options = ["-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-w"]
        files = {"stub.c": stub.source.encode(), "stub.map": stub.version_script.encode()}
        return self._build([*options, f"-Wl,-soname,{stub.name}"], files)

    @cached_property
    def _identity(self) -> list[str]:
        """What a result depends on, beside the options and the input files."""
        included = [*self._glue_files("*.h"), DLPACK_HEADER]
        tools = [
            *self._command,
            _run(self._command, ["--version"]),
            platform.machine(),
            *platform.libc_ver(),
        ]
        return [*tools, *_VERSIONS, *(path.read_text("utf-8") for path in included)]

    def _build(
        self, options: list[str], files: Mapping[str, bytes], libraries: Sequence[str] = ()
    ) -> bytes:
        def build() -> bytes:
            with _temporary_folder() as folder:
                output, paths = Path(folder, "output"), [Path(folder, name) for name in files]
                for path in paths:
                    path.write_bytes(files[path.name])
                inputs = [word for path in paths for word in _as_input(path)]
                _run(self._command, [*options, *inputs, *libraries, "-o", str(output)])
                return output.read_bytes()

        digests = [hashlib.sha256(content).hexdigest() for content in files.values()]
        return self._cache.get([*self._identity, *options, *files, *digests, *libraries], build)
