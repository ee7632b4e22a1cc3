"""What an implementation and nnbench exchange. docs/plugins.md tells how to write one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, update_wrapper
from time import perf_counter
from typing import Any

ARRAY_LIBRARIES = ("numpy", "torch", "jax", "cupy")


@dataclass(frozen=True)
class Engine:
    """The device that --engine asked for. With no kind, the implementation chooses."""

    kind: str | None = None
    index: int = 0
    launcher: str = ""  # the shell command that starts a C or C++ kernel's program, with {} for its path

    def __str__(self) -> str:
        return f"{self.kind or ''}:{self.index}".removesuffix(":0")


@dataclass(frozen=True)
class Device:
    """What an implementation's `open_device(engine)` returns. Subclass it to carry a context or a queue."""

    name: str
    kind: str = "cpu"
    versions: Mapping[str, str] = field(default_factory=dict)
    # A GPU's UUID, which tells whether two implementations run on one card. It is empty where it is not known.
    hardware_id: str = field(default="", kw_only=True)


@cache
def _ballast() -> bytes:
    return b"\x02" * (256 << 20)


class Call:
    """A prepared kernel. Subclass it where the data lives elsewhere than in the tensors' host memory.

    A check is `upload(); run(); download()`. Only `seconds` is timed.
    """

    kernel: str = ""  # the name of the kernel that runs, for the record
    warnings: Sequence[str] = ()  # what the record should say of how it was checked or timed

    def __init__(self, run: Callable[[], object]) -> None:
        self.run = run

    def upload(self) -> None:
        """Take the tensors from host memory. Copy each one's `raw`, and the guards are checked too."""

    def download(self) -> None:
        """Wait for the kernel, and bring the tensors back to host memory."""

    def evict_caches(self) -> None:
        """For --cold-cache: push this call's data out of the device's caches."""
        _ballast().find(1)

    def seconds(self, calls: int) -> float:
        """Run `calls` times in a row, wait for the last, and return the time that they took together."""
        run = self.run
        start = perf_counter()
        for _ in range(calls):
            run()
        return perf_counter() - start


class KernelFunction:
    """What `kernel` makes of a function. To call it is to call the function."""

    def __init__(
        self, function: Callable[..., Any], arrays: str, supports: Mapping[str, Any] | None, allow: str
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.arrays = arrays
        self.supports = supports or {}
        self.allow = allow

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)


def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    arrays: str = "numpy",
    supports: Mapping[str, Any] | None = None,
    allow: str = "",
) -> Any:
    """Decorate `function(problem, TENSOR, ...)`, which writes the outputs that it names and returns the others.

    `arrays` is the library whose arrays it gets, on the device of --engine. `supports` is an allow-list of the
    problems that it takes. `allow` states its accuracy, as --allow does. docs/plugins.md has the rest.
    """
    if arrays not in ARRAY_LIBRARIES:
        raise ValueError(f"arrays is one of {', '.join(ARRAY_LIBRARIES)}, not {arrays!r}")
    if not isinstance(allow, str):
        raise TypeError(f'allow is a string such as "running-sum+finite", not {allow!r}')
    if function is None:
        return partial(kernel, arrays=arrays, supports=supports, allow=allow)
    if not callable(function):
        raise TypeError(f"nnbench.kernel takes its options by name, as in arrays={function!r}")
    return KernelFunction(function, arrays, supports, allow)
