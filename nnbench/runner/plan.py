"""What a command line asks to have run, and the records of running it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nnbench.errors import refusing_os_errors
from nnbench.job import Job, run_digest
from nnbench.paths import is_among
from nnbench.plugins.companions import named_in_text, with_companions
from nnbench.record import Record
from nnbench.report.files import Reports, check_listing_paths
from nnbench.report.known import Known, read_known
from nnbench.report.resume import Earlier, Test
from nnbench.report.text import counted
from nnbench.report.verdict import Verdict
from nnbench.script.expand import Script
from nnbench.settings import Settings

if TYPE_CHECKING:  # a listing needs no process, and starts sooner without these
    from nnbench.runner.pending import PendingJob
    from nnbench.runner.testing import Testing
    from nnbench.runner.worker import Worker

Warn = Callable[[str], None]


@dataclass
class Plan:
    read_script: Callable[[], Script]
    skipped: int  # problems, by --start
    settings: Settings
    shard: slice
    workers: int | None
    cluster: str | None
    shrink: bool
    report_paths: Sequence[Path]
    baseline: str | None
    resumed: Path | None  # the report that --resume goes on with
    fail_on: tuple[str, ...]  # the further statuses that fail the run
    known_paths: Sequence[Path] = ()  # the reports of accepted failures
    min_ratio: float = 0.0
    kept_worker: "Worker | None" = None  # started already, or left from an earlier run
    jobs: list[Job] = field(default_factory=list)  # this and the rest, once it has started
    hidden_options: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by the job's index
    earlier: Earlier = field(default_factory=Earlier)
    known: Known = field(default_factory=Known)
    verdict: Verdict = field(default_factory=Verdict)

    @property
    def indices(self) -> range:
        return range(len(self.jobs))[self.shard]

    @property
    def record_count(self) -> int:
        return len(self.indices) * (1 if self.settings.mode == "L" else len(self.settings.impls))

    def start(self, stack: ExitStack, warn: Warn) -> Iterator[Record]:
        """What can stop a run from starting has happened on return. The records go to the reports as they pass."""
        testing = None if self.settings.mode == "L" else self.start_testing(stack)
        script = self.read_script()
        self.jobs = script.jobs()
        self.hidden_options = script.hidden_options
        for warning in script.warnings:
            warn(warning)
        self.jobs[: self.skipped] = [job.skipped_by_start() for job in self.jobs[: self.skipped]]
        run = run_digest(self.jobs, self.settings)
        self.known = read_known(self.known_paths, self.report_paths)
        # The command is well-formed. Whatever stops the run from here on, no report shows an earlier verdict.
        reports = self.open_reports([*script.files, *self.files_of_plug_ins()], stack, warn)
        self.earlier.claim(self.tests(), self.stamp(run), lambda record: False)
        records = self.tested(testing, run, warn) if testing else self.listed(run)
        if testing:
            for kind in sorted(script.engines):
                if not testing.runs_only_on(kind):
                    warn(f"a batch file's --engine={kind} has no effect; give it on the command line to run there")
        return self.reported(records, self.stamp(run), reports, warn)

    def files_of_plug_ins(self) -> list[Path]:
        """With the data files that they name, which a report must not replace either."""
        if not self.report_paths:
            return []
        return [file for path in self.settings.plug_in_files for file in with_companions(path, named_in_text)]

    def open_reports(self, inputs: list[Path], stack: ExitStack, warn: Warn) -> Reports:
        if self.settings.mode == "L":
            check_listing_paths([path for path in self.report_paths if path != self.resumed])
        inputs += [path for path in self.known_paths if not is_among(path, self.report_paths)]
        reports = Reports(self.report_paths, self.baseline, resumed=self.resumed, inputs=inputs, warn=warn)
        stack.enter_context(reports)
        self.verdict = reports.verdict
        self.earlier = stack.enter_context(closing(Earlier(self.resumed, self.known.judged)))
        return reports

    def stamp(self, run: str) -> dict[str, Any]:
        """The fields that say which run a record is of."""
        return {
            "run": run,
            "run_problems": len(self.jobs),
            "shard": self.shard.start + 1,
            "shards": self.shard.step,
            "shard_tests": self.record_count,
            "fail_on": self.fail_on,
            "min_ratio": self.min_ratio,
            "baseline": self.baseline or "",
        }

    def tests(self) -> Iterator[Test]:
        impls = [None] if self.settings.mode == "L" else self.settings.impls
        for index in self.indices:
            job = self.jobs[index]
            settled = bool(job.settled) and not job.before_start
            for impl in impls:
                yield Test(index, impl.name if impl else "", job.repro_line(impl, self.settings), settled)

    def start_testing(self, stack: ExitStack) -> "Testing":
        from nnbench.runner.testing import Testing

        return Testing(self.settings, stack, self.workers, self.cluster, self.kept_worker)

    def listed(self, run: str) -> Iterator[Record]:
        self.earlier.claim(self.tests(), self.stamp(run), lambda record: True)
        return (
            self.earlier.stand_in(index, "") or self.jobs[index].record(index, None, self.settings, status="LISTED")
            for index in self.indices
        )

    def tested(self, testing: "Testing", run: str, warn: Warn) -> Iterator[Record]:
        """It opens the implementations at once, and tests as the records are taken."""
        if self.settings.dump:
            with refusing_os_errors("write to", self.settings.dump):
                Path(self.settings.dump).mkdir(parents=True, exist_ok=True)
        testing.open(warn)
        testing.add_workers_for(len(self.indices))
        self.settings = testing.settings
        self.earlier.claim(self.tests(), self.stamp(run), lambda old: testing.is_current(old, self.jobs[old.index]))
        self.earlier.outdate_others(testing.is_outdated)
        records = map(self.known.judged, testing.run(self.pending(testing, index) for index in self.indices))
        return self.shrunk(testing, records) if self.shrink else records

    def pending(self, testing: "Testing", index: int) -> "PendingJob":
        stand_ins = (self.earlier.stand_in(index, impl.name) for impl in self.settings.impls)
        resumed = {number: record for number, record in enumerate(stand_ins) if record}
        return testing.pending(index, self.jobs[index], resumed)

    def shrunk(self, testing: "Testing", records: Iterator[Record]) -> Iterator[Record]:
        from nnbench.runner.shrink import with_smallest

        for record in records:
            smallest = record
            try:
                if record.status == "FAILED" and record not in self.earlier:
                    smallest = testing.smallest(self.jobs[record.index], record)
            except KeyboardInterrupt:  # the failure is known, though no smaller one is
                yield record
                raise
            yield with_smallest(record, smallest)

    def reported(
        self, records: Iterator[Record], stamp: dict[str, Any], reports: Reports, warn: Warn
    ) -> Iterator[Record]:
        for unstamped in records:
            hidden = self.hidden_options.get(unstamped.index, ())
            record = msgspec.structs.replace(unstamped, hidden_options=hidden, **stamp)
            is_new = record not in self.earlier
            reports.add(record, is_new)
            if is_new:
                self.earlier.note_appended(record)
            yield record
        others = len(self.earlier.others)
        if others:
            warn(f"{self.resumed} also holds {others} records of other tests than this command's; they stay in it")
        for path in self.known_paths:
            if self.verdict.failures and is_among(path, self.report_paths):
                failures = counted(self.verdict.failures, "new failure")
                warn(f"{path} is this run's report too, so the next run with --known={path} will accept {failures}")
