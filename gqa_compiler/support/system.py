"""Everything that the package needs from Linux. targets/native/glue/system.c is the same for C."""

from __future__ import annotations

import ctypes
import fcntl
import itertools
import math
import os
import platform
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

NAME, FAMILY = platform.system().lower(), platform.machine()

_loads = itertools.count()


@contextmanager
def locked_folder(folder: Path, *, exclusive: bool) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):  # some network file systems lock no folders
            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            held.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # a forked child shares the handle
        yield


class MemoryFile:
    """A file that nothing can change, with a path in this process only."""

    def __init__(self, name: str, chunks: Iterable[bytes]) -> None:
        self._handle = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        weakref.finalize(self, os.close, self._handle).atexit = False
        with os.fdopen(self._handle, "wb", closefd=False) as file:
            file.writelines(chunks)
        fcntl.fcntl(self._handle, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK)

    def new_path(self) -> str:
        """Spelled anew each time: the loader knows a library by its path, and handles recur."""
        detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_loads):b}")
        return f"/proc/self/fd/{detour}{self._handle}"


def load_library(name: str, content: bytes) -> ctypes.CDLL:
    """From memory, so that neither a file's later fate nor a $ORIGIN in its path matters."""
    file = MemoryFile(name, [content])
    return ctypes.CDLL(file.new_path())


def unload_library(library: ctypes.CDLL) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))


def processor_description() -> str:
    """The processor's name and flags, among other words."""
    return Path("/proc/cpuinfo").read_text()


def last_level_cache_bytes() -> int:
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(f.read_text().strip().removesuffix("K")) << 10 for f in files), default=1 << 25)


def usable_cores() -> int:
    """Threads beyond a container's CPU limit use it up early, and then all of them wait."""
    return math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota()))


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or a container's limit if that is lower."""
    lowest = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for folder, is_version_1 in _control_groups(root, "memory"):
        file = folder / ("memory.limit_in_bytes" if is_version_1 else "memory.max")
        with suppress(OSError, ValueError):  # no such group here, or "max"
            lowest = min(lowest, int(file.read_text()))
    return lowest


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores: the lowest limit of this process's control group and those above it."""
    lowest = math.inf
    for folder, is_version_1 in _control_groups(root, "cpu"):
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_version_1 else ["cpu.max"]
        lowest = min(lowest, _limit([folder / name for name in files]))
    return lowest


def _control_groups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Version 2 names no controllers. A container may see its own group as the top.
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(group.lstrip("/"))
                for level in (own, *own.parents):
                    yield root / "sys/fs/cgroup" / controllers / level, bool(controllers)


def _limit(files: list[Path]) -> float:
    try:
        quota, period = map(int, " ".join(path.read_text() for path in files).split())
    except (OSError, ValueError):  # no such group here, or "max"
        return math.inf
    return quota / period if quota > 0 else math.inf
