"""Measures the processor's peak bandwidth and arithmetic, with as many threads as the kernels use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import BoundKernel, bind, zeros
from nnbench.impls.numba.recurrent.peak import peak_rates
from nnbench.impls.numba.simd.arithmetic import fma, splat
from nnbench.impls.numba.simd.host import LANES, PAGE
from nnbench.impls.numba.simd.memory import load, memcpy, store, store_fence, store_nontemporal
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import THREADS, launcher
from nnbench.limits import WORKING_SETS, Limits
from nnbench.plugin import Call, Device

F32_BYTES = 4
PAGE_FLOATS = PAGE // F32_BYTES
UNROLLED_LANES = 4 * LANES
STREAM_COUNTS = (1, 8)  # some prefetchers follow several streams better than one
COPY_METHODS = ("store", "nontemporal", "memcpy")
MAX_UNSPLIT_BYTES = 1 << 20  # a larger working set is tried with TASKS_PER_THREAD, a smaller one on one thread
TASKS_PER_THREAD = 8  # a core that is nearer to the data then takes more of them
SWEEPS = 3  # over all working sets, since a shared machine has slow spells that last for seconds

FMA_CHAINS = 12  # as many independent FMAs as any processor keeps in flight
FMA_ITERATIONS = 100_000
FMA_REPEATS = 8

SECONDS_PER_FIGURE = 0.003
SECONDS_PER_SAMPLE = 1e-4


class ProbeArgs(NamedTuple):
    source: Pointer
    target: Pointer
    length: int  # elements for each task; for `fma_kernel`, iterations
    streams: int
    method: Constant[str]  # "read", or one of COPY_METHODS


def bandwidth_kernel(args: ProbeArgs, task: int, _: int) -> None:
    source = args.source + task * args.length
    target = args.target + task * args.length
    stream_length = args.length // args.streams
    if args.method == "memcpy":
        memcpy(target, source, F32_BYTES * args.length)
        return
    total = splat(0, UNROLLED_LANES)
    for start in range(0, stream_length, UNROLLED_LANES):
        for stream in range(args.streams):
            offset = start + stream * stream_length
            values = load(source + offset, UNROLLED_LANES)
            if args.method == "read":
                total += values
            elif args.method == "store":
                store(target + offset, values)
            else:
                store_nontemporal(target + offset, values)
    store(target, total)  # so that the loads are not dead code
    store_fence()


@traced
def load_chains(source: Pointer) -> list[Value]:
    return [load(source + chain * LANES, LANES) for chain in range(FMA_CHAINS)]


@traced
def advance_chains(chains: list[Value], factor: float) -> list[Value]:
    return [fma(chain, factor, factor) for chain in chains]


def fma_kernel(args: ProbeArgs, task: int, _: int) -> None:
    chains = load_chains(args.source)
    factor = args.source[0]
    for _ in range(args.length):
        chains = advance_chains(chains, factor)
    for chain in range(FMA_CHAINS):
        store(args.target + (task * FMA_CHAINS + chain) * LANES, chains[chain])


def least_seconds(run: Callable[[], None]) -> float:
    """Return the least time of a call, over two samples at least."""
    call = Call(run)
    least = call.seconds(1)
    spent = least
    while True:
        calls = max(1, int(SECONDS_PER_SAMPLE / least))
        seconds = call.seconds(calls)
        spent += seconds
        least = min(least, seconds / calls)
        if spent >= SECONDS_PER_FIGURE:
            return least


def best_seconds(kernels: list[BoundKernel]) -> float:
    """Return the time of the fastest of some kernels that do the same work."""
    return min(least_seconds(launcher([kernel])) for kernel in kernels)


def bandwidth(floats: Pointer, working_set: int, methods: tuple[str, ...]) -> float:
    """Return the bytes per second of the best method, over a working set of so many bytes."""
    if methods == ("read",):
        arrays = 1
        target = floats
    else:
        arrays = 2
        # Half a page more avoids 4K aliasing, in which loads wait for unrelated stores.
        target = Pointer(floats.array[working_set // F32_BYTES // 2 + PAGE_FLOATS // 2 :], "f32")
    variants = [(streams, method) for method in methods for streams in STREAM_COUNTS]
    variants = [(streams, method) for streams, method in variants if method != "memcpy" or streams == 1]
    granule = UNROLLED_LANES * max(STREAM_COUNTS)
    rates = []
    for tasks in {THREADS, 1 if working_set <= MAX_UNSPLIT_BYTES else TASKS_PER_THREAD * THREADS}:
        length = working_set // F32_BYTES // arrays // tasks // granule * granule
        kernels = [bind(bandwidth_kernel, ProbeArgs(floats, target, length, *variant), tasks) for variant in variants]
        rates.append(F32_BYTES * arrays * length * tasks / best_seconds(kernels))
    return max(rates)


def measure(_: Device) -> Limits:
    values = zeros(max(WORKING_SETS) // F32_BYTES + PAGE_FLOATS).array.view(np.float32)
    values.reshape(-1, PAGE_FLOATS)[:] = np.linspace(0.25, 0.5, PAGE_FLOATS)
    floats = Pointer(values, "f32")
    read = dict.fromkeys(WORKING_SETS, 0.0)
    copy = dict.fromkeys(WORKING_SETS, 0.0)
    for working_set in WORKING_SETS * SWEEPS:
        read[working_set] = max(read[working_set], bandwidth(floats, working_set, ("read",)))
        copy[working_set] = max(copy[working_set], bandwidth(floats, working_set, COPY_METHODS))

    halves = values[-PAGE_FLOATS:]
    halves[:] = 0.5  # x / 2 + 1 / 2 neither overflows nor underflows
    fma_args = ProbeArgs(Pointer(halves, "f32"), zeros(THREADS * FMA_CHAINS * LANES), FMA_ITERATIONS, 1, "")
    operations = 2 * FMA_CHAINS * LANES * FMA_ITERATIONS * THREADS
    vector_rate = operations / best_seconds([bind(fma_kernel, fma_args, THREADS)] * FMA_REPEATS)
    rates = peak_rates(vector_rate, best_seconds)
    empty_call = best_seconds([bind(fma_kernel, fma_args._replace(length=0))])
    return Limits(read, copy, rates, empty_call)
