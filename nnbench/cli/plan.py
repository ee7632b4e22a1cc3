"""What a command line asks to have run, and the records of running it."""

import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnbench.cli.options import make_settings, parse_names
from nnbench.errors import UsageError, complaining
from nnbench.job import Job
from nnbench.machine import thread_count
from nnbench.record import FAILURES, Record
from nnbench.report.files import Reports, check_report_paths, is_jsonl
from nnbench.report.jsonl import read_records
from nnbench.script.expand import parse_jobs
from nnbench.settings import OWN_KERNELS, Impl, Settings

if TYPE_CHECKING:
    from nnbench.runner.lanes import Lane

FAST_BUDGET_MS = 10
LONG_CHECK, MOST_WORKERS = 500, 8  # problems that repay the start of more workers; and those, unless asked for
Warn = Callable[[str], None]


class Earlier:
    """The report that --resume goes on with, if any. Each of its records stands in for one test."""

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.unused = path, defaultdict[str, deque[Record]](deque)
        # By identity, since a problem that is listed twice may give equal records.
        self.by_id = {id(record): record for record in (read_records(path) if path else ())}
        for record in self.by_id.values():
            self.unused[record.repro].append(record)

    def __contains__(self, record: Record) -> bool:
        return id(record) in self.by_id

    def take(self, job: Job, impl: Impl | None, settings: Settings) -> Record | None:
        known = self.unused.get(job.repro_line(impl, settings)) if self.unused else None
        return known.popleft() if known else None


@dataclass
class Plan:
    read_jobs: Callable[[], list[Job]]
    settings: Settings
    shard: slice
    workers: int | None
    cluster: str | None
    shrink: bool
    report_paths: Sequence[Path]
    baseline: str | None
    earlier: Earlier
    failing: tuple[str, ...]  # the statuses that fail the run
    lanes: "list[Lane]" = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # once it has started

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
        self.jobs = self.read_jobs()
        if not listing:
            self.open_devices(stack, warn)
        records = self.listed() if listing else self.tested(stack)
        reports = stack.enter_context(closing(Reports(self.report_paths, self.baseline, self.earlier.path)))
        return self.reported(records, reports, warn)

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
            yield self.earlier.take(job, None, self.settings) or job.record(index, None, self.settings, status="LISTED")

    def tested(self, stack: ExitStack) -> Iterator[Record]:
        from nnbench.runner.run import run_tickets
        from nnbench.runner.shrink import shrink, with_smallest
        from nnbench.runner.ticket import Ticket
        from nnbench.runner.worker import Worker

        def ticket(index: int) -> Ticket:
            job = self.jobs[index]
            known = (self.earlier.take(job, impl, self.settings) for impl in self.settings.impls)
            return Ticket(index, job, self.settings, {number: found for number, found in enumerate(known) if found})

        shrinker = stack.enter_context(Worker()) if self.shrink else None
        for record in run_tickets(map(ticket, self.indices), self.lanes):
            if shrinker and record.status == "FAILED" and record not in self.earlier:
                yield with_smallest(record, shrink(self.jobs[record.index], record, self.settings, shrinker))
            else:
                yield record

    def reported(self, records: Iterator[Record], reports: Reports, warn: Warn) -> Iterator[Record]:
        for record in records:
            reports.add(record, new=record not in self.earlier)
            yield record
        if others := sum(map(len, self.earlier.unused.values())):
            warn(f"{self.earlier.path} also holds {others} records of other tests than this command's; they stay in it")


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

    def read_jobs() -> list[Job]:
        found = parse_jobs(tokens, run_flags)
        found[:start] = [job.skipped_by_start() for job in found[:start]]
        return found

    earlier = Earlier(next((log for log in logs if resume and log.is_file()), None))
    failing = *FAILURES, *map(str.upper, gates)
    return Plan(read_jobs, settings, part, jobs, cluster, shrink, report_paths, baseline, earlier, failing)
