"""What the scripts share that time many kernels on one GPU. Processes build them side by side, and take turns on it."""

import csv
import multiprocessing

import numpy as np

from nnbench.tensors.tensor import Tensor

SAMPLE_SECONDS = 300e-6
LEAST_SAMPLES = 4
MOST_SAMPLES = 16
gpu_lock = None  # in the processes of `write_measured`


def random_tensors(problem):
    """They repeat a long stretch of values, which is quicker to make and runs no faster."""
    stretch = np.random.default_rng(0).uniform(-1, 1, 100003)
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    for tensor in tensors.values():
        scale = tensor.dims[-1] ** -0.5 if tensor.role == "fixed" else 1
        tensor.data[:] = np.resize((scale * stretch).astype(tensor.dtype), tensor.data.size)
    return tensors


def nanoseconds(timed, most_calls=8):
    """A process that builds a program may hold the GPU up. So this goes on until the least time has come twice."""
    calls = min(most_calls, int(SAMPLE_SECONDS / timed.seconds(1)) + 1)
    times = []
    while len(times) < MOST_SAMPLES:
        times = sorted([*times, timed.seconds(calls)])
        if len(times) >= LEAST_SAMPLES and times[1] < 1.01 * times[0]:
            break
    return round(1e9 * times[0] / calls)


def share_lock(lock):
    global gpu_lock
    gpu_lock = lock


def write_measured(path, heading, measure, tasks):
    """`measure` returns a task's rows of the CSV file."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(None, share_lock, (context.Lock(),)) as pool, path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(heading)
        for rows in pool.imap_unordered(measure, tasks):
            writer.writerows(rows)
            file.flush()
