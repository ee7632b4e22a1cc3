"""Keeps the pool's workers off the caller's processor.

In a virtual machine, Linux tends to wake a thread on the processor of the one that wakes it, and leaves both there for
many milliseconds. A kernel then runs at the speed of one thread.
"""

import os
import sys

from nnbench.impls.numba.simd.arithmetic import splat
from nnbench.impls.numba.simd.control import branch
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import INT32, Value, call

IS_LINUX = sys.platform == "linux"
UNKNOWN_CPU = -1
MASK_BYTES = 128  # of a cpu_set_t
THIS_THREAD = 0


def has_cpus_for(threads: int) -> bool:
    return IS_LINUX and threads <= len(os.sched_getaffinity(THIS_THREAD))


@traced
def current_cpu() -> Value:
    if not IS_LINUX:
        return splat(UNKNOWN_CPU, 1, "s64")
    return Value(call("sched_getcpu", INT32), "s32").cast("s64")


@traced
def keep_off(thread_id: Value, cpu: Value) -> None:
    """Let a thread run wherever this one may, except on that processor. If none is left, nothing changes."""

    def narrow_mask() -> None:
        mask[cpu // 8] = mask[cpu // 8] & ((splat(1, 1, "s64") << cpu % 8) ^ 0xFF)
        call("sched_setaffinity", INT32, thread_id.cast("s32").code, size, mask.code)

    if IS_LINUX:
        mask = stack_array("u8", MASK_BYTES)
        size = splat(MASK_BYTES, 1, "s64").code
        status = Value(call("sched_getaffinity", INT32, INT32(THIS_THREAD), size, mask.code), "s32")
        branch((status == 0) & (cpu != UNKNOWN_CPU), narrow_mask)
