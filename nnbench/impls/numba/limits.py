"""Measures the processor's peak bandwidth and arithmetic, with as many threads as the kernels use."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import BoundKernel, bind, table, zeros
from nnbench.impls.numba.recurrent.peak import peak_rates
from nnbench.impls.numba.simd.amx import has_amx
from nnbench.impls.numba.simd.arithmetic import fma, splat
from nnbench.impls.numba.simd.dots import dot_bf16, dot_bytes, dot_bytes_in_pairs, dot_s16, has_bf16_dot
from nnbench.impls.numba.simd.host import AVX2, F32_BYTES, L2_BYTES, LANES, LINE_FLOATS, PAGE
from nnbench.impls.numba.simd.memory import (
    MAX_MEMCPY_BYTES,
    PREFETCH_BYTES,
    copy_nontemporal,
    load,
    memcpy,
    prefetch,
    store,
    store_fence,
    store_nontemporal,
)
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import THREADS, launcher, task_count
from nnbench.limits import WORKING_SETS, Limits
from nnbench.plugin import Call, Device

PAGE_FLOATS = PAGE // F32_BYTES
UNROLLED_LANES = 4 * LANES
MOST_STREAMS = 8  # some prefetchers follow several streams better than one
# The variants of each probe, as a number of streams and a method.
READS = ((1, "read"), (2, "read"), (MOST_STREAMS, "read"), (1, "prefetched read"))
COPIES = (*product((1, MOST_STREAMS), ("store", "nontemporal")), (1, "memcpy"), (1, "prefetched nontemporal"))
MEMCPY_FLOATS = MAX_MEMCPY_BYTES // F32_BYTES
TASKS_PER_THREAD = 8  # a core that is nearer to the data then takes more of them
SWEEPS = 3  # over all probes, since a shared machine has slow spells that last for seconds

FMA_CHAINS = 12  # as many independent FMAs as any processor keeps in flight
FMA_ITERATIONS = 100_000
# Each way to multiply bytes, and the products that it gets from a lane. Three vpmaddwd can serve four columns.
INT8_DOTS = {"bytes": (dot_bytes, 4.0), "pairs": (dot_bytes_in_pairs, 4.0), "packed": (dot_s16, 2 * 4 / 3)}
REPEATS = 8  # of the probes for arithmetic and for the launch

SECONDS_PER_FIGURE = 0.002
SECONDS_PER_SAMPLE = 1e-4

Variants = tuple[tuple[int, str], ...]


class ProbeArgs(NamedTuple):
    source: Pointer
    target: Pointer
    length: int  # elements for each task; for `fma_kernel`, iterations
    streams: int
    method: Constant[str]  # one of those in READS and COPIES; for `fma_kernel`, "fma", "bf16" or one of INT8_DOTS


def bandwidth_kernel(args: ProbeArgs, task: int, _: int) -> None:
    source = args.source + task * args.length
    target = args.target + task * args.length
    stream_length = args.length // args.streams
    if args.method == "memcpy":
        for start in range(0, args.length, MEMCPY_FLOATS):
            memcpy(target + start, source + start, F32_BYTES * min(MEMCPY_FLOATS, args.length - start))
        return
    if args.method == "prefetched nontemporal":
        copy_nontemporal(target, source, args.length, PREFETCH_BYTES)
        store_fence()
        return
    total = splat(0, UNROLLED_LANES)
    for start in range(0, stream_length, UNROLLED_LANES):
        for stream in range(args.streams):
            offset = start + stream * stream_length
            values = load(source + offset, UNROLLED_LANES)
            if args.method == "store":
                store(target + offset, values)
            elif args.method == "nontemporal":
                store_nontemporal(target + offset, values)
            else:
                total += values
            if args.method == "prefetched read":
                for line in range(0, UNROLLED_LANES, LINE_FLOATS):
                    prefetch(source + (offset + line + PREFETCH_BYTES // F32_BYTES))
    store(target, total)  # so that the loads are not dead code
    store_fence()


@traced
def load_chains(source: Pointer) -> list[Value]:
    return [load(source + chain * LANES, LANES) for chain in range(FMA_CHAINS)]


@traced
def advance_chains(args: ProbeArgs, chains: list[Value], factor: Value) -> list[Value]:
    if args.method == "bf16":
        pairs = factor.bitcast("s32")
        return [dot_bf16(pairs, pairs, chain) for chain in chains]
    if args.method in INT8_DOTS:
        dot, _ = INT8_DOTS[args.method]
        sums = [chain.bitcast("s32") for chain in chains]
        return [dot(factor.bitcast("s32"), total, total).bitcast("f32") for total in sums]
    return [fma(chain, factor, factor) for chain in chains]


def fma_kernel(args: ProbeArgs, task: int, _: int) -> None:
    chains = load_chains(args.source)
    factor = args.source[0]
    for _ in range(args.length):
        chains = advance_chains(args, chains, factor)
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


def bandwidth_of_tasks(floats: Pointer, working_set: int, variants: Variants, tasks: int) -> float:
    """Return the bytes per second of the best variant, over a working set of so many bytes."""
    if variants == READS:
        arrays = 1
        target = floats
    else:
        arrays = 2
        # Half a page more avoids 4K aliasing, in which loads wait for unrelated stores.
        target = Pointer(floats.array[working_set // F32_BYTES // 2 + PAGE_FLOATS // 2 :], "f32")
    granule = UNROLLED_LANES * MOST_STREAMS
    length = working_set // F32_BYTES // arrays // tasks // granule * granule
    kernels = [bind(bandwidth_kernel, ProbeArgs(floats, target, length, *variant), tasks) for variant in variants]
    return F32_BYTES * arrays * length * tasks / best_seconds(kernels)


def bandwidth(floats: Pointer, working_set: int, variants: Variants) -> float:
    """Return the best rate of any division into tasks.

    The time that threads take to meet varies with where the system has put them. So it is left out where it matters,
    which is where each works in its own cache.
    """
    threads = task_count(working_set, THREADS)
    share = working_set // threads
    together = bandwidth_of_tasks(floats, working_set, variants, THREADS)
    if share < L2_BYTES:
        return max(together, threads * bandwidth_of_tasks(floats, share, variants, 1))
    return max(together, bandwidth_of_tasks(floats, working_set, variants, TASKS_PER_THREAD * THREADS))


def without_dips(rates: dict[int, float]) -> dict[int, float]:
    """Beyond the fastest working set, one that is slower than a larger one was measured in a slow spell."""
    fastest = max(rates, key=rates.__getitem__)
    return {
        size: rate if size < fastest else max(rates[larger] for larger in rates if larger >= size)
        for size, rate in rates.items()
    }


def probe_seconds(method: str, iterations: int, tasks: int) -> float:
    halves = table([0.5] * FMA_CHAINS * LANES, "f32")  # x / 2 + 1 / 2 neither overflows nor underflows
    args = ProbeArgs(halves, zeros(tasks * FMA_CHAINS * LANES), iterations, 1, method)
    return best_seconds([bind(fma_kernel, args, tasks)] * REPEATS)


def instruction_rate(method: str) -> float:
    """Return the lanes per second of all threads."""
    return FMA_CHAINS * LANES * FMA_ITERATIONS * THREADS / probe_seconds(method, FMA_ITERATIONS, THREADS)


def int8_rate() -> float:
    """Return the vector units' operations per second on bytes. That includes vpmaddubsw, though it may saturate."""
    methods = INT8_DOTS if AVX2 else ["bytes"]
    return max(2 * INT8_DOTS[method][1] * instruction_rate(method) for method in methods)


