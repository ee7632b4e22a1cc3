"""--impl=./mine.cu: each problem's kernels are compiled with NVRTC. This module loads without CuPy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from nnbench.digests import text_digest
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable
from nnbench.impls._sources.compiling import line_directive, words_of
from nnbench.impls._sources.cuda.launches import compute_capability
from nnbench.impls._sources.description import DEVICE_KEYS, Description, Launch, launches_of, scratch_bytes
from nnbench.impls._sources.loader import SourceFile, load_source, translation_unit
from nnbench.impls._sources.stamps import without_folders
from nnbench.plugin import Call, Engine
from nnbench.tensors.tensor import Tensors

if TYPE_CHECKING:
    from nnbench.impls._arrays.cupy import CupyDevice
    from nnbench.impls._sources.cuda.nvrtc import Cubin

# The driver would read as many arguments as the kernel has parameters, so the compiler has to count them.
POINTER_COUNT = """
template <class nnbench_other> struct nnbench_pointers { enum { nnbench_count = -1 }; };
template <class... nnbench_types> struct nnbench_pointers<void(nnbench_types *...)> {
    enum { nnbench_count = sizeof...(nnbench_types) };
};
"""


def signature_checks(launches: Sequence[Launch]) -> str:
    parts = [line_directive(1, "<nnbench>"), POINTER_COUNT]
    for launch in launches:
        count = len(launch.args)
        message = f"the kernel {launch.kernel} must take {count} pointers"
        parts.append(line_directive(1, f"<the launch {launch.kernel}({', '.join(launch.args)})>"))
        parts.append(
            f'static_assert(nnbench_pointers<decltype({launch.kernel})>::nnbench_count == {count}, "{message}");\n'
        )
    return "".join(parts)


def build(
    source: SourceFile, problem: Problem, launches: Sequence[Launch], flags: Sequence[str], capability: int
) -> "Cubin":
    from nnbench.impls._sources.cuda.nvrtc import compile_cubin

    kernels = list(dict.fromkeys(launch.kernel for launch in launches))
    text = translation_unit(source, problem) + signature_checks(launches)
    return compile_cubin(text, source.path, kernels, flags, capability)


def prepare(
    flags: Sequence[str],
    source: SourceFile,
    description: Description,
    problem: Problem,
    tensors: Tensors,
    device: "CupyDevice",
) -> Call:
    from nnbench.impls._sources.cuda.call import CudaCall

    assert device.gpu
    launches = launches_of(description, problem)
    cubin = build(source, problem, launches, flags, compute_capability(device.gpu))
    return CudaCall(cubin, launches, tensors, scratch_bytes(description, problem), device)


def open_device(flags: Sequence[str], engine: Engine) -> "CupyDevice":
    try:
        from nnbench.impls._arrays import cupy
        from nnbench.impls._sources.cuda import nvrtc
    except ImportError as error:
        raise Unavailable(f"a .cu file needs CuPy 14 or later ({error}): pip install 'nnbench[cuda]'") from None
    if engine.kind == "cpu":
        raise Unavailable("a .cu file runs only on NVIDIA GPUs")
    device = cupy.open_device(engine)
    versions = {"compiler": f"NVRTC {nvrtc.version()}"}
    if flags:
        versions |= {"flags": without_folders(flags), "toolchain": text_digest(flags)}
    return replace(device, versions={**device.versions, **versions})


def load(path: Path, variables: Mapping[str, str]) -> SimpleNamespace:
    flags = words_of(variables, "CUDAFLAGS")
    return load_source(path, DEVICE_KEYS, partial(prepare, flags), open_device=partial(open_device, flags))
