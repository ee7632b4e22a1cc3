"""--known: a test that fails just as it did in a report of accepted failures has the status KNOWN."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from nnbench.outcome import UNJUDGED, Kind
from nnbench.paths import is_among
from nnbench.record import Record
from nnbench.report.jsonl import scan
from nnbench.report.keeping import kept_aside, real_file
from nnbench.report.text import show_error

SAME_SIZE = 1 + 1e-6  # the float64 reference may differ in its last bits from one machine to another
SAME_SIZE_MIGRATED = 4.0  # release 0.1.0 measured errors on other data, and against other bounds
NOW_PASSES = "a known failure that now passes"

Test = tuple[str, str]  # a problem and an implementation


def key_of(record: Record) -> Test:
    """./mine.py and mine.py are one implementation."""
    return record.problem, os.path.normpath(record.impl)


def growth(old: Record, new: Record, factor: float) -> str:
    """How the error has grown by more than the factor, if it has."""
    if old.migrated and not new.migrated:
        new = replace(new, bound_used=new.first_error)
        factor = max(factor, SAME_SIZE_MIGRATED)
    # An error within the bound is not what the test failed for.
    if new.bound_used and new.bound_used > factor * max(old.bound_used or 0, 1):
        return f"{show_error(old.bound_used or 0)} -> {show_error(new.bound_used)} times the bound"
    # A lost NaN in one fill makes the worst error infinite, which would hide all growth in another.
    errors = dict(zip(old.failed_fills, old.fill_errors, strict=False))
    for fill, error in zip(new.failed_fills, new.fill_errors, strict=False):
        if fill in errors and error > factor * max(errors[fill], 1):
            return f"{show_error(errors[fill])} -> {show_error(error)} times the bound with --fill={fill}"
    if old.wrong_elements and new.wrong_elements and new.wrong_elements > factor * old.wrong_elements:
        return f"{old.wrong_elements} -> {new.wrong_elements} wrong elements"
    if old.relative_error and new.relative_error and new.relative_error > factor * old.relative_error:
        return f"{show_error(old.relative_error)} -> {show_error(new.relative_error)} times a typical value"
    return ""


def comparable_fills(old: Record, new: Record) -> set[str]:
    """The new record's failed fills, as far as the old one can tell of them."""
    return set(new.failed_fills[: len(old.failed_fills)] if old.migrated else new.failed_fills)


def fills_change(old: Record, new: Record) -> str:
    return f"fills {'+'.join(old.failed_fills) or 'none'} -> {'+'.join(new.failed_fills) or 'none'}"


def kind_change(old: Record, new: Record) -> str:
    return f"{old.kind or old.status} -> {new.kind or new.status}" if old.kind != new.kind else ""


def difference(old: Record, new: Record) -> str:
    """Why the new failure is not the old one, if it is not."""
    if kind_change(old, new):
        return kind_change(old, new)
    if set(old.failed_fills) != comparable_fills(old, new):
        return fills_change(old, new)
    return growth(old, new, SAME_SIZE)


def unjudged(record: Record) -> Record:
    """As it would be in a run without --known."""
    if record.status != "KNOWN" and not record.since_known:
        return record
    status = (record.known_as or "FAILED") if record.status == "KNOWN" else record.status
    return replace(record, status=status, known_as=None, since_known="")


def slim(record: Record) -> Record:
    """Without the long texts that a comparison does not need."""
    return replace(record, detail=record.detail.partition("\n")[0], reason="", repro="", versions={}, files=())


class Known:
    """The accepted failures. A test may have several, such as one for each seed."""

    def __init__(self, failures: Iterable[Record] = ()) -> None:
        self.failures: dict[Test, list[Record]] = {}
        for record in failures:
            self.failures.setdefault(key_of(record), []).append(record)

    def judged(self, earlier: Record) -> Record:
        """What another --known made of the record counts for nothing."""
        record = unjudged(earlier)
        accepted = self.failures.get(key_of(record)) if self.failures else None
        if not accepted:
            return record
        if record.status in ("PASSED", "MISTRUSTED") and record.kind not in UNJUDGED:
            return replace(record, since_known=NOW_PASSES)
        if not record.failed:
            return record
        differences = [difference(old, record) for old in accepted]
        if all(differences):
            return replace(record, since_known=f"not the known failure: {differences[0]}")
        return replace(record, status="KNOWN", known_as=record.status)


def failures_by_test(path: Path) -> dict[Test, list[Record]]:
    """A test that passed has an empty list. A stale record counts, since --resume does not take back an acceptance."""
    found: dict[Test, list[Record]] = {}
    for record in scan(path):
        if record and record.status not in ("SKIPPED", "LISTED") and record.kind not in UNJUDGED:
            failures = found.setdefault(key_of(record), [])
            # Where nnbench or the link broke down, there is no verdict to accept.
            if record.failed_or_known and record.kind not in (Kind.INTERNAL_ERROR, Kind.LOST_LINK):
                failures.append(slim(unjudged(record)))
    return found


def failures_in(path: Path, is_rewritten: bool) -> list[Record]:
    """A report that each run rewrites may be of one that was cut short. Then the rest is in those kept aside."""
    file = real_file(path)
    earlier = kept_aside(file) if file and is_rewritten else []
    latest: dict[Test, list[Record]] = {}
    for source in *earlier, path:
        latest |= failures_by_test(source)
    return [record for failures in latest.values() for record in failures]


def read_known(paths: Sequence[Path], report_paths: Sequence[Path]) -> Known:
    """Raises UsageError. It has to be called before the reports are opened, since it may read one of them."""
    return Known(record for path in paths for record in failures_in(path, is_among(path, report_paths)))
