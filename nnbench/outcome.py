"""How a test ended, and in which stage. Control flow reads these types, and never a message."""

from enum import StrEnum
from typing import NamedTuple

BEYOND_ANY_BOUND = 1e30  # the figure for an infinite error, since JSON has no infinity


class Stage(StrEnum):
    """What a worker is doing."""

    # An implementation's code runs in these, so each has a deadline.
    LOAD = "load"
    PREPARE = "prepare"
    FIRST_RUN = "first run"  # of a built-in implementation or a decorated function, which may compile then
    RUN = "run"
    TIMING = "timing"
    RERUN = "run after timing"
    RELEASE = "release"  # the prepared calls are dropped, and their destructors run
    LIMITS = "limits"

    # Only the checker runs in these.
    IDLE = "idle"
    REFERENCE = "reference"
    CHECK = "check"
    WAITING = "waiting"  # for the GPU, while another worker times on it
    BETWEEN_TURNS = "pause in timing"


CHECKER_STAGES = (Stage.IDLE, Stage.REFERENCE, Stage.CHECK, Stage.WAITING, Stage.BETWEEN_TURNS)
COMPILING_STAGES = (Stage.LOAD, Stage.PREPARE, Stage.FIRST_RUN, Stage.LIMITS)
CALLING_STAGES = (Stage.FIRST_RUN, Stage.RUN, Stage.TIMING, Stage.RERUN)
COMPILE_TIMEOUTS = 5  # a compiler gets this many times the timeout of a call
LEAST_COMPILE_SECONDS = 60.0
LEAST_RELEASE_SECONDS = 5.0


def deadline_seconds(stage: Stage, timeout: float) -> float:
    """How long an implementation may stay in a stage. `timeout` is that of one call of a kernel."""
    if stage in COMPILING_STAGES:
        return max(COMPILE_TIMEOUTS * timeout, LEAST_COMPILE_SECONDS)
    if stage == Stage.RELEASE:
        return max(timeout, LEAST_RELEASE_SECONDS)
    return timeout


class Kind(StrEnum):
    """The cause of a test's status."""

    NONE = ""  # it passed
    WEAK_DATA = "weak data"  # it passed, but so would zeros or a copy

    # All went well in a mode that compares nothing with the reference.
    INITIALIZED = "initialized"
    EXECUTED = "executed"
    REPEATABLE = "repeatable"

    # The implementation gave a wrong result.
    MISMATCH = "mismatch"
    PADDING = "padding"
    OUT_OF_BOUNDS = "out-of-bounds write"
    STRAY_READ = "out-of-bounds read"
    INPUT_MODIFIED = "input modified"
    NO_OUTPUT = "no output"
    NOT_REPEATABLE = "not repeatable"
    TIMING = "timing"  # its time is far beyond the machine's limit, so the timed calls cannot have done the work

    # It gave no result.
    EXCEPTION = "exception"
    CRASH = "crash"
    TIMEOUT = "timeout"
    LOST_LINK = "lost link"  # to a program behind a launcher, so the kernel remains unjudged
    INTERNAL_ERROR = "internal error"  # of nnbench, so the implementation remains unjudged

    INVALID = "invalid"  # the parser has rejected the problem, or should have

    # The test is skipped.
    BEFORE_START = "start"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    MEMORY = "memory"
    INTERRUPTED = "interrupted"  # a process was killed while no kernel ran, so the test is run again


WRONG_RESULTS = (
    Kind.MISMATCH,
    Kind.PADDING,
    Kind.OUT_OF_BOUNDS,
    Kind.STRAY_READ,
    Kind.INPUT_MODIFIED,
    Kind.NO_OUTPUT,
    Kind.NOT_REPEATABLE,
    Kind.TIMING,
)
UNJUDGED = (Kind.INITIALIZED, Kind.EXECUTED, Kind.REPEATABLE)
BREAKDOWNS = (Kind.EXCEPTION, Kind.CRASH, Kind.TIMEOUT, Kind.LOST_LINK, Kind.INTERNAL_ERROR)


class Outcome(NamedTuple):
    kind: Kind = Kind.NONE
    stage: Stage = Stage.CHECK
    message: str = ""  # one line
    detail: str = ""
    wrong_elements: int | None = None  # of a mismatch, in the first output that is wrong
    relative_error: float | None = None  # of a mismatch: the worst error over the typical size of the right values
    would_pass_with: tuple[str, ...] | None = None  # the least further allowances
    cause: str = ""  # in words that are the same for every problem that it affects

    @property
    def passed(self) -> bool:
        return self.kind in (Kind.NONE, Kind.WEAK_DATA, *UNJUDGED)

    @property
    def failed(self) -> bool:
        return self.kind in (*WRONG_RESULTS, *BREAKDOWNS, Kind.INVALID)

    @property
    def reason(self) -> str:
        """The line that a user reads."""
        if self.kind in BREAKDOWNS:
            return f"{self.kind} in {self.stage}: {self.message}"
        if self.kind in WRONG_RESULTS:
            return f"{self.kind}: {self.message}"
        return self.message

    @property
    def explanation(self) -> str:
        return f"{self.reason}\n{self.detail}".rstrip()

    def may_have_spoiled(self, device_kind: str) -> bool:
        """Whether its process must be replaced. After a faulting kernel, a device's context refuses all work."""
        return self.kind == Kind.EXCEPTION and (device_kind == "gpu" or self.stage in CALLING_STAGES)


class Stop(Exception):
    """Ends one test with an outcome. Its implementation is not called again."""

    def __init__(self, kind: Kind, stage: Stage, message: str, detail: str = "") -> None:
        super().__init__(kind, stage, message, detail)
        self.outcome = Outcome(kind, stage, message, detail)


class OutOfMemory(Stop):
    """The implementation raised a MemoryError. A built-in one is known to ask for no more than it needs."""
