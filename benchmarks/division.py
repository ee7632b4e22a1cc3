"""Prints, as Markdown, how the Numba kernels would divide each problem among more threads than this machine may have.

Each problem is planned for that many threads. A cell has the threads that get work, and their balance: the mean work
over the greatest. A task's work is its time when it runs alone. An LSTM's threads have a barrier in every step and
cannot run alone, so there it is the cells of its rows. The model leaves out shared bandwidth and the barriers' cost.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from functools import partial

import numpy as np

from nnbench import Call, Device
from nnbench.impls.numba.concat import concat
from nnbench.impls.numba.contract import contract
from nnbench.impls.numba.lrn import lrn
from nnbench.impls.numba.recurrent.choices import decompose
from nnbench.impls.numba.recurrent.costs import parallel_directions
from nnbench.impls.numba.recurrent.stages import stages_of
from nnbench.impls.numba.threads import THREADS, NativeFunction
from nnbench.script.expand import parse_jobs
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.tensor import Tensor

THREAD_COUNTS = (8, 16, 32, 64)
PREPARERS = {"lrn": lrn, "concat": concat, "contract": contract}
REPEATS = 2  # in a row, so that the caches hold a task's data
ROUNDS = 4  # over all tasks, against the machine's slow spells


def recurrent_division(problem):
    plan = decompose(problem)
    directions = parallel_directions(problem)
    blocks = stages_of(problem, plan.team_size)[0].blocks(problem.dhc)
    scans_per_team = ceil_div(plan.microbatches * directions, plan.teams)
    greatest = scans_per_team * ceil_div(problem.mb, plan.microbatches) * ceil_div(blocks, plan.team_size)
    sharing = plan.teams * min(plan.team_size, blocks)
    return sharing, directions * problem.mb * blocks / sharing / greatest


def seconds_by_thread(kernel):
    """Each thread runs its own tasks, and steals none."""
    function, arguments = kernel.addresses
    calls = [Call(partial(NativeFunction(function), arguments, task, 0)) for task in range(kernel.tasks)]
    rounds = [[min(call.seconds(1) for _ in range(REPEATS)) for call in calls] for _ in range(ROUNDS)]
    seconds = np.min(rounds, axis=0)
    return [sum(own) for own in np.array_split(seconds, min(kernel.tasks, THREADS))]


def division(problem):
    """Return the threads and their balance. Each pass lasts as long as its slowest thread."""
    if problem.driver not in PREPARERS:
        return recurrent_division(problem)
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    for tensor in tensors.values():
        tensor.data.fill(1)
    call = PREPARERS[problem.driver](problem, tensors, Device("model"))
    call.run()
    passes = [seconds_by_thread(kernel) for kernel in call.run.kernels]
    threads = max(map(len, passes))
    return threads, sum(map(sum, passes)) / threads / sum(map(max, passes))


def divisions_for(threads, words):
    """The number of threads is fixed when the kernels are imported, so each takes a process."""
    command = [sys.executable, __file__, "--here", *words]
    return json.loads(subprocess.check_output(command, env=os.environ | {"NNBENCH_THREADS": str(threads)}))


def table(title, rows):
    yield f"| {title} | {' | '.join(f'Of {threads}' for threads in THREAD_COUNTS)} |"
    yield "|---" * (1 + len(THREAD_COUNTS)) + "|"
    for name, cells in rows:
        yield f"| {name} | {' | '.join(f'{threads:.0f}, {balance:.0%}' for threads, balance in cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [PROBLEMS, by default --batch=perf-cpu]")
    parser.add_argument("--here", action="store_true", help="prints JSON, for NNBENCH_THREADS alone")
    arguments, words = parser.parse_known_args()
    words = words or ["--batch=perf-cpu"]
    problems = [job.problem for job in parse_jobs(words)]
    if arguments.here:
        print(json.dumps(list(map(division, problems))))
        sys.exit()
    rows = list(zip(*(divisions_for(threads, words) for threads in THREAD_COUNTS), strict=True))
    by_driver = defaultdict(list)
    for problem, cells in zip(problems, rows, strict=True):
        by_driver[problem.driver].append(cells)
    print(*table("Mean", [(driver, np.mean(cells, axis=0)) for driver, cells in by_driver.items()]), "", sep="\n")
    print(*table("Problem", zip((f"`{problem}`" for problem in problems), rows, strict=True)), sep="\n")
