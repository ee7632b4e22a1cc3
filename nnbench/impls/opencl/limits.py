"""Measures what an OpenCL device can do at best, with the kernels of limits.cl."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group, with_groups_that_fit
from nnbench.impls.opencl.levels import HOPPER
from nnbench.impls.opencl.recurrent.ptx import retargeted
from nnbench.impls.opencl.replay.mirror import cuda_card
from nnbench.limits import WORKING_SETS, Limits

SOURCE = Path(__file__).with_suffix(".cl")
SAMPLE_SECONDS = 300e-6
SAMPLES = 3
MOST_CALLS = 256  # in a sample

# The rates of memory are the best of several shapes. Each is the items in a group, the vectors for an item, and a
# hint to the cache. With any hint, more of a working set stays in a cache that is too small for it.
SHAPES = {
    "gpu": (
        (256, 1, "NONE"),
        (256, 4, "NONE"),
        (256, 8, "NONE"),
        (256, 2, "EVICT_FIRST"),
        (128, 1, "EVICT_STORES_FIRST"),
        (256, 1, "EVICT_LAST"),
        (128, 2, "EVICT_LAST"),
    ),
    "cpu": ((1, 128, "NONE"),),
}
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


def seconds(call: ClCall, program: cl.Program, name: str, items: int, group: int, *arguments: Any) -> float:
    """Returns the time of one launch among many, as a test's kernels are timed."""
    call.take_launches()
    call.launch(program, name, (items,), (group,), *arguments)
    estimate = min(call.seconds(1), call.seconds(1))  # the first may include a compilation
    calls = min(MOST_CALLS, int(SAMPLE_SECONDS / estimate) + 1)
    return min(call.seconds(calls) for _ in range(SAMPLES)) / calls


def best_seconds(call: ClCall, variants: list[Variant], name: str, size: int, *buffers: cl.Buffer) -> float:
    """Returns the least time in which the kernel reads `size` bytes."""
    times = []
    for program, group, vectors in variants:
        items = size // (VECTOR_BYTES[call.device.kind] * vectors)
        if items >= group:
            times.append(seconds(call, program, name, items, group, *buffers))
    return min(times)


def tensor_core_rate(call: ClCall, program: cl.Program, out: cl.Buffer) -> float:
    device = call.device
    if device.ptx != HOPPER:
        return 0.0
    warpgroups = WARPGROUPS_PER_UNIT * device.handle.max_compute_units
    operations = warpgroups * ROUNDS * WGMMAS_PER_ROUND * WGMMA_OPERATIONS
    items = warpgroups * WARPGROUP
    group = WARPGROUPS_PER_GROUP * WARPGROUP
    return operations / seconds(call, retargeted(program), "tensor_product", items, group, out, ROUNDS)


def least_launch(device: ClDevice, own_launch: float) -> float:
    """On NVIDIA's cards, the kernels of a CUDA graph follow each other more closely than OpenCL's."""
    if device.compute_capability:
        with suppress(ValueError, AttributeError, RuntimeError):  # CUDA lacks the card, or is too old, or fails
            return min(own_launch, cuda_card(device.hardware_id).graph_launch_seconds())
    return own_launch


def measure_in_groups(device: ClDevice) -> Limits:
    handle = device.handle
    lanes = device.lanes if device.kind == "cpu" else 1
    variants = []
    for wanted, vectors, hint in SHAPES[device.kind]:
        group = fitted_group(device, wanted)
        defines = {"LANES": lanes, "CHAINS": CHAINS, "GROUP": group, "VECTORS": vectors, "HINT": hint}
        variants.append(Variant(device.program(SOURCE, defines), group, vectors))
    program, group, _ = variants[0]

    # Half of a copy's working set is read, and half is written.
    sizes = [size for size in WORKING_SETS if size <= handle.max_mem_alloc_size]
    call = ClCall(device, {})
    src = call.scratch(sizes[-1])
    dst = call.scratch(sizes[-1] // 2)
    call.launch(program, "scramble", (sizes[-1] // WORD_BYTES,), None, src)
    call.run()

    # A time includes the gap before the next launch. Where another way to launch has a shorter gap, that one counts.
    own_launch = seconds(call, program, "nothing", group, group)
    launch = least_launch(device, own_launch)

    def rate(name: str, size: int, read_bytes: int) -> float:
        return size / (launch + max(0, best_seconds(call, variants, name, read_bytes, src, dst) - own_launch))

    read = {size: rate("read", size, size) for size in sizes}
    copy = {size: rate("copy", size, size // 2) for size in sizes}

    items = handle.max_compute_units * ITEMS_PER_UNIT[device.kind]
    operations = 2 * CHAINS * lanes * ROUNDS * items
    vector_rate = operations / seconds(call, program, "multiply_add", items, group, dst, 0.5, ROUNDS)
    tensor_rate = tensor_core_rate(call, program, dst)
    peak = {
        "f32": max(vector_rate, tensor_rate / PRODUCTS_FOR_F32),
        "f16": max(vector_rate, tensor_rate),
        "bf16": max(vector_rate, tensor_rate),
    }
    return Limits(read, copy, peak, launch, vector_rate)


def measure(device: ClDevice) -> Limits:
    return with_groups_that_fit(device, measure_in_groups)
