"""--impl=./mine.c or mine.cpp: each problem gets a program, which runs here or behind --launcher."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from weakref import WeakValueDictionary

from nnbench.allowances import Allowances, parse_allowances
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable
from nnbench.host import processor_name
from nnbench.impls._sources.c.call import ProgramCall, is_unaligned
from nnbench.impls._sources.c.program import Program
from nnbench.impls._sources.c.toolchain import CXX, C, Toolchain
from nnbench.impls._sources.compiling import line_directive
from nnbench.impls._sources.description import Description, launches_of, scratch_bytes
from nnbench.impls._sources.loader import SourceFile, load_source, translation_unit
from nnbench.impls._sources.stamps import without_folders
from nnbench.outcome import Stop
from nnbench.plugin import Device, Engine
from nnbench.tensors.tensor import Tensors

# As in C, a buffer's address becomes a pointer of whichever type the kernel's parameter has.
ENTRY = """
#ifdef __cplusplus
struct nnbench_pointer {
    void *nnbench_address;
    template <class nnbench_type> operator nnbench_type *() const {
        return static_cast<nnbench_type *>(nnbench_address);
    }
};
#define NNBENCH_BUFFER(number) nnbench_pointer{nnbench_buffers[number]}
extern "C"
#else
#define NNBENCH_BUFFER(number) nnbench_buffers[number]
#endif
void nnbench_run(void *const *nnbench_buffers);
void nnbench_run(void *const *nnbench_buffers) {
"""


@dataclass(frozen=True, kw_only=True, eq=False)
class ProgramDevice(Device):
    toolchain: Toolchain
    launcher: str
    # By the problem and the id of its tensors.
    programs: WeakValueDictionary[tuple[Problem, int | None], Program] = field(default_factory=WeakValueDictionary)


def open_device(path: Path, variables: Mapping[str, str], engine: Engine) -> ProgramDevice:
    language = C if path.suffix == ".c" else CXX
    toolchain = Toolchain(language, variables, path.parent, is_launched=bool(engine.launcher))
    if engine.launcher:  # it is not tried here, since a link that is down must cost a test and not the run
        name = f"{toolchain.answer('-dumpmachine')} through {without_folders(engine.launcher.split())}"
    else:
        name = processor_name()
        require_native(toolchain)
    versions = toolchain.versions()
    return ProgramDevice(
        name, "cpu", versions, hardware_id=engine.launcher, toolchain=toolchain, launcher=engine.launcher
    )


def require_native(toolchain: Toolchain) -> None:
    try:
        Program(toolchain.empty_program, launcher="", keeps_file=False).close()
    except OSError as error:
        cause = str(error.strerror)
    except Stop as stop:
        cause = stop.outcome.message
    else:
        return
    target = toolchain.answer("-dumpmachine")
    raise Unavailable(f"a program for {target} does not run here ({cause}); if it is foreign, start it with --launcher")


def entry_point(description: Description, problem: Problem) -> str:
    """The function that main.c calls."""
    buffers = [*problem.tensors, *description.scratch]
    parts = [line_directive(1, "<nnbench>"), ENTRY]
    for launch in launches_of(description, problem):
        arguments = ", ".join(f"NNBENCH_BUFFER({buffers.index(name)})" for name in launch.args)
        parts.append(line_directive(1, f"<the call {launch.kernel}({', '.join(launch.args)})>"))
        parts.append(f"({launch.kernel})({arguments});\n")  # in parentheses, an unknown name is an error in C too
    return "".join([*parts, "}\n"])


def prepare(
    allow: Allowances,
    source: SourceFile,
    description: Description,
    problem: Problem,
    tensors: Tensors,
    device: ProgramDevice,
) -> ProgramCall:
    scratch = scratch_bytes(description, problem)
    # A board may have room for one program only. So the call for new weights takes over that of the same tensors,
    # and the short-lived one on unaligned tensors borrows any of its problem.
    program = device.programs.get((problem, None if is_unaligned(tensors) else id(tensors)))
    if not (program and program.is_running):
        executable = device.toolchain.build(translation_unit(source, problem) + entry_point(description, problem))
        program = Program(executable, device.launcher, keeps_file=device.toolchain.sanitizes)
        device.programs[problem, id(tensors)] = program
        device.programs[problem, None] = program
    return ProgramCall(program, tensors, scratch, (*allow, *parse_allowances(description.allow)))


def load(path: Path, variables: Mapping[str, str], allow: Allowances = ()) -> SimpleNamespace:
    """`allow` is the run's, beside what the file states."""
    return load_source(path, (), partial(prepare, allow), open_device=partial(open_device, path, variables))
