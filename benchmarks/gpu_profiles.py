"""Prints, as Markdown, what Nsight Compute counts for the problems that miss the speed targets in a report of a GPU.

A graph of many calls is profiled as a whole, so the caches are as warm as in a timed run, and the calls overlap alike.
A unit's share is the time that its work would take at its peak rate, over the time in the report.
"""

import argparse
import csv
import math
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from gpu_timing import random_tensors
from targets import problem_of, rows_by_driver, table_head, table_row

from nnbench import Engine
from nnbench.impls import opencl
from nnbench.impls._arrays.cuda import invoke
from nnbench.plugins.local import primitive_module
from nnbench.report.jsonl import read_records

UNITS = {
    "Memory": "dram__throughput",
    "L2": "lts__throughput",
    "L1": "l1tex__throughput",
    "Issue": "sm__issue_active",
    "Tensor": "sm__pipe_tensor_cycles_active",
}
BUSY = "{}.avg.pct_of_peak_sustained_elapsed"
STALLS = {
    "long_scoreboard": "loads",
    "short_scoreboard": "local memory",
    "lg_throttle": "the queue of loads and stores",
    "mio_throttle": "the queue of local memory",
    "math_pipe_throttle": "arithmetic",
    "wait": "arithmetic",
    "not_selected": "other warps",
    "barrier": "barriers",
    "membar": "fences",
    "drain": "stores",
}
STALLED = "smsp__warps_issue_stalled_{}.sum"
DURATION = "gpu__time_duration.sum"  # in nanoseconds
METRICS = [DURATION, *map(BUSY.format, UNITS.values()), *map(STALLED.format, STALLS)]
NCU_OPTIONS = "--profile-from-start=off --graph-profiling=graph --clock-control=none --cache-control=none"
GRAPH_MS = 0.5


def missed_rows(report):
    drivers = rows_by_driver(read_records(report), "opencl")
    return [row for rows in drivers.values() for row in rows if row.standing != "met"]


def calls_in_graph(record):
    return math.ceil(GRAPH_MS / record.median_ms)


def replay_profiled(record, device):
    problem = problem_of(record)
    prepare = getattr(primitive_module(opencl.__name__, problem.driver, problem.family), problem.driver)
    call = prepare(problem, random_tensors(problem), device)
    call.upload()
    call.seconds(1)
    gpu = call.timer.gpu
    replay = gpu.capture(call.timer.kernels * calls_in_graph(record))
    invoke("cuProfilerStart")
    replay()
    gpu.synchronize()
    invoke("cuProfilerStop")


def profile(report):
    """Returns the counters of each miss."""
    with tempfile.NamedTemporaryFile("r") as log:
        output = ["--csv", "--page=raw", "--print-units=base", f"--log-file={log.name}"]
        child = [sys.executable, __file__, "--here", report]
        subprocess.check_call(["ncu", *NCU_OPTIONS.split(), f"--metrics={','.join(METRICS)}", *output, *child])
        _, *rows = csv.DictReader(line for line in log if line.startswith('"'))  # the first row has the units
    return [{name: float(row[name].replace(",", "")) for name in METRICS} for row in rows]


def cells(row, counters):
    yield f"`{row.ours.problem}`"
    yield f"{row.ratio:.2f}" if row.peer else ""
    recorded_ns = 1e6 * row.ours.median_ms * calls_in_graph(row.ours)
    for unit in UNITS.values():
        yield f"{counters[BUSY.format(unit)] * counters[DURATION] / recorded_ns:.0f}%"
    waits = Counter()
    for stall, cause in STALLS.items():
        waits[cause] += counters[STALLED.format(stall)]
    yield max(waits, key=waits.get)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--here", action="store_true", help="only launches the kernels, as ncu's child does")
    arguments = parser.parse_args()
    missed = missed_rows(arguments.report)
    if arguments.here:
        device = opencl.open_device(Engine("gpu"))
        for row in missed:
            replay_profiled(row.ours, device)
    else:
        print(f"\n## Profiles\n\nPrinted by `python benchmarks/gpu_profiles.py {arguments.report}`.\n")
        print(table_head("Problem", "Ratio", *UNITS, "Warps wait most for"))
        for row, counters in zip(missed, profile(arguments.report), strict=True):
            print(table_row(*cells(row, counters)))
