"""Measures what this processor can do at best, with as many threads as the kernels use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import Step, bind, zeros
from nnbench.impls.numba.lstm.peak import peak_rates
from nnbench.impls.numba.simd.arithmetic import fma, splat
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import copy_bytes, finish_streams, load, store, stream
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import THREADS, launcher
from nnbench.limits import WORKING_SETS, Limits
from nnbench.plugin import Call, Device

WIDE = 4 * LANES
CHAINS = 12  # as many multiplications as any processor keeps in flight
STREAMS = (1, 8)  # some prefetchers follow several streams better than one
PRODUCTS = 100_000
SECONDS = 0.003  # for each figure, and at least two calls
PASSES = 3  # over all sizes, since a shared machine has slow spells that last for seconds


class Sweep(NamedTuple):
    source: Pointer
    target: Pointer
    length: int  # for each task
    streams: int
    way: Constant[str]


def sweep_kernel(plan: Sweep, task: int, _: int) -> None:
    source, target, part = (
        plan.source + task * plan.length,
        plan.target + task * plan.length,
        plan.length // plan.streams,
    )
    if plan.way == "memcpy":
        copy_bytes(target, source, 4 * plan.length)
        return
    total = splat(0, WIDE)
    for start in range(0, part, WIDE):
        for number in range(plan.streams):
            at = start + number * part
            values = load(source + at, WIDE)
            if plan.way == "read":
                total += values
            elif plan.way == "store":
                store(target + at, values)
            else:
                stream(target + at, values)
    store(target, total)
    finish_streams()


@traced
def load_chains(source: Pointer) -> list[Value]:
    return [load(source + chain * LANES, LANES) for chain in range(CHAINS)]


@traced
def advance_chains(totals: list[Value], factor: float) -> list[Value]:
    return [fma(total, factor, factor) for total in totals]


def product_kernel(plan: Sweep, task: int, _: int) -> None:
    totals, factor = load_chains(plan.source), plan.source[0]
    for _ in range(plan.length):
        totals = advance_chains(totals, factor)
    for chain in range(CHAINS):
        store(plan.target + (task * CHAINS + chain) * LANES, totals[chain])


def least_seconds(run: Callable[[], None]) -> float:
    call = Call(run)
    spent = least = call.seconds(1)
    while True:
        calls = max(1, int(1e-4 / least))
        seconds = call.seconds(calls)
        spent, least = spent + seconds, min(least, seconds / calls)
        if spent >= SECONDS:
            return least


def best(steps: list[Step]) -> float:
    return min(least_seconds(launcher([step])) for step in steps)


def measure(_: Device) -> Limits:
    memory = zeros(max(WORKING_SETS) // 4 + 1024)
    floats = memory.code.view(np.float32)
    floats.reshape(-1, 1024)[:] = np.linspace(0.25, 0.5, 1024)

    def bandwidth(size: int, ways: tuple[str, ...]) -> float:
        sides = 1 if ways == ("read",) else 2
        # The two sides do not lie a multiple of a page apart, which would make loads wait for stores.
        target = Pointer(floats[size // 8 + 512 :], "f32")
        rates = []
        # One core may be nearer to the data than another, and takes more of many tasks.
        for tasks in {THREADS, 1 if size <= 1 << 20 else 8 * THREADS}:
            count = size // 4 // sides // tasks // (WIDE * max(STREAMS)) * WIDE * max(STREAMS)
            kinds = [(n, way) for way in ways for n in STREAMS if way != "memcpy" or n == 1]
            plans = [Sweep(memory, memory if sides == 1 else target, count, *kind) for kind in kinds]
            rates.append(4 * sides * count * tasks / best([bind(sweep_kernel, plan, tasks) for plan in plans]))
        return max(rates)

    read, copy = dict.fromkeys(WORKING_SETS, 0.0), dict.fromkeys(WORKING_SETS, 0.0)
    for size in WORKING_SETS * PASSES:
        read[size] = max(read[size], bandwidth(size, ("read",)))
        copy[size] = max(copy[size], bandwidth(size, ("store", "stream", "memcpy")))
    products = Sweep(Pointer(floats[-1024:], "f32"), zeros(THREADS * CHAINS * LANES), PRODUCTS, 1, "")
    floats[-1024:] = 0.5
    rate = (
        2 * CHAINS * LANES * PRODUCTS * THREADS / min(best([bind(product_kernel, products, THREADS)]) for _ in range(8))
    )
    return Limits(read, copy, peak_rates(rate, best), best([bind(product_kernel, products._replace(length=0))]))
