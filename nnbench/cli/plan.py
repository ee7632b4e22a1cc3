"""What a command line asks to have run, and the records of running it."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nnbench.cli.options import check_readable, make_settings, parse_names, plug_in_files
from nnbench.errors import UsageError, complaining
from nnbench.job import Job, run_digest
from nnbench.machine import thread_count
from nnbench.record import Record
from nnbench.report.files import Reports, check_listing_paths, check_report_paths, is_jsonl
from nnbench.report.resume import Earlier, Test
from nnbench.report.verdict import Verdict
from nnbench.script.expand import Script, read_script
from nnbench.settings import OWN_KERNELS, Settings

if TYPE_CHECKING:
    from nnbench.runner.lanes import Lane

FAST_BUDGET_MS = 10
LONG_CHECK, MOST_WORKERS = 500, 8  # problems that repay the start of more workers; and those, unless asked for
Warn = Callable[[str], None]


def is_current(record: Record) -> bool:
    """Whether an earlier record is about the code and the data that its test has now."""
    return True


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
    lanes: "list[Lane]" = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # this and the rest, once it has started
    earlier: Earlier = field(default_factory=Earlier)
    verdict: Verdict = field(default_factory=Verdict)

    @property
    def indices(self) -> range:
        return range(len(self.jobs))[self.shard]

    @property
    def record_count(self) -> int:
        return len(self.indices) * (1 if self.settings.mode == "L" else len(self.settings.impls))

    def start(self, stack: ExitStack, warn: Warn) -> Iterator[Record]:
        """What can stop a run from starting has happened on return. The records go to the reports as they pass."""
        listing = self.settings.mode == "L"
        if not (listing or self.cluster):
            self.start_workers(stack)
        script = self.read_script()
        self.jobs = script.jobs()
        self.jobs[: self.skipped] = [job.skipped_by_start() for job in self.jobs[: self.skipped]]
        run = run_digest(self.jobs, self.settings)
        # The command is well-formed. Whatever stops the run from here on, no report shows an earlier verdict.
        reports = self.open_reports([*script.files, *plug_in_files(self.settings.impls)], stack, warn)
        self.earlier.claim(self.tests(), self.stamp(run), lambda record: False)
        check_readable(self.settings.impls)
        if not listing:
            self.open_devices(stack, warn)
        self.earlier.claim(self.tests(), self.stamp(run), is_current)
        records = self.listed() if listing else self.tested(stack)
        return self.reported(records, self.stamp(run), reports, warn)

    def open_reports(self, inputs: list[Path], stack: ExitStack, warn: Warn) -> Reports:
        if self.settings.mode == "L":
            check_listing_paths([path for path in self.report_paths if path != self.resumed])
        reports = Reports(self.report_paths, self.baseline, resumed=self.resumed, inputs=inputs, warn=warn)
        stack.enter_context(reports)
        self.verdict = reports.verdict
        self.earlier = stack.enter_context(closing(Earlier(self.resumed)))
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
        }

    def tests(self) -> Iterator[Test]:
        impls = [None] if self.settings.mode == "L" else self.settings.impls
        for index in self.indices:
            job = self.jobs[index]
            settled = bool(job.settled) and not job.before_start
            for impl in impls:
                yield Test(index, impl.name if impl else "", job.repro_line(impl, self.settings), settled)

    def start_workers(self, stack: ExitStack) -> None:
        """The first one loads its libraries while the problems are parsed."""
        from nnbench.runner.lanes import LocalLane
        from nnbench.runner.run import local_lanes

        timing_cpu = self.settings.mode == "P" and self.settings.engine.kind != "gpu"
        self.lanes = self.lanes or local_lanes(1 if timing_cpu else self.workers or 1, stack)
        if isinstance(first := self.lanes[0], LocalLane):
            first.warm_up(self.settings)

    def open_devices(self, stack: ExitStack, warn: Warn) -> None:
        from nnbench.runner.run import local_lanes, usable

        if self.settings.dump:
            with complaining("write to", self.settings.dump):
                Path(self.settings.dump).mkdir(parents=True, exist_ok=True)
        if self.cluster:
            from nnbench.runner.cluster import ClusterLane

            self.lanes = [ClusterLane(self.cluster, self.settings, stack)]
        timed = self.settings.mode == "P"
        self.settings = usable(self.lanes[0], self.settings, warn)
        if timed and self.settings.device_kinds != {"gpu"}:  # the processor is a device that is timed
            del self.lanes[1:]
        if timed and len(self.lanes) > 1:
            lock = stack.enter_context(tempfile.NamedTemporaryFile(prefix="nnbench-"))  # noqa: SIM115
            self.settings = replace(self.settings, gpu_lock=lock.name)
        if self.takes_all_cores:
            self.lanes += local_lanes(min(thread_count(), MOST_WORKERS), stack)[1:]

    @property
    def takes_all_cores(self) -> bool:
        """Only our own kernels are known to run side by side, and a GPU's memory is not planned for."""
        settings, by_default = self.settings, not (self.workers or self.cluster)
        ours = all(impl.source in OWN_KERNELS for impl in settings.impls) and settings.device_kinds == {"cpu"}
        return by_default and ours and settings.mode == "C" and len(self.indices) >= LONG_CHECK

    def listed(self) -> Iterator[Record]:
        for index in self.indices:
            job = self.jobs[index]
            yield self.earlier.stand_in(index, "") or job.record(index, None, self.settings, status="LISTED")

    def tested(self, stack: ExitStack) -> Iterator[Record]:
        from nnbench.runner.run import run_tickets
        from nnbench.runner.shrink import shrink, with_smallest
        from nnbench.runner.ticket import Ticket
        from nnbench.runner.worker import Worker

        def ticket(index: int) -> Ticket:
            job = self.jobs[index]
            known = (self.earlier.stand_in(index, impl.name) for impl in self.settings.impls)
            records = {number: found for number, found in enumerate(known) if found}
            return Ticket(index, job, job.settings_for(self.settings), records)

        shrinker = stack.enter_context(Worker()) if self.shrink else None
        for record in run_tickets(map(ticket, self.indices), self.lanes):
            if shrinker and record.status == "FAILED" and record not in self.earlier:
                job = self.jobs[record.index]
                yield with_smallest(record, shrink(job, record, job.settings_for(self.settings), shrinker))
            else:
                yield record

    def reported(
        self, records: Iterator[Record], stamp: dict[str, Any], reports: Reports, warn: Warn
    ) -> Iterator[Record]:
        for unstamped in records:
            record = msgspec.structs.replace(unstamped, **stamp)
            is_new = record not in self.earlier
            reports.add(record, is_new)
            if is_new:
                self.earlier.note_appended(record)
            yield record
        others = len(self.earlier.others)
        if others:
            warn(f"{self.resumed} also holds {others} records of other tests than this command's; they stay in it")


