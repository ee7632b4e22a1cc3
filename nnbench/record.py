"""The result of one test: one problem on one implementation. A .jsonl report holds one per line."""

from typing import Literal

import msgspec

SCHEMA = 1
MAX_PROBLEMS = 2_000_000  # in a run
Status = Literal[
    "PASSED",
    "FAILED",
    "MISTRUSTED",
    "SKIPPED",
    "UNIMPLEMENTED",
    "INVALID_ARGUMENTS",
    "LISTED",
    "KNOWN",
    "INITIALIZED",
    "EXECUTED",
]
FAILURES = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    index: int = 0  # the problem's place in the run
    driver: str
    problem: str  # the canonical options and descriptor
    name: str = ""  # the descriptor's nNAME
    repro: str  # the arguments that run this test again
    impl: str
    status: Status
    reason: str = ""  # one line; for FAILED it starts with the kind, such as "mismatch" or "crash"
    detail: str = ""  # the whole explanation of a failure
    shrunk: str | None = None  # the repro of a smallest problem that fails in the same way
    bound_used: float | None = None  # the worst error over its bound, at most 1e30
    dump: str | None = None
    elapsed_ms: float = 0.0  # this test's share of the run's time

    # Mode P. A test that misses the bound has these too.
    median_ms: float | None = None
    min_ms: float | None = None
    mean_ms: float | None = None
    max_ms: float | None = None
    noise: float | None = None  # half the width of the median's 95% confidence interval, over the median
    samples: int | None = None
    prepare_ms: float | None = None
    limit_share: float | None = None  # the machine's limit over the measured time
    limit_by: str | None = None  # "compute", "arithmetic", "memory" or "launch"
    peak_flops: float | None = None  # per second, in this problem's type
    bandwidth: float | None = None  # bytes per second, at this problem's size
    warnings: tuple[str, ...] = ()

    flops: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    engine: str = ""  # the kind of device: cpu or gpu
    device: str = ""
    host: str = ""
    versions: dict[str, str] = {}

    # What the verdict is about. New fields go last, since a .csv report has them in this order.
    kind: str = ""  # the cause of the status, such as "mismatch", "crash", "unsupported" or "memory"
    stage: str = ""  # in which it arose, such as "prepare" or "run"
    wrong_elements: int | None = None  # of a mismatch, in the first output that is wrong
    settled: bool = False  # the parser gave the verdict, and no kernel ran
    role: str = ""  # "own", "peer" or "plug-in"
    kernel: str = ""  # the implementation's name for the code that ran
    impl_digest: str = ""  # of `files`
    data_digest: str = ""
    files: tuple[str, ...] = ()  # those that the implementation is made of
    dumps: tuple[str, ...] = ()  # one for each set of inputs; `dump` is the first

    # The accuracy that it was held to, and how it missed that.
    allow: tuple[str, ...] = ()  # the allowances in force, such as "running-sum" or "activations:0.0001"
    would_pass_with: tuple[str, ...] | None = None  # of a mismatch: the least allowances under which it passes
    failed_fills: tuple[str, ...] = ()
    fill_errors: tuple[float, ...] = ()  # `bound_used` in each of those fills
    cause: str = ""  # of a failure, where it is known, in words that are the same for every problem that it affects
    relative_error: float | None = None  # of a mismatch: the worst error over the typical size of the right values

    # The run that it is part of. With these, a report shows whether it is whole, even after a kill.
    run: str = ""  # a digest of the problems and options, the same in every shard; empty if it is not known
    run_problems: int = 0  # in all shards
    shard: int = 1
    shards: int = 1
    shard_tests: int = 0
    fail_on: tuple[str, ...] = ()  # the further statuses that fail the run
    min_ratio: float = 0.0  # a ratio below this fails the run
    baseline: str = ""  # of that ratio, if one was named
    stale: bool = False  # --resume has yet to confirm or replace it, so it counts for nothing

    # How it stands to the failures that --known accepts.
    known_as: Status | None = None  # of a KNOWN test: the status that it has without --known
    since_known: str = ""  # how it differs from its test's known failure
    migrated: bool = False  # it is of release 0.1.0, which stopped at the first failing fill and had no allowances

    hidden_options: tuple[str, ...] = ()  # those of benchdnn that `problem` does not show, such as --attr-scratchpad

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def failed_or_known(self) -> bool:
        return self.failed or self.status == "KNOWN"

    @property
    def is_fixed(self) -> bool:
        """Whether it is a known failure that now passes."""
        return bool(self.since_known) and not self.failed_or_known

    @property
    def remark(self) -> str:
        """The reason, and what has changed since the known failure."""
        return "; ".join(filter(None, [self.reason, self.since_known]))

    @property
    def first_error(self) -> float | None:
        """`bound_used` in the first failing fill, which is where release 0.1.0 stopped."""
        return self.fill_errors[0] if self.fill_errors else self.bound_used

    @property
    def fails_run(self) -> bool:
        return self.failed or self.status in self.fail_on

    @property
    def is_result(self) -> bool:
        """Whether it is a verdict on a kernel."""
        return not self.settled and self.status not in ("SKIPPED", "LISTED")
