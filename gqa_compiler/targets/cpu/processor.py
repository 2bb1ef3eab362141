"""From an --arch name to LLVM's target, the kernels' Machine and the instructions required."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace

from tvm.target import Target, codegen

from gqa_compiler.errors import GqaError
from gqa_compiler.schedules.cpu.machine import Machine
from gqa_compiler.targets.cpu.features import FEATURES, Feature, host_has

_TRIPLES = {"x86_64": "x86_64-unknown-linux-gnu", "aarch64": "aarch64-unknown-linux-gnu"}
# The x86 levels, widest first: the features that mark each, and its vectors.
_X86_LEVELS = {
    "x86-64-v4": (("avx512f", "avx512bw", "avx512dq", "avx512vl"), Machine(16, 32, "pmaddubs")),
    "x86-64-v3": (("avx2", "fma", "bmi2"), Machine(8, 16, "pmaddubs")),
    "x86-64": ((), Machine(lanes=4, registers=16)),
}
_NEON = Machine(lanes=4, registers=32)
_BASELINES = {"x86_64": list(_X86_LEVELS), "aarch64": ["aarch64"]}


@dataclass(frozen=True)
class Processor:
    name: str
    family: str
    machine: Machine
    features: tuple[Feature, ...]

    @property
    def target(self) -> Target:
        return _target(self.family, self.name)


def _target(family: str, name: str | None = None) -> Target:
    return Target({"kind": "llvm", "mtriple": _TRIPLES[family]} | ({"mcpu": name} if name else {}))


def find_processor(arch: str | None) -> Processor:
    """None is this machine's processor."""
    host = platform.machine()
    if platform.system() != "Linux" or host not in _TRIPLES:
        raise GqaError(
            f"Compiling needs Linux on {' or '.join(_TRIPLES)}, not {platform.system()} on {host}."
        )
    if arch:
        return _named(arch, host)
    # A virtual machine may hide some of what its processor's model has.
    names = [str(codegen.llvm_get_system_cpu()), *_BASELINES[host]]
    return next(p for name in names if host_has((p := _named(name, host)).features))


def _named(name: str, host: str) -> Processor:
    family, name = ("aarch64", "generic") if name == "aarch64" else (_family(name, host), name)
    has = set(codegen.llvm_get_cpu_features(_target(family, name)))
    features = tuple(feature for feature in FEATURES[family] if feature.name in has)
    if family == "aarch64":
        machine = replace(_NEON, integer_dot="sdot" if "dotprod" in has else "none")
        return Processor(name, family, machine, features)
    machine = next(machine for marks, machine in _X86_LEVELS.values() if has.issuperset(marks))
    if has & {"avx512vnni", "avxvnni"}:
        machine = replace(machine, integer_dot="vnni")
    return Processor(name, family, machine, features)


def _family(name: str, host: str) -> str:
    for family in sorted(_TRIPLES, key=lambda family: family != host):
        if name in codegen.llvm_get_cpu_archlist(_target(family)):
            return family
    raise GqaError(
        f"Unknown architecture {name!r}. Use x86-64-v3, x86-64-v4, aarch64, or a processor's "
        "name in LLVM such as znver4 or neoverse-v2."
    )
