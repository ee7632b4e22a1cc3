"""Opens the device that --engine names, once it has shown that it can build a kernel."""

import hashlib
import os
import platform
import shutil
from contextlib import suppress

import pyopencl as cl

from nnbench.errors import Unavailable
from nnbench.impls._sources.compiling import BuildError
from nnbench.impls.opencl import discovery
from nnbench.impls.opencl.caches import lack_of_room, repair_caches
from nnbench.impls.opencl.device import FOLDER, ClDevice, read_source
from nnbench.impls.opencl.knobs import Knobs
from nnbench.impls.opencl.levels import level_for, may_replay, usable_units
from nnbench.impls.opencl.native import device_uuid
from nnbench.paths import cache_folder
from nnbench.plugin import Engine

SUB_GROUP_EXTENSIONS = {"cl_khr_subgroups", "cl_intel_subgroups"}
TOO_OLD = "OpenCL C 1.0", "OpenCL C 1.1"
GPU_REMEDY = "install the GPU's OpenCL driver"
POCL_WITH_LINKER = [7, 2]  # from this version on, the wheel needs no ld


def cpu_remedy() -> str:
    """The PoCL wheel is no remedy, since it comes with nnbench where it exists."""
    pocl = "install PoCL 7 or later (conda-forge has it), and name its etc/OpenCL/vendors folder in OCL_ICD_VENDORS"
    if platform.machine() == "x86_64":
        return f"for OpenCL on the CPU, run pip install intel-opencl-rt intel-cmplr-lib-rt; or {pocl}"
    return f"for OpenCL on the CPU, {pocl}"


def describe(handle: cl.Device) -> ClDevice:
    """Reads the device's limits, and gives it a context and a queue."""
    name = handle.name.strip()
    kind = discovery.kind_of(handle)
    vendor = discovery.vendor_of(handle)
    compute_capability = discovery.compute_capability(handle)
    level = level_for(compute_capability)
    compute_units = usable_units(handle.max_compute_units)
    # Mesa's llvmpipe imitates a GPU on the CPU. It runs the kernels' GPU forms, and miscompiles their serial ones.
    knobs = Knobs("gpu" if name.startswith("llvmpipe") else kind, vendor, name)

    driver = f"{vendor} {handle.driver_version}".strip()
    versions = {"pyopencl": cl.VERSION_TEXT, "driver": driver, "level": level.name, **knobs.versions}
    replays = may_replay(level)
    if replays:
        versions["launch"] = "graph"
    if compute_units < handle.max_compute_units:
        versions["compute_units"] = str(compute_units)
    if os.environ.get("PYOPENCL_BUILD_OPTIONS"):
        versions["PYOPENCL_BUILD_OPTIONS"] = os.environ["PYOPENCL_BUILD_OPTIONS"]

    context = cl.Context([handle])
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return ClDevice(
        name,
        kind,
        versions,
        hardware_id=device_uuid(handle) if kind == "gpu" else "",
        handle=handle,
        context=context,
        queue=cl.CommandQueue(context, properties=profiling) if kind == "gpu" else cl.CommandQueue(context),
        vendor=vendor,
        compute_capability=compute_capability,
        knobs=knobs,
        level=level.name,
        ptx=level.ptx,
        max_group_size=min(level.max_group_size, handle.max_work_group_size, handle.max_work_item_sizes[0]),
        local_bytes=level.local_bytes if level.ptx else min(level.local_bytes, handle.local_mem_size),
        compute_units=compute_units,
        lanes=handle.native_vector_width_float,
        replays=replays,
        sub_groups=bool(SUB_GROUP_EXTENSIONS.intersection(handle.extensions.split())),
    )


def try_a_build(device: ClDevice) -> None:
    """Raises BuildError. A success is remembered for the driver and the device, so that a warm start skips this."""
    handle = device.handle
    source = read_source(FOLDER / "delay.cl")
    identity = (handle.platform.version, handle.version, device.name, device.versions, device.preamble)
    passed = cache_folder() / "opencl" / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    if os.path.exists(passed):  # noqa: PTH110 (pathlib's raises in a folder that cannot be read)
        return
    repair_caches()
    device.build(source)
    with suppress(OSError):  # then it is tried again next time
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()


def lacks_linker(device: ClDevice) -> bool:
    is_pocl_cpu = device.vendor == "pocl" and device.kind == "cpu"
    return is_pocl_cpu and discovery.pocl_version(device.handle) < POCL_WITH_LINKER and not shutil.which("ld")


def open_handle(handle: cl.Device) -> ClDevice:
    """Raises Unavailable with the reason why the device cannot run our kernels."""
    if not handle.compiler_available:
        raise Unavailable("its driver has no compiler")
    if handle.opencl_c_version.startswith(TOO_OLD):
        raise Unavailable(f"it has {handle.opencl_c_version.strip()}, and the kernels need 1.2")
    try:
        device = describe(handle)
        if lacks_linker(device):
            raise Unavailable("this PoCL needs the linker ld on PATH: install binutils")
        obstacle = lack_of_room(device.vendor)
        if obstacle:
            raise Unavailable(obstacle)
        try_a_build(device)
    except (BuildError, cl.Error) as error:
        first_line, _, _ = str(error).partition("\n")
        remedy = cpu_remedy() if discovery.kind_of(handle) == "cpu" else "update the GPU's OpenCL driver"
        raise Unavailable(f"it cannot build a kernel ({first_line}): {remedy}") from None
    return device


def candidates(engine: Engine) -> tuple[list[cl.Device], int]:
    """The devices that the engine may mean, from the best, and the number that the first working one has."""
    devices = discovery.all_devices()
    if engine.kind == "cpu":
        return discovery.cpus(devices), 0
    if engine.kind is None:
        has_gpu = any(discovery.kind_of(handle) == "gpu" for handle in devices)
        cards = [card for card in discovery.cuda_cards(devices) if card] if has_gpu else []
        return [*cards, *discovery.other_gpus(devices), *discovery.cpus(devices)], 0
    numbered = discovery.cuda_cards(devices)
    if engine.index >= len(numbered):
        return discovery.other_gpus(devices), len(numbered)
    card = numbered[engine.index]
    if card is None:
        remedy = "install NVIDIA's OpenCL driver, and name libnvidia-opencl.so.1 in /etc/OpenCL/vendors/nvidia.icd"
        raise Unavailable(f"gpu:{engine.index} is one of CUDA's cards, but OpenCL does not find it: {remedy}")
    return [card], engine.index


def open_device(engine: Engine) -> ClDevice:
    """A device that does not work takes no number, unless it is one of CUDA's, so it cannot hide one that does."""
    handles, number = candidates(engine)
    refusals = []
    for handle in handles:
        try:
            device = open_handle(handle)
        except Unavailable as refusal:
            refusals.append(f"{handle.name.strip()} on {handle.platform.name}: {refusal}")
            continue
        if number == engine.index:
            return device
        number += 1
    if number and (len(refusals) < len(handles) or not handles):
        raise Unavailable(f"no OpenCL device {engine}: the last is {engine.kind}:{number - 1}")
    if refusals:
        raise Unavailable(f"no OpenCL device works. {'. '.join(refusals)}")
    if engine.kind == "gpu":
        raise Unavailable(f"no OpenCL GPU: {GPU_REMEDY}")
    raise Unavailable(f"no OpenCL platform: {GPU_REMEDY}, or {cpu_remedy()}")
