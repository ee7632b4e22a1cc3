"""The YAML comment that describes a file's kernels, and the launches that it gives for one problem."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import yaml

from nnbench.drivers import primitive_names
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable, suggestion
from nnbench.impls._sources.macros import Numbers, constants
from nnbench.tensors.layout import ceil_div

# After the word comes YAML, so a comment that begins "nnbench checks this" is none of ours.
COMMENT = re.compile(r"/\*+\s*nnbench\b(?![ \t]+\w+[^\w:])(.*?)\*/", re.DOTALL)
MARGIN = re.compile(r"^[ \t]*\*(?=\s|$)", re.MULTILINE)  # the star that editors put before each line
FACTOR = r"\s*([0-9]{1,18}|[A-Za-z_]\w*)\s*"
DEVICE_KEYS = ("items", "group", "shared")  # a language has only some of these
SCRATCH_POISON = 0xFF  # the byte with which a scratch buffer starts

Size = int | str  # such as MB * IC / 4
KernelName = Annotated[str, msgspec.Meta(pattern=r"^([A-Za-z_]\w*(::[A-Za-z_]\w*)*)?\Z")]


class LaunchDescription(msgspec.Struct, forbid_unknown_fields=True):
    kernel: KernelName = ""  # by default the primitive's name
    items: list[Size] = []
    group: list[Size] = []  # by default the language chooses
    shared: Size = 0  # bytes of CUDA's dynamic shared memory
    args: list[str] | None = None  # by default every tensor, then the scratch buffers


class Description(LaunchDescription):
    """Of one primitive. It is its own only launch, unless it lists `launches`."""

    supports: dict[str, Any] = {}  # read_supports checks the values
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


def parse_comment(file_name: str, comment: re.Match[str]) -> dict[Any, Any]:
    lines_above = comment.string.count("\n", 0, comment.start(1))
    try:
        entries = yaml.safe_load(MARGIN.sub("", comment[1]).expandtabs())
    except yaml.MarkedYAMLError as error:
        line = lines_above + 1 + (error.problem_mark.line if error.problem_mark else 0)
        raise Unavailable(f"{file_name}:{line}: {error.problem}, in the YAML of the nnbench comment") from None
    except (yaml.YAMLError, ValueError) as error:
        raise Unavailable(f"the nnbench comment of {file_name}: {error}") from None
    if not isinstance(entries, dict):
        raise Unavailable(f"{file_name}:{lines_above + 1}: expected a primitive's name and a colon, such as lrn:")
    return entries


def described_primitives(file_name: str, entries: dict[Any, Any]) -> Iterator[tuple[str, Description]]:
    """An `allow` beside the entries holds for them all, and an empty entry has the defaults."""
    common = entries.pop("allow", "")
    for name, entry in entries.items():
        if name in Description.__struct_fields__:
            raise Unavailable(f"{file_name}: {name} has to be indented, below the name of a primitive")
        if name not in primitive_names():
            hint = suggestion(str(name), primitive_names())
            raise Unavailable(f"{file_name}: expected {', '.join(primitive_names())}, not {name}{hint}")
        try:
            description = msgspec.convert(entry or {}, Description)
            description.allow = "+".join(filter(None, [msgspec.convert(common, str), description.allow]))
        except msgspec.ValidationError as error:
            raise Unavailable(f"{file_name}: {name}: {error}") from None
        for key, value in description.supports.items():
            if value is None:  # YAML reads alg:sum, and the bf16 of {dt: f32,bf16}, as a key
                raise Unavailable(f"{file_name}: supports: {key} has no value; write {{alg: sum, dt: [f32, bf16]}}")
        yield name, description


def read_descriptions(file_name: str, text: str, device_keys: Collection[str]) -> dict[str, Description]:
    """By primitive. `device_keys` are those of DEVICE_KEYS that the file's language has. Raises Unavailable."""
    descriptions = {}
    for comment in COMMENT.finditer(text):
        for name, description in described_primitives(file_name, parse_comment(file_name, comment)):
            if name in descriptions:
                raise Unavailable(f"{file_name}: two nnbench comments describe {name}")
            for launch in description.launches or [description]:
                check_device_keys(f"{file_name}: {name}", launch, device_keys)
            descriptions[name] = description
    if not descriptions:
        entry = "items: [DST_COUNT]" if "items" in device_keys else "supports: {dt: f32}"
        example = f"/* nnbench\nlrn:\n  {entry}\n*/"
        raise Unavailable(f"{file_name} needs a comment that describes its kernels, such as:\n{example}")
    return descriptions


def check_device_keys(place: str, launch: LaunchDescription, device_keys: Collection[str]) -> None:
    for key in DEVICE_KEYS:
        if getattr(launch, key) and key not in device_keys:
            raise Unavailable(f"{place} has the key {key}, which has no meaning in this language")
    has_sizes = 1 <= len(launch.items) <= 3 and len(launch.group) in (0, len(launch.items))
    if "items" in device_keys and not has_sizes:
        raise Unavailable(f"{place} needs one to three sizes in items, and as many or none in group")