def measure(_: Device) -> Limits:
    values = zeros(max(WORKING_SETS) // F32_BYTES + PAGE_FLOATS).array.view(np.float32)
    values.reshape(-1, PAGE_FLOATS)[:] = np.linspace(0.25, 0.5, PAGE_FLOATS)
    floats = Pointer(values, "f32")
    read = dict.fromkeys(WORKING_SETS, 0.0)
    copy = dict.fromkeys(WORKING_SETS, 0.0)
    vector_rate = 0.0
    dot_rate = 0.0
    byte_rate = 0.0
    for _sweep in range(SWEEPS):
        for working_set in WORKING_SETS:
            read[working_set] = max(read[working_set], bandwidth(floats, working_set, READS))
            copy[working_set] = max(copy[working_set], bandwidth(floats, working_set, COPIES))
        vector_rate = max(vector_rate, 2 * instruction_rate("fma"))
        byte_rate = max(byte_rate, int8_rate())
        if has_bf16_dot():
            dot_rate = max(dot_rate, 4 * instruction_rate("bf16"))
    peak = peak_rates(vector_rate, best_seconds)
    peak["bf16"] = max(peak["bf16"], dot_rate)
    # Floats can stand in for bytes, and AMX multiplies twice as many bytes as bf16.
    peak["s8"] = max(byte_rate, peak["bf16"] * (2 if has_amx() else 1))
    return Limits(without_dips(read), without_dips(copy), peak, probe_seconds("fma", 0, 1), vector_rate)
