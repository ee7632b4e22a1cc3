"""What the checker asks of an implementation, in whichever process that runs. Each method may raise Stop."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from nnbench.drivers.base import Problem
from nnbench.outcome import Stage
from nnbench.result import Identity

if TYPE_CHECKING:
    from nnbench.tensors.tensor import Tensors


class Turn(NamedTuple):
    """An implementation's turn at being timed. A sample is the mean time of one batch of calls."""

    batch: int
    shortest_sample: float  # seconds; the warm-up grows the batch until a sample lasts this long
    warm_up_seconds: float | None  # None for no warm-up, while 0 still gives one batch
    seconds: float  # sampling goes on for this long,
    least_samples: int  # and until there are this many
    cold_cache: str


class Samples(NamedTuple):
    """What a turn gave."""

    batch: int
    seconds: list[float]  # of one call, in each sample
    spent: float  # seconds, without the warm-up


class SingleTime(NamedTuple):
    """A lone call after an upload."""

    seconds: float  # by the implementation's clock
    unfinished: float  # how much longer the download after it took than a second one


class Remarks(NamedTuple):
    """What a call says of itself, for the record."""

    kernel: str
    warnings: tuple[str, ...]


class PreparedCall(Protocol):
    """It works on the tensors that it was prepared with, or on copies that follow them."""

    kernel: str
    warnings: tuple[str, ...]
    prepare_seconds: float

    def run(self, stage: Stage, changed: Collection[str], upload: bool, wanted: Collection[str]) -> None:
        """Takes over the `changed` tensors, runs, and downloads. Then the `wanted` tensors are current."""

    def time_one(self) -> SingleTime:
        """As `run` with all tensors, but through the function that is timed."""

    def download(self, stage: Stage) -> None:
        """Brings all tensors back from the device."""

    def fetch(self, names: Collection[str]) -> None:
        """Makes these tensors current with the latest download."""


class Implementation(Protocol):
    @property
    def identity(self) -> Identity: ...

    @property
    def built_in(self) -> bool: ...

    @property
    def isolated(self) -> bool:
        """Whether it has a process of its own, and keeps its own deadlines."""

    def prepare(self, problem: Problem, tensors: "Tensors") -> PreparedCall: ...

    def take_turn(self, calls: Sequence[Any], turn: Turn, heartbeat: Callable[[], None]) -> Samples:
        """Times its prepared calls together. `heartbeat` is called between samples, and starts the deadline anew."""

    def wait_for_idle_threads(self) -> None: ...

    def release(self) -> None:
        """Drops all prepared calls."""
