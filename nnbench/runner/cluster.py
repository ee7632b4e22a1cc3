"""--cluster: Dask hands each ticket to one of its workers, which runs it in a worker process of ours."""

import ast
import hashlib
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from nnbench import __version__
from nnbench.errors import UsageError
from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.report.dumps import bring_home
from nnbench.runner.lanes import AHEAD, LocalLane
from nnbench.runner.run import run_tickets
from nnbench.runner.ticket import Ticket
from nnbench.runner.worker import Worker
from nnbench.settings import Impl, Settings

CONNECT_SECONDS = 10
IDLE_SECONDS = 60  # how long the cluster may have no worker
COUNT_SECONDS = 2  # between counts of its workers
MOST_IN_FLIGHT = 256
INCLUDE = re.compile(rb'#\s*include\s*"([^"/\0]+)"')
Files = dict[str, bytes]  # by name; the first is the one that is meant, and the others go with it
_remote = threading.local()


class Parcel(NamedTuple):
    version: str
    settings: Settings
    plug_ins: list[Files]  # for each implementation


def with_companions(path: Path) -> Files:
    """A plug-in, the files of the same stem, and those beside it that it imports or includes."""
    files, waiting = {}, [path, *(other for other in path.parent.iterdir() if other.stem == path.stem)]
    for file in waiting:
        if file.name not in files and file.is_file():
            files[file.name] = text = file.read_bytes()
            names = imported_files(text) if file.suffix == ".py" else map(os.fsdecode, INCLUDE.findall(text))
            waiting += map(path.parent.joinpath, names)
    return files


def imported_files(text: bytes) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):  # it is reported when the plug-in is loaded
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (f"{alias.name}.py" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield f"{node.module}.py"


def unpacked(impl: Impl, files: Files) -> Impl:
    if not files:
        return impl
    folder = Path(_remote.folder.name, hashlib.sha256(repr(files).encode()).hexdigest()[:16])
    if not folder.exists():
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
    return impl._replace(path=str(folder / next(iter(files))))


@contextmanager
def remote_lane(parcel: Parcel) -> Iterator[tuple[LocalLane, Settings]]:
    if parcel.version != __version__:
        raise UsageError(f"a worker of the cluster has nnbench {__version__}, not {parcel.version}")
    if not hasattr(_remote, "worker"):
        _remote.worker, _remote.folder = Worker(), tempfile.TemporaryDirectory(prefix="nnbench-")
    settings = replace(parcel.settings, impls=tuple(map(unpacked, parcel.settings.impls, parcel.plug_ins)))
    with ExitStack() as stack:
        if settings.mode == "P":  # one at a time on each machine, however many workers it has
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), "nnbench-timing.lock"), mode=0o666))
        yield LocalLane(_remote.worker), settings


def find_remotely(parcel: Parcel, number: int) -> Device | str:
    with remote_lane(parcel) as (lane, settings):
        return lane.find_device(settings, number)


def run_remotely(parcel: Parcel, ticket: Ticket, loaded: bytes | None) -> tuple[list[Record], Files]:
    """The records that the ticket lacked, and their dumps."""
    with remote_lane(parcel) as (lane, settings), tempfile.TemporaryDirectory(prefix="nnbench-") as folder:
        job, wanted = ticket.job, ticket.remaining
        if loaded is not None:
            job = replace(job, load=str(Path(folder, "loaded.npz")))
            Path(folder, "loaded.npz").write_bytes(loaded)
        here = Ticket(ticket.index, job, replace(settings, dump=settings.dump and folder), dict(ticket.records))
        records = [record for number, record in enumerate(run_tickets([here], [lane])) if number in wanted]
        return records, {dump: Path(dump).read_bytes() for record in records for dump in record.dumps}


@contextmanager
def cluster_trouble() -> Iterator[None]:
    """A scheduler that lacks nnbench gives a RuntimeError, and a worker that does an ImportError."""
    try:
        yield
    except (CancelledError, OSError, ImportError, RuntimeError) as error:
        raise UsageError(f"the cluster failed, and --resume goes on from here: {error!r}") from None


class ClusterLane:
    needed_bytes = 0

    def __init__(self, address: str, settings: Settings, stack: ExitStack) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--cluster needs Dask; install it with: pip install 'nnbench[cluster]'") from None
        self.lost = distributed.KilledWorker
        try:
            self.client: Any = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS))  # type: ignore[no-untyped-call]
            self.count_workers()
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"--cluster={address}: {str(error).splitlines()[0]}") from None
        self.executor = self.client.get_executor(pure=False)
        self.plug_ins = {impl: with_companions(Path(impl.path)) if impl.path else {} for impl in settings.impls}
        self.tickets: dict[Future[Any], Ticket] = {}

    def count_workers(self) -> None:
        """They come and go. Raises TimeoutError if there is none."""
        self.client.wait_for_workers(1, timeout=IDLE_SECONDS)
        self.capacity = min(MOST_IN_FLIGHT, AHEAD * max(1, sum(self.client.nthreads().values())))
        self.counted = time.monotonic()

    @property
    def awaited(self) -> list[Future[Any]]:
        return list(self.tickets)

    def parcel(self, settings: Settings) -> Parcel:
        return Parcel(__version__, settings, [self.plug_ins[impl] for impl in settings.impls])

    def room(self, settings: Settings) -> int:
        return self.capacity - len(self.tickets)

    def add(self, ticket: Ticket) -> None:
        loaded = Path(ticket.job.load).read_bytes() if ticket.job.load else None
        task = partial(run_remotely, self.parcel(ticket.settings), ticket, loaded)
        with cluster_trouble():
            self.tickets[self.executor.submit(task)] = ticket

    def poll(self) -> None:
        for future in [future for future in self.tickets if future.done()]:
            ticket = self.tickets.pop(future)
            try:
                with cluster_trouble():
                    records, dumps = future.result()
            except self.lost:
                ticket.settle(
                    ticket.remaining, "FAILED", "crash: several workers of the cluster died while they held it"
                )
            else:
                ticket.accept([bring_home(record, dumps, ticket.settings.dump) for record in records])
        if time.monotonic() - self.counted > COUNT_SECONDS:
            with cluster_trouble():
                self.count_workers()

    def find_device(self, settings: Settings, number: int) -> Device | str:
        with cluster_trouble():
            return self.executor.submit(partial(find_remotely, self.parcel(settings), number)).result()  # type: ignore[no-any-return]
