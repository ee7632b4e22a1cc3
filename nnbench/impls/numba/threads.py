"""Runs kernels on a pool of threads, from one native call.

Each thread starts on a share of the tasks that is the same from call to call, so that its cache stays useful, and
then takes whatever is left. So a thread that sleeps, or whose core is taken, delays nobody.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir

from nnbench.host import thread_count
from nnbench.impls.numba.kernel import Step, bind, call_kernel, subroutine, table, zeros
from nnbench.impls.numba.simd.atomics import atomic, atomic_load, relax
from nnbench.impls.numba.simd.memory import pointer_to
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value, call

THREADS = thread_count()
MOST_TASKS = 16 * THREADS
IDLE_SPINS = 20_000  # some hundreds of microseconds, after which a thread sleeps
PATIENCE = 100  # spins before the leader looks for tasks that nobody took, which slows their owners
LINE = 16  # s64s between words that different threads write
# The words of `Pool.control`. ROUND holds a count of the steps so far, above the number of tasks of this one.
# FINISHED counts all tasks so far, and reaches GOAL when the step is done.
ROUND, FUNCTION, PLAN, GOAL, FINISHED = 0, 1, 2, 3, LINE
TASK_BITS = 20
NATIVE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)  # releases the GIL
WORK_PER_THREAD = 1 << 16  # bytes; for less, handing over costs more than it gains
WORK_PER_TASK = 2 << 20  # each further task sends a cache line between the cores, which may be far apart


class Pool(NamedTuple):
    control: Pointer
    claims: Pointer  # for each task, the last round in which a thread took it
    sleeping: Pointer
    locks: Pointer  # CPython's, on which the threads sleep
    threads: int


@traced
def sleep_on(lock: Value) -> None:
    call("PyThread_acquire_lock", ir.IntType(32), lock.code, ir.IntType(32)(1))


@traced
def wake(lock: Value) -> None:
    call("PyThread_release_lock", ir.VoidType(), lock.code)


@subroutine
def take_tasks(pool: Pool, round: int, thread: int, helping: bool) -> None:
    """The thread's own share, and if it is `helping`, whatever the others have left."""
    tasks = round & ((1 << TASK_BITS) - 1)
    first, own, finished = thread * tasks // pool.threads, -(-tasks // pool.threads), 0
    for turn in range(tasks if helping else own):
        # Others' tasks are taken from the far end, where their owners would come last.
        task = (first + (turn if turn < own else tasks - 1 - turn + own)) % tasks
        claim = pool.claims + task * LINE
        if atomic_load(claim) < round and atomic("max", claim, round) < round:
            call_kernel(pool.control[FUNCTION], pool.control[PLAN], task, thread)
            finished += 1
    if finished:
        atomic("add", pool.control + FINISHED, finished)


def serve(pool: Pool, _: int, thread: int) -> None:
    seen, spins, asleep = 0, 0, pool.sleeping + thread * LINE
    while True:
        round = atomic_load(pool.control + ROUND)
        if round != seen:
            take_tasks(pool, round, thread, round & ((1 << TASK_BITS) - 1) > pool.threads)
            seen, spins = round, 0
        elif spins < IDLE_SPINS:
            relax(spins)
            spins += 1
        else:
            atomic("xchg", asleep, 1)
            # Whoever clears the flag settles it: the leader by a release, which then has to be consumed.
            if atomic_load(pool.control + ROUND) == seen or atomic("xchg", asleep, 0) == 0:
                sleep_on(pool.locks[thread])
            spins = 0


def lead(pool: Pool, steps_address: int, count: int) -> None:
    steps, control = pointer_to(steps_address, "s64"), pool.control
    for step in range(count):
        function, plan, tasks = steps[3 * step], steps[3 * step + 1], steps[3 * step + 2]
        if tasks == 1:
            call_kernel(function, plan, 0, 0)
            continue
        control[FUNCTION], control[PLAN], control[GOAL] = function, plan, control[GOAL] + tasks
        round = ((control[ROUND] >> TASK_BITS) + 1 << TASK_BITS) + tasks
        atomic("xchg", control + ROUND, round)
        for thread in range(1, pool.threads):
            if atomic_load(pool.sleeping + thread * LINE) and atomic("xchg", pool.sleeping + thread * LINE, 0):
                wake(pool.locks[thread])
        take_tasks(pool, round, 0, tasks > pool.threads)
        spins = 0
        while atomic_load(control + FINISHED) < control[GOAL]:
            if spins == PATIENCE:
                take_tasks(pool, round, 0, spins > 0)
            relax(spins)
            spins += 1


@cache
def started_pool() -> tuple[Step, Step]:
    allocate = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
    locks = [allocate() for _ in range(THREADS)]
    for lock in locks:
        ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    control, claims, sleeping = (zeros(count * LINE, "s64") for count in (2, MOST_TASKS, THREADS))
    pool = Pool(control, claims, sleeping, table(locks), THREADS)
    leader, server = bind(lead, pool), bind(serve, pool)
    for thread in range(1, THREADS):
        threading.Thread(target=NATIVE(server.function), args=(server.addresses[1], 0, thread), daemon=True).start()
    return leader, server


@traced
def share(count: Any, taker: Any, takers: Any) -> tuple[Any, Any]:
    """The first of so many things that one of the takers gets, and their end."""
    return count * taker // takers, count * (taker + 1) // takers


def task_count(moved_bytes: float, pieces: int) -> int:
    """Into how many tasks to cut work of that size which comes in so many pieces."""
    shares = max(min(moved_bytes // WORK_PER_THREAD, THREADS), moved_bytes // WORK_PER_TASK)
    wanted = min(int(shares), MOST_TASKS // 2, pieces)
    return 1 if THREADS == 1 else max(1, wanted if wanted < THREADS else wanted // THREADS * THREADS)


def launcher(steps: Sequence[Step]) -> Callable[[], None]:
    """A call that runs the steps one after another. Only one thread at a time may make such calls."""
    assert all(1 <= step.tasks <= MOST_TASKS for step in steps)
    leader, _ = started_pool()
    listing = table([(*step.addresses, step.tasks) for step in steps]).code
    arguments = map(ctypes.c_int64, (leader.addresses[1], listing.ctypes.data, len(steps)))
    run = partial(NATIVE(leader.function), *arguments)
    vars(run).update(listing=listing, steps=steps)  # the native code has only their addresses
    return run
