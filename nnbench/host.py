"""Facts about the host."""

import math
import os
import platform
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from nnbench.errors import UsageError

CONTROL_GROUP = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")


@cache
def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and of all groups above them, each of which may set a limit.

    A container's limit is on the root that it sees, whereas Slurm's and systemd's are on groups further down.
    """
    lines = MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else []
    # Version 2 has one tree, whose line names no controller. Version 1 has a tree for each controller.
    groups = {"": "/", controller: "/"}
    for line in lines:
        _, controllers, group = line.split(":", 2)
        for tree in groups.keys() & controllers.split(","):
            groups[tree] = group
    for tree, group in groups.items():
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            yield CONTROL_GROUP / tree / folder


def group_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group that has them and sets a limit in them."""
    for folder in control_groups(controller):
        with suppress(OSError, ValueError):  # no limit is written as the word max, or as -1
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if numbers and min(numbers) > 0:
                yield numbers


@cache
def usable_cores() -> int:
    """The count keeps within the CPU quotas, or threads that wait for each other would be throttled in turn."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*group_limits("cpu", "cpu.max"), *group_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def thread_count() -> int:
    """How many threads every CPU implementation uses."""
    wanted = os.environ.get("NNBENCH_THREADS")
    if wanted and not re.fullmatch("[1-9][0-9]{0,3}", wanted):
        raise UsageError(f"NNBENCH_THREADS={wanted}: expected a number from 1 to 9999")
    return int(wanted or usable_cores())


@cache
def group_memory_limits() -> list[int]:
    return [limit for file in ("memory.max", "memory.limit_in_bytes") for (limit,) in group_limits("memory", file)]


def available_memory() -> int:
    """In bytes, within the limits of the control groups and of ulimit."""
    import psutil

    caps = [psutil.virtual_memory().available, *group_memory_limits()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        caps.append(address_space)
    return min(caps)
