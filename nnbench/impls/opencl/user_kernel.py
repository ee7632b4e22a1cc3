"""--impl=./mine.cl: a user's kernels, launched as a YAML comment in their file describes."""

import re
from dataclasses import fields
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import pyopencl as cl
import yaml

from nnbench.drivers import primitive_names
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable, Unsupported, suggestion
from nnbench.impls.opencl.caches import repair_caches
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice, expand_includes, read_text
from nnbench.impls.opencl.groups import require_group_fits
from nnbench.impls.opencl.opening import open_device
from nnbench.impls.opencl.user_header import Numbers, constants, header
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.tensor import Tensors

COMMENT = re.compile(r"/\*\s*nnbench\b(.*?)\*/", re.DOTALL)
EXAMPLE = "/* nnbench\nlrn:\n  items: [DST_COUNT]\n*/"
FACTOR = r"\s*([0-9]{1,18}|[A-Za-z_]\w*)\s*"

Size = int | str  # such as MB * IC / 4
Allowed = bool | int | float | str


class Launch(msgspec.Struct, forbid_unknown_fields=True):
    kernel: str = ""  # by default the primitive's name
    items: list[Size] = []
    group: list[Size] = []  # by default the driver chooses
    args: list[str] | None = None  # by default every tensor, then the scratch buffers


class Description(Launch):
    """Of one primitive. It is its own only launch, unless it lists `launches`."""

    supports: dict[str, Allowed | list[Allowed]] = {}
    scratch: dict[str, Size] = {}  # bytes
    launches: list[Launch] = []


class DescriptionError(Exception):
    """The YAML comment does not fit the problem or the kernels."""


def size_of(size: Size, numbers: Numbers) -> int:
    """From left to right. Division rounds up."""
    if not re.fullmatch(f"{FACTOR}([*/]{FACTOR})*", str(size)):
        raise DescriptionError(f"the size {size!r} is not numbers and constants joined by * or /")
    result = 1
    for operator, word in re.findall(f"([*/]){FACTOR}", f"*{size}"):
        value = int(word) if word.isdigit() else numbers.get(word)
        if not isinstance(value, int):
            raise DescriptionError(f"{word} is not a whole number of this problem{suggestion(word, numbers)}")
        if operator == "/" and not value:
            raise DescriptionError(f"the size {size!r} divides by 0")
        result = result * value if operator == "*" else ceil_div(result, value)
    return result


def facts_of(problem: Problem) -> dict[str, list[Any]]:
    """What `supports` may name: options as they are typed, descriptor keys, and a few more."""
    facts: dict[str, list[Any]] = {}
    for field in fields(problem):
        value, kind = getattr(problem, field.name), field.metadata.get("kind")
        is_words = isinstance(value, tuple) and all(isinstance(member, str) for member in value)
        shown = kind.show(value) if kind and isinstance(value, tuple) else value
        facts[field.name.rstrip("_")] = list(value) if is_words else [shown]
    layouts = [spec.layout for spec in problem.tensors.values()]
    padded = any(layout.padded_dims != layout.dims for layout in layouts)
    return facts | {"rank": [len(layouts[0].dims)], "inputs": [len(problem.inputs)], "padded": [padded]}


def decline_unless(supports: dict[str, Allowed | list[Allowed]], problem: Problem) -> None:
    facts = facts_of(problem)
    for name, allowed in supports.items():
        if (key := name.replace("-", "_")) not in facts:
            raise DescriptionError(f"supports: {problem.driver} has no {name}{suggestion(key, facts)}")
        choices = allowed if isinstance(allowed, list) else [allowed]
        spellings = [str(choice).lower() for choice in choices]
        if any(value not in choices and str(value).lower() not in spellings for value in facts[key]):
            raise Unsupported(f"it supports only {name} {', '.join(map(str, choices))}")


def prepare(source: str, description: Description, problem: Problem, tensors: Tensors, device: ClDevice) -> ClCall:
    decline_unless(description.supports, problem)
    numbers, call = constants(problem), ClCall(device, tensors)
    launches = description.launches or [description]
    for launch in launches:  # before the build, which some drivers refuse for a required size beyond their limit
        require_group_fits(device, tuple(size_of(size, numbers) for size in launch.group))
    program = device.build(header(problem) + source)
    buffers = call.buffers | {name: call.scratch(size_of(size, numbers)) for name, size in description.scratch.items()}
    kernels = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    for launch in launches:
        name, names = launch.kernel or problem.driver, list(buffers) if launch.args is None else launch.args
        if name not in kernels:
            raise DescriptionError(f"the file has no kernel {name}{suggestion(name, kernels)}")
        if unknown := [argument for argument in names if argument not in buffers]:
            raise DescriptionError(f"args: this problem has no {unknown[0]}, only {', '.join(buffers)}")
        if (count := cl.Kernel(program, name).num_args) != len(names):
            raise DescriptionError(f"the kernel {name} takes {count} arguments, but is given {', '.join(names)}")
        items, group = (tuple(size_of(size, numbers) for size in sizes) for sizes in (launch.items, launch.group))
        if 0 in group and 0 not in items:
            raise DescriptionError(f"the group of {name} is empty")
        call.launch(program, name, items, group or None, *(buffers[argument] for argument in names))
    return call


def read_descriptions(path: Path, text: str) -> dict[str, Description]:
    found = COMMENT.search(text)
    if not found:
        raise Unavailable(f"{path.name} needs a comment that describes its launches, such as:\n{EXAMPLE}")
    try:
        entries = yaml.safe_load("\n" * text.count("\n", 0, found.start(1)) + found[1])  # keeps the line numbers
        descriptions = msgspec.convert(entries, dict[str, Description])
    except yaml.MarkedYAMLError as error:
        raise Unavailable(
            f"{path.name}:{error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
        ) from None
    except (yaml.YAMLError, ValueError, msgspec.ValidationError) as error:
        raise Unavailable(f"the nnbench comment of {path.name}: {error}") from None
    primitives = primitive_names()
    for name, description in descriptions.items():
        if name not in primitives:
            raise Unavailable(
                f"{path.name}: expected {', '.join(primitives)}, not {name}{suggestion(name, primitives)}"
            )
        for launch in description.launches or [description]:
            if not 1 <= len(launch.items) <= 3 or len(launch.group) not in (0, len(launch.items)):
                raise Unavailable(
                    f"{path.name}: {name} needs one to three sizes in items, and as many or none in group"
                )
    return descriptions


def load(path: Path) -> SimpleNamespace:
    """An implementation, as a module would be."""
    descriptions = read_descriptions(path, read_text(path))
    source = expand_includes(path)
    functions = {name: partial(prepare, source, description) for name, description in descriptions.items()}
    return SimpleNamespace(open_device=open_device, repair_caches=repair_caches, **functions)
