"""Turns kernels and glue into object files, and links them."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx
from tvm_ffi import libinfo

from gqa_compiler.errors import GqaError
from gqa_compiler.targets.cpu.processor import Processor

GLUE = Path(__file__).with_name("glue")
DLPACK_HEADER = Path(libinfo.find_dlpack_include_path(), "dlpack", "dlpack.h")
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


def generate_code(kernel: tirx.PrimFunc, processor: Processor) -> tvm.runtime.Module:
    """Kernels are already loops over pointers, so they skip TVM's lowering pipeline."""
    target = processor.target
    body = tvm_ffi.structural_map(kernel.body, _FOR_LLVM)
    module = tvm.IRModule({str(kernel.attrs["global_symbol"]): kernel.with_body(body)})
    module = tirx.transform.BindTarget(target.with_host(target))(module)
    return tvm.get_global_func("target.build.llvm")(module, target)


class CCompiler:
    def __init__(self, processor: Processor) -> None:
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
        self._command = found

    def compile(self, source: Path, output: Path) -> None:
        includes = [GLUE, DLPACK_HEADER.parent, *libinfo.include_paths()]
        options = ["-std=gnu11", "-O1", "-fPIC", "-fvisibility=hidden", "-pthread"]
        self._run(
            [*options, *(f"-I{path}" for path in includes), "-c", str(source), "-o", str(output)]
        )

    def link(self, objects: Sequence[Path], output: Path) -> None:
        # Only the API is exported, so two libraries in one process never share a kernel's name.
        exports = f"--version-script={GLUE / 'exports.map'}"
        options = [
            "-shared",
            "-pthread",
            "-Wl,--strip-debug",
            "-Xlinker",
            exports,
            "-Wl,--no-undefined,-z,noexecstack",
        ]
        self._run([*options, *map(str, objects), "-lm", "-o", str(output)])

    def _run(self, arguments: list[str]) -> None:
        result = subprocess.run(
            [*self._command, *arguments], capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise GqaError(f"The C compiler ({self._command[0]}) failed:\n{result.stderr.strip()}")
