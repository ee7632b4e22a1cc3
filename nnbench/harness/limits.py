"""A device's limits, measured once and kept, and a time as a share of them."""

import math
import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from nnbench.digests import file_digest, text_digest
from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.harness.isolated import IsolatedImplementation
from nnbench.host import processor_name, thread_count
from nnbench.limits import Limits
from nnbench.outcome import Stop
from nnbench.paths import PACKAGE, cache_folder
from nnbench.plugin import Device, Engine
from nnbench.result import LimitShare, Work
from nnbench.settings import Impl

CPU_METER = Impl("numba", "numba")
GPU_METER = Impl("opencl", "opencl")
MOST_MEASUREMENTS = 3  # of a CPU, since each takes seconds
MEMORY_MARGIN = 10
COMPUTE_MARGIN = 50  # a device may have matrix units that our own kernels do not use

remeasured: dict[Path, Limits] = {}  # by this process; they replace those that device_limits has cached


class DeviceLimits(NamedTuple):
    limits: Limits | None = None
    hardware_id: str = ""  # of the device on which they were measured


def kept_or_measured(path: Path, measure: Callable[[], Limits], again: bool) -> Limits:
    if not again:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(path.read_bytes(), type=Limits)
    limits = measure()
    with suppress(OSError):  # then they are measured again next time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(limits))
    return limits


def open_meter(impl: Impl, engine: Engine, timeout: float) -> IsolatedImplementation:
    meter = IsolatedImplementation(impl, timeout)
    meter.start_opening(engine)
    meter.finish_opening()
    return meter


def limits_path(meter: Impl, *facts: object) -> Path:
    """The name depends on the probes' code, so that what other probes measured is never used."""
    probes = [PACKAGE / "limits.py", *sorted((PACKAGE / "impls" / meter.name).glob("limits.*"))]
    return cache_folder() / "limits" / f"{meter.name}-{text_digest(*map(file_digest, probes), *facts)}.json"


def cpu_limits_path() -> Path:
    return limits_path(CPU_METER, processor_name(), thread_count())


def measure_cpu(timeout: float) -> Limits:
    with closing(open_meter(CPU_METER, Engine("cpu"), timeout)) as meter:
        return meter.measure_limits()


def cpu_limits(timeout: float, again: bool) -> DeviceLimits:
    return DeviceLimits(kept_or_measured(cpu_limits_path(), partial(measure_cpu, timeout), again))


def raised_cpu_limits(beaten: Limits, timeout: float) -> Limits:
    """Measures once more, and keeps the best of each figure. Limits that were measured in a slow spell need that."""
    path = cpu_limits_path()
    if beaten.measurements >= MOST_MEASUREMENTS:
        return beaten
    best = kept_or_measured(path, lambda: beaten, again=False)  # another process may have measured meanwhile
    if best == beaten:
        try:
            best = kept_or_measured(path, lambda: beaten.best_with(measure_cpu(timeout)), again=True)
        except (Stop, UsageError):
            best = replace(beaten, measurements=MOST_MEASUREMENTS)  # so this process does not try again
    remeasured[path] = best
    return best


def gpu_limits(index: int, timeout: float, again: bool) -> DeviceLimits:
    """They are kept under the name of the card that they were measured on, whatever a plug-in calls its own."""
    with closing(open_meter(GPU_METER, Engine("gpu", index), timeout)) as meter:
        card = meter.identity.device
        path = limits_path(GPU_METER, card.name, card.hardware_id, *map(card.versions.get, ("level", "launch")))
        return DeviceLimits(kept_or_measured(path, meter.measure_limits, again), card.hardware_id)


@cache
def device_limits(kind: str, index: int, timeout: float, again: bool = False) -> DeviceLimits:
    """They are measured in a process of their own, so a device that cannot be measured costs no test its verdict."""
    with suppress(Stop, UsageError):
        if kind == "cpu":
            return cpu_limits(timeout, again)
        if kind == "gpu":
            return gpu_limits(index, timeout, again)
    return DeviceLimits()


def limits_for(device: Device, engine: Engine, timeout: float) -> Limits | None:
    if engine.launcher and device.hardware_id == engine.launcher:  # it runs on some other machine
        return None
    limits, measured_on = device_limits(device.kind, engine.index, timeout)
    if remeasured and device.kind == "cpu":
        return remeasured.get(cpu_limits_path(), limits)
    is_another_card = device.hardware_id and measured_on and device.hardware_id != measured_on
    return None if is_another_card else limits


def impossible_seconds(problem: Problem, work: Work, limits: Limits, device: Device) -> float:
    """No kernel that does the work is quicker, even if the limits were measured on a busy machine."""
    moved = work.input_bytes + work.output_bytes
    memory = moved / limits.bandwidth(work.input_bytes, work.output_bytes) / MEMORY_MARGIN
    # Floats may be multiplied in any type of float, but not as bytes.
    peaks = [rate for type, rate in limits.peak.items() if type != "s8" or problem.product_type == "s8"]
    compute = work.flops / max(peaks, default=math.inf) / COMPUTE_MARGIN
    # A plug-in may use more threads than the limits were measured with.
    more_threads = max(1, (os.cpu_count() or 1) / thread_count()) if device.kind == "cpu" else 1
    return max(memory, compute) / more_threads


def limit_share(problem: Problem, work: Work, limits: Limits, seconds: float) -> LimitShare:
    bandwidth = limits.bandwidth(work.input_bytes, work.output_bytes)
    peak = limits.peak.get(problem.product_type) if work.flops else None
    floors = {
        "launch": limits.launch,
        "memory": (work.input_bytes + work.output_bytes) / bandwidth,
        "compute": work.flops / peak if peak else 0,
        "arithmetic": 2 * problem.multiplications / limits.vector,
    }
    limit_by = max(floors, key=floors.__getitem__)
    return LimitShare(floors[limit_by] / seconds, limit_by, peak, bandwidth)
