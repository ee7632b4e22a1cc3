"""An open OpenCL device, which builds programs."""

import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls._sources.compiling import BuildError, read_text
from nnbench.impls.opencl.caches import lack_of_room, repair_caches
from nnbench.impls.opencl.knobs import Knobs, Values
from nnbench.plugin import Device
from nnbench.tune.race import Setting

FOLDER = Path(__file__).parent
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
RARE_TYPE_FILES = {"f8_e4m3": "f8.cl", "f8_e5m2": "f8.cl", "f64": "f64.cl"}
STDERR = 2

Defines = Mapping[str, object]


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Discards what native code writes to it."""
    saved = os.dup(STDERR)
    with Path(os.devnull).open("wb") as sink:
        os.dup2(sink.fileno(), STDERR)
    try:
        yield
    finally:
        os.dup2(saved, STDERR)
        os.close(saved)


def expand_includes(path: Path, within: tuple[Path, ...] = ()) -> str:
    """Resolves `#include "x"` here, since drivers' caches miss edits in included files. Line numbers are kept."""
    within = (*within, path.resolve())
    lines = [f'#line 1 "{path.name}"']
    for number, line in enumerate(read_text(path).split("\n"), 1):
        found = INCLUDE.match(line)
        if found and (path.parent / found[1]).is_file():
            included = path.parent / found[1]
            text = "" if included.resolve() in within else expand_includes(included, within)
            line = f'{text}\n#line {number + 1} "{path.name}"'
        lines.append(line)
    return "\n".join(lines)


read_source = cache(expand_includes)


def build_log(error: cl.Error) -> str:
    """Takes the compiler's own lines from pyopencl's message, from the first error on."""
    log = re.sub(r"^.*?Build on [^\n]*\n|\(options: .*", "", str(error), flags=re.DOTALL).strip()
    lines = [re.sub(" <Spelling=.*>:", ":", line) for line in log.splitlines()]
    first_error = next((number for number, line in enumerate(lines) if "error" in line), 0)
    return "\n".join(lines[first_error:])


@dataclass(frozen=True, kw_only=True, eq=False)
class ClDevice(Device):
    handle: cl.Device
    context: cl.Context
    queue: cl.CommandQueue
    vendor: str  # pocl, nvidia, amd, intel, or empty
    compute_capability: int  # the card's own, whatever the level; 0 unless NVIDIA's driver runs it
    knobs: Knobs
    level: str  # plain, sm80 or sm90
    ptx: int  # the compute capability whose inline PTX may be used: 80 or 90, or else 0
    max_group_size: int  # this and the next two are the device's limits, lowered to those of the level
    local_bytes: int
    compute_units: int
    lanes: int  # the floats in its native vectors
    sub_groups: bool
    replays: bool  # its kernels are timed in a CUDA graph
    programs: dict[tuple[object, ...], cl.Program] = field(default_factory=dict)

    def trying(self, setting: Setting) -> Self:
        """Returns the same device, with some knobs set otherwise."""
        trial: dict[str, Values] = {}
        for kernel, knob, value in setting:
            trial.setdefault(kernel, {})[knob] = value
        return replace(self, knobs=Knobs(self.knobs.kind, self.knobs.vendor, self.name, trial))

    @property
    def preamble(self) -> str:
        """What stands before every source: a few facts of the device, and common.cl."""
        facts = {"PTX": self.ptx, "ON_CPU": self.kind == "cpu", "ON_NVIDIA": self.compute_capability > 0}
        return f"{define_lines(facts)}{read_source(FOLDER / 'common.cl')}\n"

    def rare_types(self, types: Collection[object]) -> str:
        """Returns what defines those of the types that common.cl lacks. Raises Unsupported."""
        if "f64" in types and "cl_khr_fp64" not in self.queue.device.extensions.split():
            raise Unsupported("the device has no arithmetic in f64")
        files = dict.fromkeys(name for type, name in RARE_TYPE_FILES.items() if type in types)
        return "".join(f"{read_source(FOLDER / name)}\n" for name in files)

    def build(self, source: str) -> cl.Program:
        """Raises BuildError, or Unsupported if the compiler has no room for its files."""
        obstacle = lack_of_room(self.vendor)
        if obstacle:
            raise Unsupported(obstacle)
        program = cl.Program(self.context, f"{self.preamble}{source}\n")
        # PoCL 7 ignores -w and pragmas, and prints how many warnings there were. The build's log has all that it says.
        quiet = muted_stderr() if self.vendor == "pocl" else nullcontext()
        try:
            with quiet, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program.build(["-w"])
        except cl.RuntimeError as error:
            raise BuildError(build_log(error)) from None
        return program

    def program(self, path: Path, defines: Defines) -> cl.Program:
        """Builds one of our own sources, once in a process for each set of defines."""
        key = (path, *defines.items())
        if key not in self.programs:
            types = self.rare_types(defines.values())
            try:
                self.programs[key] = self.build(types + define_lines(defines) + read_source(path))
            except BuildError as error:
                if repair_caches():
                    return self.program(path, defines)
                # Other compilers take this source, so that is a limit of the device, and no verdict on the kernel.
                raise Unsupported(f"the device's compiler refuses {path.name}: {error}") from None
        return self.programs[key]


def define_lines(defines: Defines) -> str:
    """True and False become 1 and 0."""
    values = {name: int(value) if isinstance(value, bool) else value for name, value in defines.items()}
    return "".join(f"#define {name} {value}\n" for name, value in values.items())
