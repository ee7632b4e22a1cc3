"""Measures what an OpenCL device can do at best, with the kernels of limits.cl."""

import statistics
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group, with_groups_that_fit
from nnbench.impls.opencl.levels import HOPPER
from nnbench.impls.opencl.recurrent.ptx import retargeted
from nnbench.limits import WORKING_SETS, Limits

SOURCE = Path(__file__).with_suffix(".cl")
SAMPLE_SECONDS = 300e-6
SAMPLES = 3
MOST_CALLS = 32  # in a sample

# The rates of memory are the best of several shapes. Each is the items in a group, and the vectors for an item.
SHAPES = {"gpu": ((256, 1), (128, 4), (256, 8)), "cpu": ((1, 128),)}
VECTOR_BYTES = {"gpu": 16, "cpu": 64}
WORD_BYTES = 4

ITEMS_PER_UNIT = {"gpu": 8192, "cpu": 64}
CHAINS = 12  # independent multiply-adds, which hide each other's latency
ROUNDS = 1024

WARPGROUP = 128  # items
WARPGROUPS_PER_GROUP = 2
WARPGROUPS_PER_UNIT = 4
WGMMAS_PER_ROUND = 4
WGMMA_OPERATIONS = 2 * 64 * 128 * 16
PRODUCTS_FOR_F32 = 3  # that many products of 16-bit halves are as accurate as one in f32


class Variant(NamedTuple):
    program: cl.Program
    group: int
    vectors: int


def seconds(device: ClDevice, program: cl.Program, name: str, items: int, group: int, *arguments: Any) -> float:
    """Returns the time of one launch among many, as a test's kernels are timed."""
    call = ClCall(device, {})
    call.launch(program, name, (items,), (group,), *arguments)
    estimate = min(call.seconds(1), call.seconds(1))  # the first may include a compilation
    calls = min(MOST_CALLS, int(SAMPLE_SECONDS / estimate) + 1)
    return statistics.median(call.seconds(calls) for _ in range(SAMPLES)) / calls


def best_seconds(device: ClDevice, variants: list[Variant], name: str, size: int, *buffers: cl.Buffer) -> float:
    """Returns the least time in which the kernel reads `size` bytes."""
    times = []
    for program, group, vectors in variants:
        items = size // (VECTOR_BYTES[device.kind] * vectors)
        if items >= group:
            times.append(seconds(device, program, name, items, group, *buffers))
    return min(times)


def tensor_core_rate(device: ClDevice, program: cl.Program, out: cl.Buffer) -> float:
    if device.ptx != HOPPER:
        return 0.0
    warpgroups = WARPGROUPS_PER_UNIT * device.handle.max_compute_units
    operations = warpgroups * ROUNDS * WGMMAS_PER_ROUND * WGMMA_OPERATIONS
    items = warpgroups * WARPGROUP
    group = WARPGROUPS_PER_GROUP * WARPGROUP
    return operations / seconds(device, retargeted(program), "tensor_product", items, group, out, ROUNDS)


def measure_in_groups(device: ClDevice) -> Limits:
    handle = device.handle
    lanes = handle.native_vector_width_float if device.kind == "cpu" else 1
    variants = []
    for wanted, vectors in SHAPES[device.kind]:
        group = fitted_group(device, wanted)
        defines = {"LANES": lanes, "CHAINS": CHAINS, "GROUP": group, "VECTORS": vectors}
        variants.append(Variant(device.program(SOURCE, defines), group, vectors))
    program, group, _ = variants[0]

    # Half of a copy's working set is read, and half is written.
    sizes = [size for size in WORKING_SETS if size <= handle.max_mem_alloc_size]
    memory = ClCall(device, {})
    src = memory.scratch(sizes[-1])
    dst = memory.scratch(sizes[-1] // 2)
    memory.launch(program, "scramble", (sizes[-1] // WORD_BYTES,), None, src)
    memory.run()
    read = {size: size / best_seconds(device, variants, "read", size, src, dst) for size in sizes}
    copy = {size: size / best_seconds(device, variants, "copy", size // 2, src, dst) for size in sizes}

    items = handle.max_compute_units * ITEMS_PER_UNIT[device.kind]
    operations = 2 * CHAINS * lanes * ROUNDS * items
    vector_rate = operations / seconds(device, program, "multiply_add", items, group, dst, 0.5, ROUNDS)
    tensor_rate = tensor_core_rate(device, program, dst)
    peak = {
        "f32": max(vector_rate, tensor_rate / PRODUCTS_FOR_F32),
        "f16": max(vector_rate, tensor_rate),
        "bf16": max(vector_rate, tensor_rate),
    }
    return Limits(read, copy, peak, seconds(device, program, "nothing", group, group))


def measure(device: ClDevice) -> Limits:
    return with_groups_that_fit(device, measure_in_groups)
