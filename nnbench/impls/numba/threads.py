"""A thread pool that runs a list of kernels from one native call.

The calling thread publishes a kernel, works on its tasks like any worker, and waits until they are all finished. Each
thread starts on the same tasks in every call, so that its cache stays warm, and then steals what is left. So a thread
that is asleep or descheduled delays nobody. A kernel with few tasks leaves the other threads asleep.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir

from nnbench.host import thread_count
from nnbench.impls.numba.compiler import subroutine
from nnbench.impls.numba.kernel import BoundKernel, bind, call_kernel, table, zeros
from nnbench.impls.numba.placement import UNKNOWN_CPU, current_cpu, has_cpus_for, keep_off
from nnbench.impls.numba.simd.atomics import atomic_load, atomic_rmw, spin_once
from nnbench.impls.numba.simd.memory import pointer_to
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import INT32, Pointer, Value, call

THREADS = thread_count()
MAX_TASKS = 16 * THREADS
MIN_BYTES_PER_THREAD = 64 << 10  # for less, handing work to another thread costs more than it gains
BYTES_PER_EXTRA_TASK = 2 << 20  # further tasks balance the load, but each moves a cache line between cores
SPINS_BEFORE_SLEEP = 20_000  # some hundreds of microseconds
SPINS_BEFORE_STEALING = 100  # looking for unclaimed tasks slows their owners, so the caller waits a little first
PADDED_WORD = 16  # words that different threads write lie this many s64s apart, against false sharing

# The words of `Pool.control`.
EPOCH = 0  # the number of kernels published so far, above TASK_BITS bits with this kernel's number of tasks
FUNCTION = 1
ARGUMENTS = 2
FINISHED = PADDED_WORD  # the tasks that the workers have done, of all kernels so far
TASK_BITS = 20
TASK_MASK = (1 << TASK_BITS) - 1

WORDS_PER_KERNEL = 3  # in the list that `run_kernels` takes: function, arguments and number of tasks
NativeFunction = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)  # a call releases the GIL


class Pool(NamedTuple):
    control: Pointer
    claims: Pointer  # for each task, the last epoch in which a thread claimed it
    sleeping: Pointer  # a flag for each thread
    locks: Pointer  # for each thread, the CPython lock on which it sleeps
    thread_ids: Pointer  # the system's
    avoided_cpus: Pointer  # for each worker, the caller's processor when it was last needed
    avoids_caller: int
    threads: int


@traced
def sleep_on(lock: Value) -> None:
    blocking = INT32(1)
    call("PyThread_acquire_lock", INT32, lock.code, blocking)


@traced
def wake(lock: Value) -> None:
    call("PyThread_release_lock", ir.VoidType(), lock.code)


@subroutine
def run_tasks(pool: Pool, epoch: int, thread: int, steal: bool) -> int:
    """Claim and run the thread's own tasks, and with `steal` any others that are unclaimed. Return how many it ran."""
    tasks = epoch & TASK_MASK
    threads = min(tasks, pool.threads)
    first = thread * tasks // threads
    own = (thread + 1) * tasks // threads - first
    finished = 0
    for i in range(tasks if steal else own):
        # Stealing starts from the far end, which the owners reach last.
        distance = i if i < own else tasks - 1 - i + own
        task = (first + distance) % tasks
        claim = pool.claims + task * PADDED_WORD
        if atomic_load(claim) < epoch and atomic_rmw("max", claim, epoch) < epoch:
            call_kernel(pool.control[FUNCTION], pool.control[ARGUMENTS], task, thread)
            finished += 1
    return finished


def worker_loop(pool: Pool, _: int, thread: int) -> None:
    seen = 0
    spins = 0
    sleeping = pool.sleeping + thread * PADDED_WORD
    while True:
        epoch = atomic_load(pool.control + EPOCH)
        tasks = epoch & TASK_MASK
        is_needed = epoch != seen and thread < tasks
        seen = epoch
        if is_needed:
            finished = run_tasks(pool, epoch, thread, tasks > pool.threads)
            if finished:
                atomic_rmw("add", pool.control + FINISHED, finished)
            spins = 0
        elif spins < SPINS_BEFORE_SLEEP:
            spin_once(spins)
            spins += 1
        else:
            atomic_rmw("xchg", sleeping, 1)
            # If a kernel came meanwhile, both sides race to clear the flag. If the caller wins, it releases the lock,
            # and this thread has to consume that release.
            if atomic_load(pool.control + EPOCH) == seen or atomic_rmw("xchg", sleeping, 0) == 0:
                sleep_on(pool.locks[thread])
                spins = 0


