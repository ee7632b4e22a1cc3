"""Facts about the host."""

import math
import os
import platform
import re
import resource
from functools import cache
from pathlib import Path

from nnbench.errors import UsageError

CONTROL_GROUP = Path("/sys/fs/cgroup")
OLD_CPU_QUOTA, OLD_MEMORY_LIMIT = ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"), "memory/memory.limit_in_bytes"


@cache
def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def container_limit(*files: str) -> list[int]:
    """The numbers in these files of the control group: none if there is no such controller, or no limit."""
    try:
        return [int(word) for file in files for word in (CONTROL_GROUP / file).read_text().split()]
    except (OSError, ValueError):
        return []


@cache
def usable_cores() -> int:
    """Within a container's quota too, or threads that wait for each other are throttled in turn."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = container_limit("cpu.max") or container_limit(*OLD_CPU_QUOTA) or (-1, 1)
    return min(cores, math.ceil(quota / period)) if quota > 0 else cores


def thread_count() -> int:
    """How many threads every CPU implementation uses."""
    wanted = os.environ.get("NNBENCH_THREADS")
    if wanted and not re.fullmatch("[1-9][0-9]{0,3}", wanted):
        raise UsageError(f"NNBENCH_THREADS={wanted}: expected a number from 1 to 9999")
    return int(wanted or usable_cores())


def available_memory() -> int:
    """In bytes, within the limits of a container and of ulimit."""
    import psutil

    caps = [psutil.virtual_memory().available, *container_limit("memory.max"), *container_limit(OLD_MEMORY_LIMIT)]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        caps.append(address_space)
    return min(caps)
