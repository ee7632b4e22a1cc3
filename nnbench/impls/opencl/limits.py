"""Measures what an OpenCL device can do at best."""

import statistics
from pathlib import Path
from typing import Any

import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group, with_groups_that_fit
from nnbench.impls.opencl.lstm.tiles.sm90a import retargeted
from nnbench.limits import WORKING_SETS, Limits

SAMPLE = 300e-6  # seconds
MOST_CALLS = 32  # in a sample
SHAPES = {"gpu": ((256, 1), (128, 4), (256, 8)), "cpu": ((1, 128),)}  # items in a group, and vectors for each
CHUNK = {"gpu": 16, "cpu": 64}  # bytes in a vector
CHAINS, ROUNDS = 12, 1024


def seconds(device: ClDevice, program: cl.Program, name: str, items: int, group: int, *arguments: Any) -> float:
    """Of one launch among many, as a test's kernels are timed."""
    call = ClCall(device, {})
    call.launch(program, name, (items,), (group,), *arguments)
    calls = min(MOST_CALLS, int(SAMPLE / min(call.seconds(1), call.seconds(1))) + 1)
    return statistics.median(call.seconds(calls) for _ in range(3)) / calls


def measure(device: ClDevice) -> Limits:
    return with_groups_that_fit(device, measure_in_groups)


def measure_in_groups(device: ClDevice) -> Limits:
    handle, chunk = device.handle, CHUNK[device.kind]
    lanes, units = handle.native_vector_width_float if device.kind == "cpu" else 1, handle.max_compute_units
    defines = {"LANES": lanes, "CHAINS": CHAINS}
    shapes = [(fitted_group(device, group), vectors) for group, vectors in SHAPES[device.kind]]
    programs = {
        (group, vectors): device.program(
            Path(__file__).with_suffix(".cl"), defines | {"GROUP": group, "VECTORS": vectors}
        )
        for group, vectors in shapes
    }
    (group, _), program = next(iter(programs.items()))
    sizes = [size for size in WORKING_SETS if size <= handle.max_mem_alloc_size]
    memory = ClCall(device, {})
    src, dst = memory.scratch(sizes[-1]), memory.scratch(sizes[-1] // 2)
    memory.launch(program, "scramble", (sizes[-1] // 4,), None, src)
    memory.run()

    def rate(name: str, size: int, read: int) -> float:
        return size / min(
            seconds(device, program, name, read // (chunk * vectors), group, src, dst)
            for (group, vectors), program in programs.items()
            if read >= chunk * group * vectors
        )

    read = {size: rate("read", size, size) for size in sizes}
    copy = {size: rate("copy", size, size // 2) for size in sizes}
    items = units * (64 if device.kind == "cpu" else 8192)
    plain = (
        2 * CHAINS * lanes * ROUNDS * items / seconds(device, program, "multiply_add", items, group, dst, 0.5, ROUNDS)
    )
    tensor = 0.0
    if device.ptx == 90:
        items = 512 * units
        operations = items // 128 * ROUNDS * 4 * (2 * 64 * 128 * 16)
        tensor = operations / seconds(device, retargeted(program), "tensor_product", items, 256, dst, ROUNDS)
    # Three products of 16-bit halves are as accurate as one in f32.
    peak = {"f32": max(plain, tensor / 3), "f16": max(plain, tensor), "bf16": max(plain, tensor)}
    return Limits(read, copy, peak, seconds(device, program, "nothing", group, group))
