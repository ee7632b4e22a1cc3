"""The report that --resume goes on with.

A record that may be out of date is marked as stale in the file. It leaves the file only after its successor has been
appended, so a kill at any moment loses no result, and leaves none that passes for a current one.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from nnbench.outcome import Kind
from nnbench.record import Record
from nnbench.report.files import replacing
from nnbench.report.jsonl import encode, read_log
from nnbench.report.verdict import ShardKey

NO_RUN = {"run": "", "run_problems": 0, "shard": 1, "shards": 1, "shard_tests": 0}
# These tell more of the circumstances than of the kernel, so the test has yet to run.
CIRCUMSTANTIAL = (Kind.BEFORE_START, Kind.MEMORY, Kind.UNAVAILABLE, Kind.LOST_LINK, Kind.TIMEOUT, Kind.INTERNAL_ERROR)


class Test(NamedTuple):
    position: int  # of its problem in the run
    impl: str
    repro: str
    settled: bool  # the parser has the verdict, so an earlier one is not needed


def may_stand_in(record: Record) -> bool:
    return not record.settled and record.kind not in CIRCUMSTANTIAL


def supersedes(new: Record, old: Record) -> bool:
    """A result gives way only to a result."""
    return new.is_result or not old.is_result


def without_superseded(records: Iterable[Record]) -> list[Record]:
    """One record for each test, where the file has both a stale one and a later one."""
    kept: list[Record] = []
    stale_at: dict[tuple[str, int, str], int] = {}
    for record in records:
        test = record.run, record.index, record.repro
        if record.stale:
            stale_at[test] = len(kept)
        elif test in stale_at:
            place = stale_at.pop(test)
            if supersedes(record, kept[place]):
                kept[place] = record
            continue
        kept.append(record)
    return kept


class Earlier:
    """Each record stands in for one test at most. Without a path there are none, and nothing is written."""

    def __init__(self, path: Path | None = None, judged: Callable[[Record], Record] = lambda record: record) -> None:
        """`judged` gives a record the status that it has under this run's --known."""
        self.path = path
        self.judged = judged
        self.found = without_superseded(read_log(path).records) if path else []
        self.others: list[Record] = []  # of tests that this run does not have
        self.own: dict[tuple[int, str], Record | None] = {}  # by index and implementation, in the order of the run
        self.appended: dict[tuple[int, str], Record] = {}

    def claim(self, tests: Iterable[Test], stamp: Mapping[str, Any], is_current: Callable[[Record], bool]) -> None:
        """Make the records of these tests part of the run that `stamp` describes. It may be done over again."""
        if not self.path:
            return
        places = defaultdict[str, deque[int]](deque)
        for place, record in enumerate(self.found):
            places[record.repro].append(place)
        self.own = {}
        claimed = set()
        for test in tests:
            self.own[test.position, test.impl] = None
            if places[test.repro]:
                place = places[test.repro].popleft()
                claimed.add(place)
                record = replace(self.judged(self.found[place]), index=test.position)
                stands_in = not test.settled and may_stand_in(record) and is_current(record)
                self.own[test.position, test.impl] = replace(record, stale=not stands_in, **stamp)
        # What is left of a shard that gave up records to this run would look as if it had been cut short.
        broken_up = {ShardKey.of(self.found[place]) for place in claimed}
        others = (record for place, record in enumerate(self.found) if place not in claimed)
        self.others = [replace(record, **NO_RUN) if ShardKey.of(record) in broken_up else record for record in others]
        self.rewrite(self.path)

    def outdate_others(self, is_outdated: Callable[[Record], bool]) -> None:
        """Mark the records of other tests that are verdicts on an earlier version of one of this run's plug-ins."""
        if self.path and any(map(is_outdated, self.others)):
            self.others = [replace(record, stale=True) if is_outdated(record) else record for record in self.others]
            self.rewrite(self.path)

    def stand_in(self, index: int, impl: str) -> Record | None:
        record = self.own.get((index, impl))
        return record if record and not record.stale else None

    def __contains__(self, record: Record) -> bool:
        """By its test, since the record may have been copied on its way through the run."""
        return self.stand_in(record.index, record.impl) is not None

    def note_appended(self, record: Record) -> None:
        if self.path:
            self.appended[record.index, record.impl] = record

    def close(self) -> None:
        """Leave the file in the order of the run, without the records that have been superseded."""
        if self.path and self.appended:
            self.rewrite(self.path)

    def lines(self) -> Iterator[Record]:
        yield from self.others
        for test, old in self.own.items():
            new = self.appended.get(test)
            if old and not (new and supersedes(new, old)):
                yield old
            if new:
                yield new

    def rewrite(self, path: Path) -> None:
        with replacing(path) as stream:
            stream.writelines(encode(record).decode() for record in self.lines())
