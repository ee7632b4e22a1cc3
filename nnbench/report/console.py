"""Results as they arrive, and the summary."""

from collections import Counter

from nnbench.record import Record


class Console:
    def __init__(self, total: int, timed: bool, verbose: int, quiet: bool = False) -> None:
        self.statuses: Counter[str] = Counter()
        self.verbose, self.quiet = verbose, quiet

    def add(self, record: Record) -> None:
        if self.quiet and record.status in ("PASSED", "SKIPPED"):
            self.statuses[record.status] += 1
            return
        reason = f" ({record.reason})" if record.reason else ""
        used = f" (bound used: {record.bound_used:.2g})" if self.verbose and record.bound_used is not None else ""
        timed = f" (median {record.median_ms:.4g} ms)" if record.median_ms else ""
        number = self.statuses.total()
        print(
            f"{number}:{record.status}{reason}{used}{timed} ({record.elapsed_ms:.0f} ms) __REPRO: {record.repro}",
            flush=True,
        )
        for line in record.detail.splitlines():
            print(f"    {line}")
        self.statuses[record.status] += 1

    def close(self) -> None:
        count = self.statuses
        failed = count["FAILED"] + count["UNIMPLEMENTED"] + count["INVALID_ARGUMENTS"]
        print(
            f"tests:{count.total()} passed:{count['PASSED']} skipped:{count['SKIPPED']} "
            f"mistrusted:{count['MISTRUSTED']} "
            f"unimplemented:{count['UNIMPLEMENTED']} invalid_arguments:{count['INVALID_ARGUMENTS']} failed:{failed} "
            f"listed:{count['LISTED']}"
        )