def parse_shard(text: str) -> slice:
    found = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard={text}: expected I/N, where I runs from 1 to N")
    return slice(int(found[1]) - 1, None, int(found[2]))


def make_plan(
    run_flags: Sequence[str],
    tokens: tuple[str, ...],
    mode: str,
    dump: Path | None,
    start: int,
    shard: str,
    jobs: int | None,
    cluster: str | None,
    shrink: bool,
    resume: bool,
    report_paths: tuple[Path, ...],
    baseline: str | None,
    fail_on: str,
    **options: Any,
) -> Plan:
    """From the main command's options. Nothing is started or written."""
    if mode == "F":
        options["max_ms_per_prb"] = FAST_BUDGET_MS
    settings = make_settings(mode=mode if mode in ("C", "L") else "P", dump=dump and str(dump.absolute()), **options)
    part, gates = parse_shard(shard), parse_names("--fail-on", fail_on, ("skipped", "mistrusted"))
    check_report_paths(report_paths)
    logs = list(filter(is_jsonl, report_paths))
    if resume and not logs:
        raise UsageError("--resume needs the --report=FILE.jsonl of the run to go on with")
    return Plan(
        read_script=partial(read_script, tokens, run_flags),
        skipped=start,
        settings=settings,
        shard=part,
        workers=jobs,
        cluster=cluster,
        shrink=shrink,
        report_paths=report_paths,
        baseline=baseline,
        resumed=next((log for log in logs if resume and log.is_file()), None),
        fail_on=tuple(map(str.upper, gates)),
    )
