"""A device's limits, measured once and kept, and a time as a share of them."""

import hashlib
import importlib
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from nnbench import __version__
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable
from nnbench.harness.implementation import open_implementation
from nnbench.limits import Limits
from nnbench.machine import processor_name, thread_count
from nnbench.paths import cache_folder
from nnbench.plugin import Device, Engine

MEASURED_BY = {"cpu": "numba", "gpu": "opencl"}


@cache
def limits_of(kind: str, name: str, index: int, again: bool = False) -> Limits | None:
    identity = f"{__version__} {f'{processor_name()} {thread_count()}' if kind == 'cpu' else name}"
    path = cache_folder() / "limits" / f"{kind}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"
    if not again:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(path.read_bytes(), type=Limits)
    try:
        device = open_implementation(MEASURED_BY[kind], Engine(kind, index if kind == "gpu" else 0)).device
    except Unavailable:
        return None
    limits: Limits = importlib.import_module(f"nnbench.impls.{MEASURED_BY[kind]}.limits").measure(device)
    with suppress(OSError):  # then they are measured again next time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(limits))
    return limits


def limit_fields(problem: Problem, flops: int, device: Device, engine: Engine, seconds: float) -> dict[str, Any]:
    limits = limits_of(device.kind, device.name, engine.index) if device.kind in MEASURED_BY else None
    if not limits or not seconds:
        return {}
    bandwidth = limits.bandwidth(problem.input_bytes, problem.output_bytes)
    peak = limits.peak.get(next(iter(problem.inputs.values())).type) if flops else None
    times = {
        "launch": limits.launch,
        "memory": (problem.input_bytes + problem.output_bytes) / bandwidth,
        "compute": flops / peak if peak else 0,
    }
    limit_by = max(times, key=times.__getitem__)
    return {"limit_share": times[limit_by] / seconds, "limit_by": limit_by, "peak_flops": peak, "bandwidth": bandwidth}
