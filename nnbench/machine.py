"""Facts about the host."""

import os
import platform
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def thread_count() -> int:
    """How many threads every CPU implementation uses: NNBENCH_THREADS, else the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("NNBENCH_THREADS") or cores))


def available_memory() -> int:
    """In bytes, within the limits of a container and of ulimit."""
    import psutil

    caps = [psutil.virtual_memory().available]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        caps.append(address_space)
    for limit in "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError):  # no such controller, or no limit
            caps.append(int(Path(limit).read_text()))
    return min(caps)
