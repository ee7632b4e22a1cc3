"""Jobs go in, and records come out in the same order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack
from dataclasses import replace

from nnbench.errors import UsageError
from nnbench.job import Job
from nnbench.machine import available_memory
from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.runner.lanes import Lane, LocalLane
from nnbench.runner.ticket import Ticket
from nnbench.runner.worker import POLL_SECONDS, Worker
from nnbench.settings import Settings

MOST_OPEN = 4096  # tickets that may wait for an earlier one
WORKER_BYTES = 400 << 20  # a worker with its compilers loaded


def local_lanes(count: int, stack: ExitStack) -> list[Lane]:
    """As many as the memory allows. A worker starts when it gets its first task."""
    count = max(1, min(count, available_memory() // 2 // WORKER_BYTES))
    return [LocalLane(stack.enter_context(Worker(sharing=count))) for _ in range(count)]


def usable(lane: Lane, settings: Settings, warn: Callable[[str], None]) -> Settings:
    """Without the default implementations that cannot run here. One that was asked for has to."""
    kept = {}
    for number, impl in enumerate(settings.impls):
        if isinstance(found := lane.find_device(settings, number), Device):
            kept[impl] = found.kind
        elif impl.asked_for:
            raise UsageError(f"cannot use {impl.name}: {found}")
        else:
            warn(f"going on without {impl.name}: {found}")
    if not kept:
        raise UsageError("no implementation can run on this machine")
    return replace(settings, impls=tuple(kept), device_kinds=frozenset(kept.values()))


def run_tickets(tickets: Iterable[Ticket], lanes: Sequence[Lane]) -> Iterator[Record]:
    local = isinstance(lanes[0], LocalLane)
    memory, open_tickets = available_memory() - len(lanes) * WORKER_BYTES // 2, deque[Ticket]()

    def lane_for(ticket: Ticket) -> Lane | None:
        lane = max(lanes, key=lambda lane: lane.room(ticket.settings))
        elsewhere = sum(other.needed_bytes for other in lanes if other is not lane)
        fits = not elsewhere or elsewhere + ticket.needed_bytes <= memory
        return lane if lane.room(ticket.settings) > 0 and fits else None

    def finished(block: bool) -> Iterator[Record]:
        if block:
            wait([future for lane in lanes for future in lane.awaited], POLL_SECONDS, FIRST_COMPLETED)
        for lane in lanes:
            lane.poll()
        while open_tickets and not open_tickets[0].remaining:
            yield from (record for _, record in sorted(open_tickets.popleft().records.items()))

    for ticket in tickets:
        if ticket.job.settled:
            ticket.settle(ticket.remaining, *ticket.job.settled)
        elif local and ticket.needed_bytes > max(memory, WORKER_BYTES):
            sizes = f"about {ticket.needed_bytes / 2**30:.3g} GiB needed, {memory / 2**30:.2g} GiB available"
            ticket.settle(ticket.remaining, "SKIPPED", f"not enough memory: {sizes}")
        if ticket.remaining:
            while len(open_tickets) >= MOST_OPEN or not (lane := lane_for(ticket)):
                yield from finished(block=True)
            lane.add(ticket)
        open_tickets.append(ticket)
        yield from finished(block=False)
    while open_tickets:
        yield from finished(block=True)


def run_jobs(jobs: Iterable[tuple[int, Job]], settings: Settings, worker: Worker) -> Iterator[Record]:
    return run_tickets((Ticket(index, job, settings) for index, job in jobs), [LocalLane(worker)])
