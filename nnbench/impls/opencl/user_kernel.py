"""--impl=./mine.cl: a user's kernels, launched as the comment in their file describes."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pyopencl as cl

from nnbench.drivers.base import Problem
from nnbench.errors import suggestion
from nnbench.impls._sources.description import Description, DescriptionError, launches_of, scratch_bytes
from nnbench.impls._sources.loader import SourceFile, load_source
from nnbench.impls._sources.macros import header
from nnbench.impls.opencl.caches import repair_caches
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice, expand_includes
from nnbench.impls.opencl.groups import require_group_fits
from nnbench.impls.opencl.opening import open_device
from nnbench.tensors.tensor import Tensors

# What the problem's macros need, in the terms of common.cl.
SCALARS = """
#define NNBENCH_STORED(type) STORED(type)
#define NNBENCH_LOAD(type, pointer) LOAD(type, 1, pointer)
#define NNBENCH_STORE(type, value, pointer) STORE(type, 1, value, pointer)
"""


def prepare(
    expanded: str, source: SourceFile, description: Description, problem: Problem, tensors: Tensors, device: ClDevice
) -> ClCall:
    """`expanded` is the file's text with that of its headers."""
    launches = launches_of(description, problem)
    for launch in launches:  # before the build, which some drivers refuse for a required size beyond their limit
        require_group_fits(device, launch.group)
    types = device.rare_types([spec.type for spec in problem.tensors.values()])
    program = device.build(types + SCALARS + header(problem, "global") + expanded)
    call = ClCall(device, tensors)
    call.may_start_early = False  # one that waited too late would overlap its own repeats, and look fast
    buffers = call.buffers | {name: call.scratch(size) for name, size in scratch_bytes(description, problem).items()}
    kernels = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    for launch in launches:
        name = launch.kernel
        if name not in kernels:
            raise DescriptionError(f"the file has no kernel {name}{suggestion(name, kernels)}")
        count = cl.Kernel(program, name).num_args
        if count != len(launch.args):
            raise DescriptionError(f"the kernel {name} takes {count} arguments, but is given {', '.join(launch.args)}")
        call.launch(program, name, launch.items, launch.group or None, *(buffers[argument] for argument in launch.args))
    return call


def load(path: Path) -> SimpleNamespace:
    prepare_file = partial(prepare, expand_includes(path))
    return load_source(path, ("items", "group"), prepare_file, open_device=open_device, repair_caches=repair_caches)
