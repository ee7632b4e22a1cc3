"""Whether a set of records is green, and why not. Every exit code and every format takes its answer from here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from nnbench.outcome import Stage
from nnbench.record import Record
from nnbench.report.jsonl import read_log
from nnbench.report.ratio_gate import RatioGate
from nnbench.report.text import printable

MOST_SHARDS_NAMED = 10


class Objection(NamedTuple):
    """One reason why the records are not green."""

    kind: Literal["failed", "fail-on", "slow", "unchecked", "incomplete"]
    text: str


class ShardKey(NamedTuple):
    run: str
    number: int
    total: int

    @classmethod
    def of(cls, record: Record) -> "ShardKey":
        return cls(record.run, record.shard, record.shards)

    def __str__(self) -> str:
        return f"shard {self.number}/{self.total}" if self.total > 1 else "the run"


@dataclass
class Shard:
    """What has been seen of one."""

    run_problems: int
    wanted: int
    tests: int = 0
    repeats: int = 0  # records of tests that were there already
    digests: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by plug-in


def is_known_without_a_call(record: Record) -> bool:
    """Such a test neither fails the run nor checks a kernel, so it is as good as skipped."""
    return record.status == "KNOWN" and (record.settled or record.stage in (Stage.LOAD, Stage.PREPARE))


class Verdict:
    def __init__(self, records: Iterable[Record] = (), all_shards: bool = False) -> None:
        """A run answers for its own shard. With `all_shards`, the others have to be there too."""
        self.all_shards = all_shards
        self.failures = 0
        self.gated: Counter[str] = Counter()  # tests that fail through --fail-on, by status
        self.has_kernel_checks = False
        self.has_parser_checks = False  # or a listing
        self.has_skips = False
        self.has_results = False
        self.plug_ins: dict[str, bool] = {}  # whether each has run anything
        self.shards: dict[ShardKey, Shard] = {}
        self.indices: defaultdict[tuple[str, str], set[int]] = defaultdict(set)  # by run and implementation
        self.gaps: list[str] = []
        self.ratio_gate = RatioGate()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if record.failed:
            self.failures += 1
        elif record.fails_run:
            self.gated[record.status] += 1
        counts = not is_known_without_a_call(record)
        self.has_kernel_checks |= counts and record.is_result
        self.has_parser_checks |= counts and not record.is_result and record.status != "SKIPPED"
        self.has_skips |= record.status == "SKIPPED"
        self.has_results |= record.is_result
        if record.role == "plug-in":
            self.plug_ins[record.impl] = self.plug_ins.get(record.impl, False) or (counts and record.is_result)
        self.ratio_gate.add(record)
        if record.run:
            self.count_in_shard(record)

    @property
    def has_checks(self) -> bool:
        """The parser's rejections count only in a run that asks for nothing else."""
        return self.has_kernel_checks or (self.has_parser_checks and not self.has_skips)

    def count_in_shard(self, record: Record) -> None:
        key = ShardKey.of(record)
        if key not in self.shards:
            self.shards[key] = Shard(record.run_problems, record.shard_tests)
        shard = self.shards[key]
        indices = self.indices[record.run, record.impl]
        if record.index in indices:
            shard.repeats += 1
        else:
            shard.tests += 1
        indices.add(record.index)
        if record.role == "plug-in" and record.impl_digest:
            shard.digests[record.impl].add(record.impl_digest)

    def note_gap(self, text: str) -> None:
        """Something is missing that the records cannot show, such as all of a run that did not start."""
        self.gaps.append(text)

    def objections(self) -> list[Objection]:
        """There are none if the records are green."""
        found = [Objection("incomplete", text) for text in (*self.gaps, *self.bad_shards(), *self.missing_shards())]
        if self.failures:
            found.append(Objection("failed", f"{self.failures} of the tests failed"))
        for status, count in self.gated.items():
            found.append(Objection("fail-on", f"{count} {status}, which --fail-on makes a failure"))
        found += [Objection("slow", text) for text in self.ratio_gate.complaints()]
        idle = [name for name, has_run in self.plug_ins.items() if not has_run]
        if self.has_kernel_checks or self.has_parser_checks:
            found += [Objection("unchecked", f"{name} ran no problem, so it was not checked") for name in idle]
        if not self.has_checks:
            found.append(Objection("unchecked", "nothing was checked"))
        return [Objection(kind, printable(text)) for kind, text in found]

    @property
    def is_whole(self) -> bool:
        return all(objection.kind != "incomplete" for objection in self.objections())

    def bad_shards(self) -> Iterator[str]:
        for key, shard in self.shards.items():
            if shard.repeats:
                yield f"{key} is given twice: {shard.repeats} of its tests have another record"
            elif shard.tests < shard.wanted:
                yield f"{key} was cut short: it has {shard.tests} of {shard.wanted} tests"

    def missing_shards(self) -> Iterator[str]:
        """By the problems that they cover, since a run may have been split in more than one way."""
        if not self.all_shards:
            return
        for keys in self.shards_by_run():
            problems = self.shards[keys[0]].run_problems
            uncovered = set(range(problems))
            for key in keys:
                uncovered.difference_update(range(key.number - 1, problems, key.total))
            count = max(key.total for key in keys)
            numbers = sorted({index % count + 1 for index in uncovered})
            yield from (f"shard {number}/{count} is missing" for number in numbers[:MOST_SHARDS_NAMED])
            if len(numbers) > MOST_SHARDS_NAMED:
                yield f"{len(numbers) - MOST_SHARDS_NAMED} more shards are missing"

    def shards_by_run(self) -> Iterable[list[ShardKey]]:
        runs = defaultdict(list)
        for key in self.shards:
            runs[key.run].append(key)
        return runs.values()

    def warnings(self) -> Iterator[str]:
        """These are no objections, since a digest also changes when a plug-in loads one more file."""
        for keys in self.shards_by_run():
            for name in self.plug_ins:
                versions = {frozenset(self.shards[key].digests[name]) for key in keys} - {frozenset()}
                if len(versions) > 1:
                    yield printable(f"the shards may have run different versions of {name}: its digests differ")


def read_report(path: Path, verdict: Verdict) -> list[Record]:
    """The records that count. What only the file itself shows to be missing is noted in the verdict."""
    log = read_log(path)
    records = [record for record in log.records if not record.stale]
    if log.is_cut_off:
        verdict.note_gap(f"the last record of {path} was cut off")
    if not records:
        verdict.note_gap(f"{path} holds no records")
    # A resumed shard that has only stale records would otherwise leave no trace.
    present = {ShardKey.of(record) for record in records}
    if records and any(ShardKey.of(record) not in present for record in log.records if record.run):
        verdict.note_gap(f"a run that was resumed in {path} gave no record")
    return records
