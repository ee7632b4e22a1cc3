"""Finds the OpenCL devices, and puts them in the order in which --engine numbers them."""

import ctypes
import importlib.metadata
import os
import re
import uuid
from contextlib import suppress

import pyopencl as cl

from nnbench.host import thread_count
from nnbench.impls.opencl.native import UUID_BYTES, device_uuid

VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
# PoCL's variable by its old and its new name, and that of Intel's runtime.
THREAD_VARIABLES = "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "DPCPP_CPU_NUM_CUS"


def kind_of(handle: cl.Device) -> str:
    return "gpu" if handle.type & cl.device_type.GPU else "cpu"


def vendor_of(handle: cl.Device) -> str:
    return "pocl" if handle.platform.name == "Portable Computing Language" else VENDORS.get(handle.vendor_id, "")


def pocl_version(handle: cl.Device) -> list[int]:
    """It is empty for another driver."""
    numbers = re.findall(r"\d+", handle.driver_version) if vendor_of(handle) == "pocl" else []
    return list(map(int, numbers))


def compute_capability(handle: cl.Device) -> int:
    """It is 90 for Hopper, for example, and 0 for a device that NVIDIA's own driver does not run."""
    if vendor_of(handle) != "nvidia" or "cl_nv_device_attribute_query" not in handle.extensions:
        return 0
    return 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv


def configure_drivers() -> None:
    """The drivers read these variables when they are loaded."""
    for name in THREAD_VARIABLES:
        os.environ.setdefault(name, str(thread_count()))
    # PoCL's threads sleep between launches, and often wake on one core. It can pin them only to cores 0, 1, ...
    if hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) == set(range(thread_count())):
        os.environ.setdefault("POCL_AFFINITY", "1")
    # The wheel of Intel's runtime does not register its library with the loader.
    with suppress(importlib.metadata.PackageNotFoundError):
        library = importlib.metadata.distribution("intel-opencl-rt").locate_file("../../libintelocl.so")
        os.environ.setdefault("OCL_ICD_FILENAMES", str(library))


def all_devices() -> list[cl.Device]:
    configure_drivers()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found = []
    for platform in platforms:
        with suppress(cl.Error):  # a broken driver must not hide the others
            found += [handle for handle in platform.get_devices() if handle.available]
    return found


def cuda_uuids() -> list[str]:
    """NVIDIA's cards as CUDA, and so PyTorch, numbers them. CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER apply."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        get_uuid = cuda.cuDeviceGetUuid_v2
    except (OSError, AttributeError):
        return []
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    uuids = []
    for ordinal in range(count.value):
        card = ctypes.c_int()
        answer = ctypes.create_string_buffer(UUID_BYTES)
        cuda.cuDeviceGet(ctypes.byref(card), ordinal)
        get_uuid(answer, card)
        uuids.append(str(uuid.UUID(bytes=answer.raw)))
    return uuids


def cuda_cards(devices: list[cl.Device]) -> list[cl.Device | None]:
    """NVIDIA's cards take the first numbers, in CUDA's order, so that gpu:N is the same card for PyTorch.

    None stands for a card that CUDA has and OpenCL lacks, as is common in containers.
    """
    cards: list[cl.Device | None] = [handle for handle in devices if compute_capability(handle)]
    if len(cards) == 1:  # this spares starting CUDA, whose choice of visible cards NVIDIA's OpenCL follows
        return cards
    by_uuid = {device_uuid(handle): handle for handle in cards if handle}
    uuids = cuda_uuids()
    if cards and not by_uuid.keys() & uuids:  # an old driver tells no UUIDs, and its own order must do
        return cards
    return [by_uuid.get(card) for card in uuids]


def other_gpus(devices: list[cl.Device]) -> list[cl.Device]:
    """Discrete ones come first. Compute units differ too much between vendors to rank by them alone."""
    gpus = [handle for handle in devices if kind_of(handle) == "gpu" and not compute_capability(handle)]
    return sorted(gpus, key=lambda gpu: (gpu.host_unified_memory, -gpu.max_compute_units * gpu.max_clock_frequency))


def cpus(devices: list[cl.Device]) -> list[cl.Device]:
    """The newest PoCL comes first, since the shipped knobs were chosen on it."""
    found = [handle for handle in devices if kind_of(handle) == "cpu"]
    return sorted(found, key=pocl_version, reverse=True)
