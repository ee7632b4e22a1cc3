"""The YAML comment that describes a file's kernels, and the launches that it gives for one problem."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import yaml

from nnbench.drivers import primitive_names
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable, suggestion
from nnbench.impls._sources.macros import Numbers, constants
from nnbench.tensors.layout import ceil_div

COMMENT = re.compile(r"/\*\s*nnbench\b(.*?)\*/", re.DOTALL)
FACTOR = r"\s*([0-9]{1,18}|[A-Za-z_]\w*)\s*"
DEVICE_KEYS = ("items", "group", "shared")  # a language has only some of these

Size = int | str  # such as MB * IC / 4
Allowed = bool | int | float | str
KernelName = Annotated[str, msgspec.Meta(pattern=r"^([A-Za-z_]\w*(::[A-Za-z_]\w*)*)?\Z")]


class LaunchDescription(msgspec.Struct, forbid_unknown_fields=True):
    kernel: KernelName = ""  # by default the primitive's name
    items: list[Size] = []
    group: list[Size] = []  # by default the language chooses
    shared: Size = 0  # bytes of CUDA's dynamic shared memory
    args: list[str] | None = None  # by default every tensor, then the scratch buffers


class Description(LaunchDescription):
    """Of one primitive. It is its own only launch, unless it lists `launches`."""

    supports: dict[str, Allowed | list[Allowed]] = {}
    unnamed: Literal["any", "default"] = "any"  # the values of an option that `supports` does not name
    allow: str = ""
    scratch: dict[str, Size] = {}  # bytes
    launches: list[LaunchDescription] = []


class Launch(NamedTuple):
    """One call of one kernel, with the sizes that it has for a problem."""

    kernel: str
    items: tuple[int, ...]
    group: tuple[int, ...]
    shared: int
    args: list[str]


class DescriptionError(Exception):
    """The comment does not fit the problem or the kernels."""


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


def scratch_bytes(description: Description, problem: Problem) -> dict[str, int]:
    for name in description.scratch:
        if name in problem.tensors:
            raise DescriptionError(f"scratch: {name} is a tensor of this problem, so a buffer needs another name")
    numbers = constants(problem)
    return {name: size_of(size, numbers) for name, size in description.scratch.items()}


def launches_of(description: Description, problem: Problem) -> list[Launch]:
    numbers = constants(problem)
    buffers = [*problem.tensors, *description.scratch]
    launches = []
    for described in description.launches or [description]:
        launch = Launch(
            kernel=described.kernel or problem.driver,
            items=tuple(size_of(size, numbers) for size in described.items),
            group=tuple(size_of(size, numbers) for size in described.group),
            shared=size_of(described.shared, numbers),
            args=buffers if described.args is None else described.args,
        )
        for name in launch.args:
            if name not in buffers:
                raise DescriptionError(f"args: this problem has no {name}, only {', '.join(buffers)}")
        if 0 in launch.group and 0 not in launch.items:
            raise DescriptionError(f"the group of {launch.kernel} is empty")
        launches.append(launch)
    return launches


def parse_entries(text: str) -> dict[str, Description]:
    """An `allow` beside the entries holds for them all, and an empty entry has the defaults."""
    entries = msgspec.convert(yaml.safe_load(text), dict[str, Any])
    common = msgspec.convert(entries.pop("allow", ""), str)
    descriptions = msgspec.convert({name: entry or {} for name, entry in entries.items()}, dict[str, Description])
    for description in descriptions.values():
        description.allow = "+".join(filter(None, [common, description.allow]))
    return descriptions


def read_descriptions(file_name: str, text: str, device_keys: Collection[str]) -> dict[str, Description]:
    """By primitive. `device_keys` are those of DEVICE_KEYS that the file's language has. Raises Unavailable."""
    found = COMMENT.search(text)
    if not found:
        entry = "items: [DST_COUNT]" if "items" in device_keys else "supports: {dt: f32}"
        example = f"/* nnbench\nlrn:\n  {entry}\n*/"
        raise Unavailable(f"{file_name} needs a comment that describes its kernels, such as:\n{example}")
    try:
        descriptions = parse_entries("\n" * text.count("\n", 0, found.start(1)) + found[1])  # keeps the line numbers
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Unavailable(f"{file_name}:{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, msgspec.ValidationError) as error:
        raise Unavailable(f"the nnbench comment of {file_name}: {error}") from None
    for name, description in descriptions.items():
        if name not in primitive_names():
            expected = ", ".join(primitive_names())
            raise Unavailable(f"{file_name}: expected {expected}, not {name}{suggestion(name, primitive_names())}")
        for launch in description.launches or [description]:
            check_device_keys(f"{file_name}: {name}", launch, device_keys)
    return descriptions


def check_device_keys(place: str, launch: LaunchDescription, device_keys: Collection[str]) -> None:
    for key in DEVICE_KEYS:
        if getattr(launch, key) and key not in device_keys:
            raise Unavailable(f"{place} has the key {key}, which has no meaning in this language")
    if "items" in device_keys and not (1 <= len(launch.items) <= 3 and len(launch.group) in (0, len(launch.items))):
        raise Unavailable(f"{place} needs one to three sizes in items, and as many or none in group")
