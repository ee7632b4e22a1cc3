"""Facts about the host."""

import os
import platform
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
