"""What does a test cost through each kind of plug-in? Run it while nothing else runs.

For each, it prints the seconds to the first verdict, and then the median milliseconds of a whole `nnbench.run` of a
small and of a large problem, with all fills, once the kernel is loaded and compiled.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from time import perf_counter

import nnbench

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL = "--contract --axes=1 8x100"
LARGE = "--contract --axes=1 1024x1024"

# The same row sum, through each interface.
PLAIN = """
import numpy as np

def contract(problem, tensors):
    src = tensors["src"].data.reshape(problem.dims)

    @np.errstate(all="ignore")  # some fills hold infinities
    def run():
        src.sum(1, out=tensors["dst"].data)

    return run
"""
FUNCTION = """
import nnbench

@nnbench.kernel(arrays="{arrays}")
def contract(problem, src):
    return src.sum(1)
"""
OPENCL = """
/* nnbench
contract:
  items: [SRC_DIM0]
*/
kernel void contract(TENSORS) {
    float sum = 0;
    for (int column = 0; column < SRC_DIM1; column++) sum += SRC_LOAD(SRC_AT(get_global_id(0), column));
    DST_STORE(DST_AT(get_global_id(0), 0), sum);
}
"""


def interfaces(folder):
    """Yield a label, an implementation and an engine."""

    def file(name, text):
        (folder / name).write_text(text)
        return folder / name

    def function(arrays):
        return file(f"on_{arrays}.py", FUNCTION.format(arrays=arrays))

    yield "built in (numba)", "numba", "cpu"
    yield "plain plug-in", file("plain.py", PLAIN), "cpu"
    for arrays in "numpy", "torch", "jax":
        yield f"function, {arrays}", function(arrays), "cpu"
    yield ".c file", EXAMPLES / "row_sum.c", "cpu"
    yield ".cl file", file("row_sum.cl", OPENCL), "cpu"
    for arrays in "torch", "jax", "cupy":
        yield f"function, {arrays}", function(arrays), "gpu"
    yield "function, Triton", EXAMPLES / "row_sum_triton.py", "gpu"
    yield ".cu file", EXAMPLES / "row_sum.cu", "gpu"


def seconds_of(arguments, impl):
    start = perf_counter()
    nnbench.check(arguments, impl)
    return perf_counter() - start


def warm_milliseconds(arguments, impl, repeats):
    seconds_of(arguments, impl)
    return 1e3 * statistics.median(seconds_of(arguments, impl) for _ in range(repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--engine", choices=("cpu", "gpu"), help="By default both.")
    parser.add_argument("--rows", nargs="+", default=[""], metavar="TEXT", help="Only rows with one of these texts.")
    options = parser.parse_args()
    nnbench.run(SMALL, "numpy")  # the worker starts, which is no interface's cost
    print("| Interface | Engine | First verdict, s | 8x100, ms | 1024x1024, ms |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for label, impl, engine in interfaces(Path(folder)):
            if options.engine not in (None, engine) or not any(text in label for text in options.rows):
                continue
            try:
                first = seconds_of(f"--engine={engine} {SMALL}", impl)
                small = warm_milliseconds(f"--engine={engine} {SMALL}", impl, options.repeats)
                large = warm_milliseconds(f"--engine={engine} {LARGE}", impl, options.repeats)
            except (nnbench.UsageError, AssertionError) as trouble:
                print(f"| {label} | {engine} | not measured: {str(trouble).splitlines()[0]} | | |")
            else:
                print(f"| {label} | {engine} | {first:.2f} | {small:.1f} | {large:.0f} |", flush=True)


if __name__ == "__main__":
    main()
