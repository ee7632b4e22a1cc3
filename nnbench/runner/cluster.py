"""--cluster: Dask hands each job to one of its workers, which runs it in a worker process of ours."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from nnbench import __version__
from nnbench.errors import UsageError
from nnbench.outcome import Kind, Outcome, Stage
from nnbench.record import Record
from nnbench.report.dumps import bring_home
from nnbench.result import Identity
from nnbench.runner.executors import AHEAD, LocalExecutor
from nnbench.runner.parcels import Files, packed, unpacked
from nnbench.runner.pending import PendingJob
from nnbench.runner.schedule import run_jobs
from nnbench.runner.worker import Worker
from nnbench.settings import Impl, Settings

CONNECT_SECONDS = 10
IDLE_SECONDS = 60  # how long the cluster may have no worker
COUNT_SECONDS = 2  # between counts of its workers
MOST_IN_FLIGHT = 256
DASK_LOGGERS = ("distributed", "distributed.client", "tornado", "asyncio")
WORKERS_DIED = Outcome(Kind.INTERNAL_ERROR, Stage.IDLE, "several workers of the cluster died while they held it")


class Parcel(NamedTuple):
    """What every task of one run needs."""

    version: str
    token: str  # tells this run from any other
    settings: Settings
    plug_ins: dict[Impl, Files]


class Site:
    """What one thread of a Dask worker holds for one run, so that nothing of an earlier plug-in is left."""

    def __init__(self, parcel: Parcel) -> None:
        self.stack = ExitStack()
        self.in_use = threading.Lock()
        self.is_over = False
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="nnbench-")))
        self.executor = LocalExecutor(self.stack.enter_context(Worker()))
        numbered = enumerate(parcel.plug_ins.items())
        self.impls = {impl: unpacked(impl, files, folder / str(number)) for number, (impl, files) in numbered}

    def close_if_over(self) -> None:
        if self.is_over and self.in_use.acquire(blocking=False):
            self.stack.close()


sites: dict[tuple[str, int], Site] = {}  # in a Dask worker, by the run's token and the thread


def close_sites(token: str) -> None:
    """One that is in use is closed when its job ends."""
    for key in [key for key in list(sites) if key[0] == token]:
        site = sites.pop(key)
        site.is_over = True
        site.close_if_over()


@contextmanager
def remote_executor(parcel: Parcel) -> Iterator[tuple[LocalExecutor, Settings]]:
    if parcel.version != __version__:
        raise UsageError(f"a worker of the cluster has nnbench {__version__}, not {parcel.version}")
    key = (parcel.token, threading.get_ident())
    site = sites.get(key) or sites.setdefault(key, Site(parcel))
    settings = replace(parcel.settings, impls=tuple(site.impls[impl] for impl in parcel.settings.impls))
    with ExitStack() as stack:
        stack.callback(site.close_if_over)
        stack.enter_context(site.in_use)
        if settings.mode == "P":  # one at a time on each machine, however many workers it has
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), "nnbench-timing.lock"), mode=0o666))
        yield site.executor, settings


def identify_remotely(parcel: Parcel, number: int) -> Identity | Outcome:
    with remote_executor(parcel) as (executor, settings):
        return executor.identify(settings, number)


def run_remotely(
    parcel: Parcel, pending: PendingJob, loaded: bytes | None
) -> tuple[dict[int, Record], dict[str, bytes]]:
    """Returns the records that the job lacked, and their dumps."""
    with remote_executor(parcel) as (executor, settings), tempfile.TemporaryDirectory(prefix="nnbench-") as folder:
        job = pending.job
        if loaded is not None:
            job = replace(job, load=str(Path(folder, "loaded.npz")))
            Path(folder, "loaded.npz").write_bytes(loaded)
        settings = replace(settings, dump=settings.dump and folder)
        here = replace(pending, job=job, settings=settings, records=dict(pending.records))
        records = dict(enumerate(run_jobs([here], [executor])))
        new = {number: records[number] for number in pending.remaining}
        return new, {dump: Path(dump).read_bytes() for record in new.values() for dump in record.dumps}


@contextmanager
def cluster_trouble() -> Iterator[None]:
    """A scheduler that lacks nnbench gives a RuntimeError, and a worker that does an ImportError."""
    try:
        yield
    except (CancelledError, OSError, ImportError, RuntimeError) as error:
        raise UsageError(f"the cluster failed, and --resume goes on from here: {error!r}") from None


def silence_dask(stack: ExitStack) -> None:
    """When its scheduler dies, Dask logs tracebacks of its own. `cluster_trouble` says the same in one line."""
    for logger in map(logging.getLogger, DASK_LOGGERS):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)


class ClusterExecutor:
    needed_bytes = 0

    def __init__(self, address: str, settings: Settings, stack: ExitStack) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--cluster needs Dask; install it with: pip install 'nnbench[cluster]'") from None
        silence_dask(stack)
        self.killed_worker = distributed.KilledWorker
        try:
            self.client: Any = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS))  # type: ignore[no-untyped-call]
            self.count_workers()
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"--cluster={address}: {str(error).splitlines()[0]}") from None
        self.pool = self.client.get_executor(pure=False)
        plug_ins = {impl: packed(impl, settings.timeout) for impl in settings.impls}
        self.parcel = Parcel(__version__, os.urandom(8).hex(), settings, plug_ins)
        stack.callback(self.close_sites)
        self.in_flight: dict[Future[Any], PendingJob] = {}

    def close_sites(self) -> None:
        with suppress(UsageError), cluster_trouble():
            if self.client.status == "running":
                self.client.run(close_sites, self.parcel.token, on_error="ignore")

    def count_workers(self) -> None:
        """They come and go. Raises TimeoutError if there is none."""
        self.client.wait_for_workers(1, timeout=IDLE_SECONDS)
        self.capacity = min(MOST_IN_FLIGHT, AHEAD * max(1, sum(self.client.nthreads().values())))
        self.counted = time.monotonic()

    @property
    def awaited(self) -> list[Future[Any]]:
        return list(self.in_flight)

    def room(self, settings: Settings) -> int:
        return self.capacity - len(self.in_flight)

    def add(self, pending: PendingJob) -> None:
        loaded = Path(pending.job.load).read_bytes() if pending.job.load else None
        task = partial(run_remotely, self.parcel._replace(settings=pending.settings), pending, loaded)
        with cluster_trouble():
            self.in_flight[self.pool.submit(task)] = pending

    def poll(self) -> None:
        for future in [future for future in self.in_flight if future.done()]:
            pending = self.in_flight.pop(future)
            try:
                with cluster_trouble():
                    records, dumps = future.result()
            except self.killed_worker:
                pending.conclude_all(WORKERS_DIED)
                continue
            for number, record in records.items():
                pending.records[number] = bring_home(record, dumps, pending.settings.dump)
        if time.monotonic() - self.counted > COUNT_SECONDS:
            with cluster_trouble():
                self.count_workers()

    def abandon(self) -> None:
        """Only whole jobs come back from a cluster."""

    def identify(self, settings: Settings, number: int) -> Identity | Outcome:
        task = partial(identify_remotely, self.parcel._replace(settings=settings), number)
        with cluster_trouble():
            found: Identity | Outcome = self.pool.submit(task).result()
        return found
