"""Finds an OpenCL device, and builds programs for it."""

import os
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

import pyopencl as cl

from nnbench.errors import Unavailable
from nnbench.impls.opencl.knobs import Knobs, Values
from nnbench.impls.opencl.levels import level_for, usable_units
from nnbench.impls.opencl.native import device_uuid
from nnbench.machine import thread_count
from nnbench.plugin import Device, Engine
from nnbench.tuning import Setting

FOLDER = Path(__file__).parent
NO_PLATFORM = "no OpenCL platform: install your GPU's OpenCL driver, or for the CPU: pip install 'pyopencl[pocl]'"
VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
SUB_GROUP_EXTENSIONS = {"cl_khr_subgroups", "cl_intel_subgroups"}

Defines = Mapping[str, object]


class BuildError(Exception):
    """The compiler's log."""


def expand_includes(path: Path, within: tuple[Path, ...] = ()) -> str:
    """Resolves `#include "x"` here, since drivers' caches miss edits in included files. Line numbers are kept."""
    lines, within = [f'#line 1 "{path.name}"'], (*within, path.resolve())
    for number, line in enumerate(path.read_text(errors="replace").split("\n"), 1):
        found = re.match(r'\s*#\s*include\s*"([^"]+)"', line)
        if found and (included := path.parent / found[1]).is_file():
            text = "" if included.resolve() in within else expand_includes(included, within)
            line = f'{text}\n#line {number + 1} "{path.name}"'
        lines.append(line)
    return "\n".join(lines)


read_source = cache(expand_includes)


def build_log(error: cl.Error) -> str:
    """The compiler's own lines from pyopencl's message, with the first error on top."""
    log = re.sub(r"^.*?Build on [^\n]*\n|\(options: .*", "", str(error), flags=re.DOTALL).strip()
    lines = [re.sub(" <Spelling=.*>:", ":", line) for line in log.splitlines()]
    return "\n".join(lines[next((number for number, line in enumerate(lines) if "error" in line), 0) :])


@dataclass(frozen=True, kw_only=True, eq=False)
class ClDevice(Device):
    handle: cl.Device
    context: cl.Context
    queue: cl.CommandQueue
    knobs: Knobs
    level: str  # plain, sm80 or sm90
    ptx: int  # the compute capability whose inline PTX may be used: 80 or 90, or else 0
    max_group_size: int  # this and the next two are the device's limits, lowered to those of the level
    local_bytes: int
    compute_units: int
    sub_groups: bool
    programs: dict[tuple[object, ...], cl.Program] = field(default_factory=dict)

    def trying(self, setting: Setting) -> Self:
        """The same device, with some knobs set otherwise."""
        trial: dict[str, Values] = {}
        for kernel, knob, value in setting:
            trial.setdefault(kernel, {})[knob] = value
        return replace(self, knobs=Knobs(self.knobs.kind, self.knobs.vendor, self.name, trial))

    def build(self, source: str) -> cl.Program:
        """The source sees everything in common.cl."""
        facts = f"#define PTX {self.ptx}\n#define ON_CPU {int(self.kind == 'cpu')}\n"
        program = cl.Program(self.context, f"{facts}{read_source(FOLDER / 'common.cl')}\n{source}\n")
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program.build(["-w"])
        except cl.RuntimeError as error:
            raise BuildError(build_log(error)) from None
        return program

    def program(self, path: Path, defines: Defines) -> cl.Program:
        """Built once in a process for each set of defines. True and False become 1 and 0."""
        key = (path, *defines.items())
        if key not in self.programs:
            values = {name: int(value) if isinstance(value, bool) else value for name, value in defines.items()}
            lines = [f"#define {name} {value}" for name, value in values.items()]
            self.programs[key] = self.build("\n".join([*lines, read_source(path)]))
        return self.programs[key]


def kind_of(handle: cl.Device) -> str:
    return "gpu" if handle.type & cl.device_type.GPU else "cpu"


def devices_best_first() -> list[cl.Device]:
    for name in "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT":  # its old and its new name
        os.environ.setdefault(name, str(thread_count()))
    # PoCL's threads sleep between launches, and often wake on one core. It can pin them only to cores 0, 1, ...
    if hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) == set(range(thread_count())):
        os.environ.setdefault("POCL_AFFINITY", "1")
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        raise Unavailable(NO_PLATFORM) from None
    found = [handle for platform in platforms for handle in platform.get_devices() if handle.available]
    return sorted(found, key=lambda d: (kind_of(d) != "gpu", -d.max_compute_units * d.max_clock_frequency))


def choose(engine: Engine) -> cl.Device:
    found = [handle for handle in devices_best_first() if engine.kind in (None, kind_of(handle))]
    if engine.index < len(found):
        return found[engine.index]
    if found:
        raise Unavailable(f"no OpenCL device {engine}: the last is {engine.kind}:{len(found) - 1}")
    raise Unavailable("no OpenCL GPU: install the GPU's OpenCL driver" if engine.kind == "gpu" else NO_PLATFORM)


def open_device(engine: Engine) -> ClDevice:
    handle = choose(engine)
    name, kind, platform = handle.name.strip(), kind_of(handle), handle.platform
    vendor = "pocl" if platform.name == "Portable Computing Language" else VENDORS.get(handle.vendor_id, "")
    if vendor == "pocl" and kind == "cpu" and not shutil.which("ld"):
        raise Unavailable("PoCL needs the linker ld on PATH: install binutils")
    extensions = set(handle.extensions.split())
    compute_capability = 0
    if vendor == "nvidia" and "cl_nv_device_attribute_query" in extensions:
        compute_capability = 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv
    level = level_for(compute_capability)
    compute_units = usable_units(handle.max_compute_units)
    knobs = Knobs(kind, vendor, name)
    versions = {"pyopencl": cl.VERSION_TEXT, "driver": f"{vendor} {handle.driver_version}".strip(), **knobs.versions}
    versions["level"] = level.name
    if compute_units < handle.max_compute_units:
        versions["compute_units"] = str(compute_units)
    if options := os.environ.get("PYOPENCL_BUILD_OPTIONS"):
        versions["PYOPENCL_BUILD_OPTIONS"] = options
    context = cl.Context([handle])
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    queue = cl.CommandQueue(context, properties=profiling) if kind == "gpu" else cl.CommandQueue(context)
    return ClDevice(
        name,
        kind,
        versions,
        hardware_id=device_uuid(handle) if kind == "gpu" else "",
        handle=handle,
        context=context,
        queue=queue,
        knobs=knobs,
        level=level.name,
        ptx=level.ptx,
        max_group_size=min(level.max_group_size, handle.max_work_group_size, handle.max_work_item_sizes[0]),
        local_bytes=level.local_bytes if level.ptx else min(level.local_bytes, handle.local_mem_size),
        compute_units=compute_units,
        sub_groups=bool(extensions & SUB_GROUP_EXTENSIONS),
    )
