"""Lets a library that the system's compiler links run with an older glibc than the system's.

A linker binds each function to the newest version that it finds. So it is first shown stubs that
have the versions of glibc 2.28, in the libraries where 2.28 had them. Zig does that for all of
glibc, but takes many seconds the first time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

VERSION = "2.28"
_FIRST_VERSIONS = {"x86_64": "2.2.5", "aarch64": "2.17"}

# The stub hides the real libm, so it needs whatever LLVM may call.
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2
    expm1 fabs floor fma fmax fmin fmod frexp hypot ldexp llrint llround log log10 log1p log2 lrint
    lround modf nearbyint nextafter pow remainder rint round sin sincos sinh sqrt tan tanh trunc
"""
_LATER_VERSIONS = {
    "2.25": ["roundeven", "roundevenf"],
    "2.27": ["expf", "exp2f", "logf", "log2f", "powf"],
}
# Later releases moved these into libc.so.6.
_THREADS = """
    attr_setstacksize create detach getspecific join key_create key_delete mutex_trylock once
    setspecific sigmask
"""
_LOADER = "dladdr dlclose dlerror dlopen dlsym"


@dataclass(frozen=True)
class Stub:
    name: str
    functions: dict[str, list[str]]  # by version

    @property
    def source(self) -> str:
        names = (name for names in self.functions.values() for name in names)
        return "".join(f"void {name}(void) {{}}\n" for name in names)

    @property
    def version_script(self) -> str:
        return "".join(
            f"GLIBC_{version} {{ {'; '.join(names)}; }};\n"
            for version, names in self.functions.items()
        )


def stubs(family: str) -> Iterator[Stub]:
    first = _FIRST_VERSIONS[family]
    later = {name for names in _LATER_VERSIONS.values() for name in names}
    math = [name + suffix for name in _MATH.split() for suffix in ("", "f")]
    yield Stub("libm.so.6", {first: [n for n in math if n not in later]} | _LATER_VERSIONS)
    yield Stub("libpthread.so.0", {first: [f"pthread_{name}" for name in _THREADS.split()]})
    yield Stub("libdl.so.2", {first: _LOADER.split()})
