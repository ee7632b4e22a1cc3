"""The executors of one run, and the implementations that they have opened."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from nnbench.digests import files_digest, own_digest
from nnbench.errors import UsageError, refusing_os_errors
from nnbench.host import thread_count
from nnbench.job import Job
from nnbench.record import Record
from nnbench.result import Identity
from nnbench.runner.executors import Executor, LocalExecutor, local_executors
from nnbench.runner.pending import PendingJob
from nnbench.runner.records import checker_versions, data_digest, is_current
from nnbench.runner.schedule import run_jobs
from nnbench.runner.shrink import shrink
from nnbench.runner.worker import Worker
from nnbench.settings import Settings

LONG_CHECK = 500  # problems, which repay the start of more workers
MOST_WORKERS = 8  # unless more are asked for


class Testing:
    def __init__(
        self,
        settings: Settings,
        stack: ExitStack,
        workers: int | None = None,
        cluster: str | None = None,
        kept_worker: Worker | None = None,
    ) -> None:
        """The first worker starts at once, so that it loads its libraries while the caller parses the problems."""
        self.settings = settings
        self.stack = stack
        self.workers = workers
        self.cluster = cluster
        self.identities: dict[str, Identity] = {}  # by the implementation's name
        self.files_digest = cache(files_digest)  # most records of a report name the same files
        self.executors: list[Executor] = []
        if not cluster:
            count = 1 if settings.mode == "P" and settings.engine.kind != "gpu" else workers or 1
            local = [LocalExecutor(kept_worker)] if kept_worker else local_executors(count, settings, stack)
            local[0].warm_up(settings)
            self.executors += local
        # These take a while, and the runner would only be waiting for the worker.
        own_digest()
        checker_versions()

    def open(self, warn: Callable[[str], None]) -> None:
        """Leaves out the default implementations that cannot run here. One that was asked for has to."""
        if self.settings.engine.launcher and not any(impl.is_program for impl in self.settings.impls):
            raise UsageError("--launcher starts only kernels in C or C++, and --impl names no such file")
        for impl in self.settings.impls:
            if impl.path:
                with refusing_os_errors("read", impl.source):
                    Path(impl.path).open("rb").close()
        if self.cluster:
            from nnbench.runner.cluster import ClusterExecutor

            self.executors = [ClusterExecutor(self.cluster, self.settings, self.stack)]
        for number, impl in enumerate(self.settings.impls):
            found = self.executors[0].identify(self.settings, number)
            if isinstance(found, Identity):
                self.identities[impl.name] = found
            elif impl.asked_for:
                raise UsageError(f"cannot use {impl.name}: {found.explanation}")
            else:
                warn(f"going on without {impl.name}: {found.explanation}")
        if not self.identities:
            raise UsageError("no implementation can run on this machine")
        usable = tuple(impl for impl in self.settings.impls if impl.name in self.identities)
        self.settings = replace(self.settings, impls=usable)
        if self.settings.mode == "P":
            self.take_turns()

    def runs_only_on(self, kind: str) -> bool:
        return all(identity.device.kind == kind for identity in self.identities.values())

    def take_turns(self) -> None:
        """A processor that is timed does nothing else. Workers that time on a GPU share it through a lock."""
        if not self.runs_only_on("gpu"):
            del self.executors[1:]
        if len(self.executors) > 1:
            lock = self.stack.enter_context(tempfile.NamedTemporaryFile(prefix="nnbench-"))  # noqa: SIM115
            self.settings = replace(self.settings, gpu_lock=lock.name)

    def add_workers_for(self, problems: int) -> None:
        """Only our own kernels are known to run side by side, and a GPU's memory is not planned for."""
        by_default = not (self.workers or self.cluster)
        all_ours = all(impl.role == "own" for impl in self.settings.impls)
        if (
            by_default
            and all_ours
            and self.runs_only_on("cpu")
            and self.settings.mode != "P"
            and problems >= LONG_CHECK
        ):
            self.executors += local_executors(min(thread_count(), MOST_WORKERS), self.settings, self.stack)[1:]

    def pending(self, index: int, job: Job, known: dict[int, Record] | None = None) -> PendingJob:
        return PendingJob(index, job, job.settings_for(self.settings), known or {}, self.identities)

    def run(self, jobs: Iterable[PendingJob]) -> Iterator[Record]:
        return run_jobs(jobs, self.executors)

    def is_current(self, record: Record, job: Job) -> bool:
        """Whether an earlier record is about the code and the data that its test has now."""
        impl = next(impl for impl in self.settings.impls if impl.name == record.impl)
        settings = job.settings_for(self.settings)
        identity = self.identities[impl.name]
        if not record.settled and record.allow != settings.allowances(impl, identity.stated(job.driver)):
            return False
        return is_current(record, identity, data_digest(job, settings), partial(self.files_digest, impl.folder))

    def is_outdated(self, record: Record) -> bool:
        """Whether a record is of one of this run's plug-ins, whose files have changed since."""
        impl = next((impl for impl in self.settings.impls if impl.name == record.impl), None)
        return bool(impl and record.files and self.files_digest(impl.folder, record.files) != record.impl_digest)

    @cached_property
    def shrinker(self) -> LocalExecutor:
        return LocalExecutor(self.stack.enter_context(Worker()))

    def smallest(self, job: Job, failure: Record) -> Record:
        return shrink(job, failure, job.settings_for(self.settings), self.shrinker)
