"""What our kernels may use of a device. NNBENCH_OPENCL_LEVEL and NNBENCH_OPENCL_UNITS make it act as a lesser one."""

import os
import re
from typing import NamedTuple

from nnbench.errors import UsageError

KIB = 1024
AMPERE = 80  # NVIDIA's compute capabilities
HOPPER = 90


class Level(NamedTuple):
    name: str
    ptx: int  # the compute capability whose instructions may be used; 0 for no inline assembly
    max_group_size: int
    local_bytes: int


# Each level includes those before it. NVIDIA's driver reports 48 KiB of local memory for every card, so the sizes
# are those that the CUDA Programming Guide gives for a thread block: the least from Ampere on, and Hopper's.
PLAIN = Level("plain", 0, 256, 32 * KIB)
SM80 = Level("sm80", AMPERE, 1024, 99 * KIB)
SM90 = Level("sm90", HOPPER, 1024, 227 * KIB)
LEVELS = {level.name: level for level in (PLAIN, SM80, SM90)}


def highest_allowed() -> Level:
    name = os.environ.get("NNBENCH_OPENCL_LEVEL") or SM90.name
    if name not in LEVELS:
        raise UsageError(f"NNBENCH_OPENCL_LEVEL={name}: expected one of {', '.join(LEVELS)}")
    return LEVELS[name]


def level_for(compute_capability: int) -> Level:
    """The capability is 0 for a device that is not NVIDIA's. Cards after Hopper lack its wgmma instructions."""
    if compute_capability == HOPPER:
        own = SM90
    elif compute_capability >= AMPERE:
        own = SM80
    else:
        own = PLAIN
    return min(own, highest_allowed(), key=lambda level: level.ptx)


def may_replay(level: Level) -> bool:
    """Whether kernels are timed in a CUDA graph, rather than in OpenCL's queue."""
    launch = os.environ.get("NNBENCH_OPENCL_LAUNCH") or "graph"
    if launch not in ("graph", "queue"):
        raise UsageError(f"NNBENCH_OPENCL_LAUNCH={launch}: expected graph or queue")
    return launch == "graph" and level is not PLAIN


def usable_units(compute_units: int) -> int:
    wanted = os.environ.get("NNBENCH_OPENCL_UNITS")
    if not wanted:
        return compute_units
    if not re.fullmatch("[1-9][0-9]{0,3}", wanted):
        raise UsageError(f"NNBENCH_OPENCL_UNITS={wanted}: expected a number from 1 to 9999")
    return min(compute_units, int(wanted))
