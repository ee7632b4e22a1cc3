"""The patterns of a recurrent network's sequences, states, lengths and weights. Each row of the batch packs several."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from nnbench.drivers import patterns
from nnbench.drivers.patterns import Span, impose
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.tensors.arrays import Array, Arrays, convert

GREATEST_INPUT = 2.0**20
GREATEST_HIDDEN = 64.0
GREATEST_F16_INPUT = 2.0**8  # a kernel may keep sums in f16, so they need room above what enters them
SPARSITY = 0.8  # of pruned weights; runtimes take a sparse path from about 0.5 to 0.8 on
LEAST_SPARSE_WIDTH = 16
# It changes one row in place. Its sequence is [steps, channels], up to its length, and its states are [L, D, channels].
RowPattern = Callable[[Any, Generator, Arrays], None]


def has_f16(problem: Recurrent) -> bool:
    return "f16" in (problem.dt, problem.cdt)


def with_pauses(problem: Recurrent, rng: Generator, row: Arrays) -> None:
    """Start from zeros in either direction, as after padding, and pause again once there is a state."""
    for name in row.keys() & problem.states:
        row[name][...] = 0
    src = row["src"]
    steps = len(src)
    src[:1] = 0
    if steps > 2:
        src[-1] = 0
    if steps > 4:
        src[steps // 2 : steps * 5 // 8 + 1] = 0


def with_large_state(problem: Recurrent, rng: Generator, row: Arrays, greatest: float = GREATEST_HIDDEN) -> None:
    """Start from a large h, repeat an input, and end with a large one. An unbounded state would overflow."""
    src = row["src"]
    src[1:2] = src[:1]
    if not problem.has_bounded_state:
        return
    if "h0" in row:
        impose(rng, row["h0"], Span.of(problem.dt, greatest=greatest), [patterns.at_greatest])
    if len(src) > 2:
        span = Span.of(problem.dt, greatest=GREATEST_F16_INPUT if has_f16(problem) else GREATEST_INPUT)
        impose(rng, src[-1:], span, [patterns.at_greatest])


def with_varied_steps(problem: Recurrent, rng: Generator, row: Arrays) -> None:
    chosen = [patterns.zeros, patterns.at_least, patterns.zero_stretches, patterns.scale_per_line, patterns.last_bits]
    chosen += [patterns.subnormal, patterns.rectified, patterns.scale_per_element]
    impose(rng, row["src"], Span.of(problem.dt, greatest=1), chosen)


def silent(problem: Recurrent, rng: Generator, row: Arrays) -> None:
    """The state goes on without any input."""
    row["src"][...] = 0


def impose_on_rows(
    problem: Recurrent, rng: Generator, inputs: Arrays, chosen: Sequence[RowPattern], first: int = 0
) -> None:
    """Give the rows from `first` on one pattern each. The gates of half an LSTM's step count as a sequence of four."""
    for number, pattern in zip(range(first, problem.mb), chosen, strict=False):
        length = inputs["lens"][number] if "lens" in inputs else problem.t
        row = {name: inputs[name][:, :, number] for name in inputs.keys() & problem.states}
        row["src"] = inputs["src"][:length, number] if "src" in inputs else inputs["gates"][number]
        pattern(problem, rng, row)


def equal_and_short(problem: Recurrent) -> Array:
    return np.full(problem.mb, (problem.t + 1) // 2)


def length_patterns(problem: Recurrent, rng: Generator) -> list[Array]:
    """List the lengths of each run. These patterns are of the whole batch, so they cannot share a run."""
    steps = problem.t
    none_full = np.sort(rng.integers(steps // 2, max(steps, 1), problem.mb))
    all_short = np.sort(rng.integers(0, (steps + 3) // 4, problem.mb, endpoint=True))[::-1]
    all_full = np.full(problem.mb, steps)
    all_empty = np.zeros(problem.mb)
    return [convert(lens, "s32") for lens in (equal_and_short(problem), all_full, none_full, all_short, all_empty)]


def pruned(problem: Recurrent, rng: Generator, weights: Arrays) -> Arrays:
    """Return sparse weights, with zeros also for all of one cell and one input, and for a block of each matrix."""
    result = {name: values.copy() for name, values in weights.items()}
    for values in result.values():
        # Only W and R have four axes: direction, gate, cell and input. A norm of few cells needs all of them.
        if values.ndim == 4 and problem.dhc > 4:
            width = values.shape[-1]
            if width >= LEAST_SPARSE_WIDTH:
                values[rng.random(values.shape, np.float32) < SPARSITY] = 0
            values[:, :, 2] = 0
            values[:, :, problem.dhc // 2 :, width // 2 : width * 3 // 4] = 0
            values[..., 1:-1][..., :1] = 0
    return result
