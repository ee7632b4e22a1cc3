"""Fills torch.compile's cache on a GPU for the problems that the arguments name, in several processes.

In a run with several jobs, the peer `inductor` would compile while the others wait for the GPU, and their work would
mislead its search for the sizes of blocks. Here, its trials take turns, and the host's cost stays out of their times.
"""

import multiprocessing
import os
import sys
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from gpu_timing import nanoseconds

from nnbench import Engine, Unsupported
from nnbench.impls import inductor
from nnbench.plugins.local import primitive_module
from nnbench.script.expand import parse_jobs
from nnbench.tensors.tensor import Tensor

MOST_CALLS = 4  # in a sample
HOLD_SECONDS = 400e-6


def start(lock):
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    global device
    device = inductor.open_device(Engine("gpu"))

    def milliseconds(tuner, launcher, *arguments, with_profiler=False, **keywords):
        def launch(calls):
            for _ in range(calls):
                launcher(*arguments, **keywords, stream=device.stream.cuda_stream)

        def seconds(calls):
            return device.gpu.seconds(partial(launch, calls), HOLD_SECONDS, False)

        with lock:
            return 1e-6 * nanoseconds(SimpleNamespace(seconds=seconds), MOST_CALLS)

    CachingAutotuner.bench = milliseconds


def compile_problem(problem):
    module = primitive_module(inductor.__name__, problem.driver)
    if module:
        tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
        with suppress(Unsupported):
            getattr(module, problem.driver)(problem, tensors, device).run()


if __name__ == "__main__":
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with context.Pool(initializer=start, initargs=(context.Lock(),)) as pool:
        pool.map(compile_problem, [job.problem for job in parse_jobs(sys.argv[1:])], chunksize=1)