def run_kernels(pool: Pool, list_address: int, count: int) -> None:
    """Run the listed kernels one after another. The caller is thread 0."""
    kernels = pointer_to(list_address, "s64")
    control = pool.control
    for index in range(count):
        function = kernels[WORDS_PER_KERNEL * index]
        arguments = kernels[WORDS_PER_KERNEL * index + 1]
        tasks = kernels[WORDS_PER_KERNEL * index + 2]
        if tasks == 1:
            call_kernel(function, arguments, 0, 0)
            continue

        awaited = atomic_load(control + FINISHED) + tasks
        control[FUNCTION] = function
        control[ARGUMENTS] = arguments
        epoch = (((control[EPOCH] >> TASK_BITS) + 1) << TASK_BITS) + tasks
        atomic_rmw("xchg", control + EPOCH, epoch)
        cpu = current_cpu()
        for thread in range(1, min(tasks, pool.threads)):
            if pool.avoids_caller and pool.avoided_cpus[thread] != cpu:
                pool.avoided_cpus[thread] = cpu
                keep_off(pool.thread_ids[thread], cpu)
            sleeping = pool.sleeping + thread * PADDED_WORD
            if atomic_load(sleeping) and atomic_rmw("xchg", sleeping, 0):
                wake(pool.locks[thread])

        awaited -= run_tasks(pool, epoch, 0, tasks > pool.threads)
        spins = 0
        while atomic_load(control + FINISHED) < awaited:
            if spins == SPINS_BEFORE_STEALING:
                awaited -= run_tasks(pool, epoch, 0, spins > 0)  # a literal True would compile it a second time
            spin_once(spins)
            spins += 1


@cache
def started_pool() -> tuple[BoundKernel, BoundKernel]:
    """Start the workers, and return `run_kernels` and `worker_loop` bound to the pool. The cache keeps both alive."""
    allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
    locks = [allocate_lock() for _ in range(THREADS)]
    for lock in locks:
        ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    pool = Pool(
        control=zeros(2 * PADDED_WORD, "s64"),
        claims=zeros(MAX_TASKS * PADDED_WORD, "s64"),
        sleeping=zeros(THREADS * PADDED_WORD, "s64"),
        locks=table(locks),
        thread_ids=table([0] * THREADS),
        avoided_cpus=table([UNKNOWN_CPU] * THREADS),
        avoids_caller=has_cpus_for(THREADS),
        threads=THREADS,
    )
    caller = bind(run_kernels, pool)
    worker = bind(worker_loop, pool)
    function, arguments = worker.addresses
    for thread in range(1, THREADS):
        started = threading.Thread(target=NativeFunction(function), args=(arguments, 0, thread), daemon=True)
        started.start()
        pool.thread_ids.array[thread] = started.native_id
    return caller, worker


@traced
def partition(count: Any, index: Any, parts: Any) -> tuple[Any, Any]:
    """Cut range(count) into nearly equal parts, and return the start and the stop of one."""
    return count * index // parts, count * (index + 1) // parts


def task_count(moved_bytes: float, work_items: int) -> int:
    """Choose the number of tasks for a kernel that moves so many bytes, in so many items that cannot be cut further."""
    if THREADS == 1:
        return 1
    useful_threads = min(moved_bytes // MIN_BYTES_PER_THREAD, THREADS)
    by_size = int(max(useful_threads, moved_bytes // BYTES_PER_EXTRA_TASK))
    tasks = min(by_size, MAX_TASKS // 2, work_items)
    if tasks >= THREADS:
        return tasks // THREADS * THREADS
    return max(1, tasks)


def launcher(kernels: Sequence[BoundKernel]) -> Callable[[], None]:
    """Return a function that runs the kernels one after another. Only one thread at a time may call such functions."""
    assert all(1 <= kernel.tasks <= MAX_TASKS for kernel in kernels)
    caller, _ = started_pool()
    function, pool = caller.addresses
    listing = table([(*kernel.addresses, kernel.tasks) for kernel in kernels])
    run = partial(NativeFunction(function), *map(ctypes.c_int64, (pool, listing.host_address, len(kernels))))
    vars(run).update(listing=listing, kernels=kernels)  # the native code has only their addresses
    return run
