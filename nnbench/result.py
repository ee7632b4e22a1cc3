"""What a worker finds out about an implementation and about a test. The runner makes records of it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from nnbench.allowances import Allowances
from nnbench.outcome import Outcome
from nnbench.plugin import Device

if TYPE_CHECKING:
    from nnbench.plugins.supports import Supports


class Identity(NamedTuple):
    """What a verdict is a verdict on."""

    device: Device
    digest: str = ""  # of the contents of `files`; for a built-in implementation, the runner knows it
    files: tuple[str, ...] = ()  # of a plug-in, relative to its folder where they lie in it
    repairs_caches: bool = False
    supports: "Mapping[str, Supports] | None" = None  # of a plug-in, for each primitive that it offers
    compiles_in_first_call: bool = False  # of a plug-in; a built-in implementation always may
    allow: Mapping[str, Allowances] | None = None  # what it states, for each primitive

    def stated(self, primitive: str) -> Allowances:
        return self.allow.get(primitive, ()) if self.allow else ()


STORED = Identity(Device("file"))  # of --impl=file, whose outputs were computed elsewhere


class LimitShare(NamedTuple):
    """A time as a share of the machine's limit. The fields are those of a record."""

    limit_share: float
    limit_by: str
    peak_flops: float | None
    bandwidth: float


class Times(NamedTuple):
    """The time of one call. The fields are those of a record."""

    median_ms: float
    min_ms: float
    mean_ms: float
    max_ms: float
    noise: float
    samples: int
    prepare_ms: float
    warnings: tuple[str, ...]


class Work(NamedTuple):
    """The work of one call. The fields are those of a record."""

    flops: int
    input_bytes: int
    output_bytes: int


class Result(NamedTuple):
    outcome: Outcome
    identity: Identity | None = None
    kernel: str = ""
    warnings: tuple[str, ...] = ()  # the implementation's own
    bound_used: float | None = None
    failed_fills: Mapping[str, float] = {}  # with the worst error over its bound in each
    dumps: tuple[str, ...] = ()
    elapsed_ms: float = 0.0
    work: Work | None = None
    times: Times | None = None
    limit: LimitShare | None = None
    spoiled_worker: bool = False  # the worker has to be replaced
