"""Launches a kernel of slots.cl on any number of jobs."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.groups import fitted_group

SLOTS = 8


class Job(NamedTuple):
    groups: int
    struct: Any
    buffers: tuple[cl.Buffer | None, ...]  # one for each of the kernel's SLOTS


def moving_group(call: ClCall, knob: str) -> int:
    return fitted_group(call.device, call.device.knobs("lstm_moving")[knob])


def launch_jobs(call: ClCall, program: cl.Program, name: str, group: int, jobs: Sequence[Job], *arguments: Any) -> None:
    for first in range(0, len(jobs), SLOTS):
        some = jobs[first : first + SLOTS]
        ends = list(accumulate(job.groups for job in some))
        structs = np.array([job.struct for job in some])
        empty = [None] * (SLOTS - len(some))
        slots = [buffer for kind in zip(*(job.buffers for job in some), strict=True) for buffer in (*kind, *empty)]
        tables = call.constant(np.array(ends, np.uint32)), call.constant(structs)
        call.launch(program, name, (ends[-1] * group,), (group,), *tables, *slots, *arguments)
