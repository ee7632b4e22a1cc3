"""Measures the constants of nnbench/impls/numba/recurrent/costs.py. It needs two idle cores.

Each is the difference between two LSTMs that are decomposed by force. A cycle is the time in which a large GEMM does
two vector multiplications.
"""

from statistics import median

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.recurrent.buffers import SLOTS
from nnbench.impls.numba.recurrent.costs import L2_FOR_WEIGHTS, MULTIPLIERS
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.recurrent.layers import decomposed_call
from nnbench.impls.numba.simd.host import F32_BYTES, LANES
from nnbench.tensors.tensor import Tensor

STEPS = 200
ROWS = 24
DEPTH = 256
LARGE_CELLS = 768  # R then has 9 MiB
BALANCED_ROWS = 4  # for which loading it takes about as long as the arithmetic
SAMPLES = 21
SECONDS_PER_SAMPLE = 1e-3


def seconds_per_step(cells, steps=STEPS, rows=1, width=1, teams=1, team_size=1):
    problem = Lstm(t=steps, mb=rows, slc=width, sic=cells, dhc=cells, dic=cells)
    tensors = {name: Tensor(spec) for name, spec in (problem.inputs | problem.outputs).items()}
    for tensor in tensors.values():
        tensor.data.fill(0)
    chunk_steps = max(2, STEPS // rows)
    call = decomposed_call(problem, tensors, Decomposition(teams, teams, team_size, chunk_steps, chunk_steps))
    calls = max(1, int(SECONDS_PER_SAMPLE / min(call.seconds(1) for _ in range(3))))
    return median(call.seconds(calls) for _ in range(SAMPLES)) / calls / steps


def main():
    one_block = seconds_per_step(LANES, rows=ROWS)
    wide_block = seconds_per_step(LANES, rows=ROWS, width=DEPTH)
    cycle = (wide_block - one_block) / (ROWS * SLOTS * DEPTH / MULTIPLIERS)
    weights = SLOTS * LARGE_CELLS**2
    loading = seconds_per_step(LARGE_CELLS, steps=20) / cycle
    arithmetic = BALANCED_ROWS * weights / (LANES * MULTIPLIERS)
    both = seconds_per_step(LARGE_CELLS, steps=20, rows=BALANCED_ROWS) / cycle
    phase = seconds_per_step(LANES)
    barrier = seconds_per_step(2 * LANES, team_size=2) - phase
    exchange = seconds_per_step(2 * LANES, rows=ROWS, width=DEPTH - LANES, team_size=2) - wide_block - barrier
    fork = seconds_per_step(LANES, steps=1, rows=2, teams=2) - seconds_per_step(LANES, steps=1, rows=1)
    costs = {
        "CORE_BYTES_PER_CYCLE": (F32_BYTES * weights - L2_FOR_WEIGHTS) / loading,
        "UNHIDDEN_SHARE": (both - max(loading, arithmetic)) / min(loading, arithmetic),
        "BARRIER_CYCLES": barrier / cycle,
        "EXCHANGE_BYTES_PER_CYCLE": F32_BYTES * ROWS * (DEPTH + LANES) / (exchange / cycle),
        "FORK_CYCLES": fork / cycle,
        "PHASE_CYCLES": phase / cycle,
        "GATE_CYCLES": (one_block / cycle / ROWS - SLOTS * LANES / MULTIPLIERS) / SLOTS,
    }
    print(f"A cycle takes {cycle * 1e9:.2f} ns.")
    for name, value in costs.items():
        print(f"{name} = {value:.4g}")


if __name__ == "__main__":
    main()
