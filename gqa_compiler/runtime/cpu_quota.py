"""A container's CPU limit. Threads beyond it use it up early, and then all of them wait."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores: the lowest limit of this process's control group and those above it."""
    lowest = math.inf
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 2 names no controllers. A container may see its own group as the top.
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            own = PurePosixPath(group.lstrip("/"))
            for level in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / controllers / level
                lowest = min(lowest, _limit([folder / name for name in files]))
    return lowest


def _limit(files: list[Path]) -> float:
    try:
        quota, period = map(int, " ".join(path.read_text() for path in files).split())
    except (OSError, ValueError):  # no such group here, or "max"
        return math.inf
    return quota / period if quota > 0 else math.inf
