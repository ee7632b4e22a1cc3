"""Compiles CUDA with NVRTC, which needs no GPU.

CuPy gives only the binding. Its own way of compiling flushes subnormals, and its cache misses edits in headers.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvrtc

from nnbench.impls._sources.cache import cached
from nnbench.impls._sources.compiling import BuildError
from nnbench.impls._sources.stamps import change_stamps, words_and_values

FIRST_SPECIFIC_ARCHITECTURE = 90  # from here on, instructions such as wgmma need the suffix a
NAMED_HEADER = re.compile(rb'include\w*\s*\(?\s*[<"]([^>"\0\n]+)[>"]')  # by #include or __has_include
COMPUTED_HEADER = re.compile(rb'#\s*include\w*[ \t]+[^<"\s]')


class Cubin(NamedTuple):
    code: bytes
    symbols: dict[str, bytes]  # of each kernel, as C++ has mangled it


def version() -> str:
    return ".".join(map(str, nvrtc.getVersion()))


def toolkit_folders() -> list[Path]:
    """Where cuda_fp16.h, CUB and their kin lie."""
    return [Path(folder) for folder in map(find_nvidia_header_directory, ("cudart", "cccl")) if folder]


def architecture_flags(compute_capability: int, flags: Sequence[str]) -> list[str]:
    if any(flag.startswith(("-arch", "--gpu-architecture")) for flag in flags):
        return []
    suffix = "a" if compute_capability >= FIRST_SPECIFIC_ARCHITECTURE else ""
    return [f"-arch=sm_{compute_capability}{suffix}"]


def header_stamps(source: str, folder: Path, flags: Sequence[str]) -> list[object] | None:
    """NVRTC does not tell what it reads, so this follows every header that it might. None where a macro names one."""
    values = [value.removeprefix("-I") for value in words_and_values(flags)]
    own_folders = [folder, *(Path(value) for value in values if os.path.isdir(value))]  # noqa: PTH112 (it never raises)
    toolkit = toolkit_folders()
    headers: dict[Path, None] = {}
    # A flag may name a header too, as --pre-include does.
    waiting = [(folder, os.fsencode(source)), *((Path(), os.fsencode(f'include "{value}"')) for value in values)]
    for beside, text in waiting:
        if COMPUTED_HEADER.search(text):
            return None
        for name in map(os.fsdecode, NAMED_HEADER.findall(text)):
            for place in beside, *own_folders, *toolkit:
                header = Path(os.path.realpath(place / name))
                if header not in headers and os.path.isfile(header):  # noqa: PTH113
                    headers[header] = None
                    if place not in toolkit:  # the toolkit's headers change only all together
                        waiting.append(((place / name).parent, header.read_bytes()))
    return [*headers, *change_stamps(headers)]


def compile_cubin(source: str, path: Path, kernels: Sequence[str], flags: Sequence[str], capability: int) -> Cubin:
    """`path` is the user's file, beside which headers are looked for. Raises BuildError."""
    folders = [f"-I{folder}" for folder in (path.parent, *toolkit_folders())]
    options = [*architecture_flags(capability, flags), *flags, *folders]

    def key() -> str | None:
        stamps = header_stamps(source, path.parent, flags)
        facts = ascii([source, str(path), kernels, options, version(), stamps])
        return None if stamps is None else hashlib.sha256(facts.encode()).hexdigest()

    def build() -> bytes:
        program = nvrtc.createProgram(source, str(path), (), ())
        try:
            for kernel in kernels:
                nvrtc.addNameExpression(program, kernel)
            nvrtc.compileProgram(program, options)
            symbols = [nvrtc.getLoweredName(program, kernel).encode() for kernel in kernels]
            return b"\0".join([*symbols, nvrtc.getCUBIN(program)])
        except nvrtc.NVRTCError as error:
            raise BuildError(nvrtc.getProgramLog(program) or str(error)) from None
        finally:
            nvrtc.destroyProgram(program)

    *symbols, code = cached(key, build).split(b"\0", len(kernels))
    return Cubin(code, dict(zip(kernels, symbols, strict=True)))
