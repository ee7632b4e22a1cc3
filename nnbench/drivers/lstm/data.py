"""An LSTM's generated sequences, initial states and lengths."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Seeds, landmarks, signed
from nnbench.drivers.lstm.patterns import ROW_PATTERNS, equal_and_short, impose_on_rows, length_patterns, pruned
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.lstm.scales import FAINT, cell_size, has_wide_cell, input_sizes, scale_in_place
from nnbench.drivers.lstm.weights import (
    CANCELLING_CHANNELS,
    PEAK_FACTORS,
    SEALED_CELLS,
    all_weights,
    alternate_signs,
    has_cancelling_channels,
    normalises_two_cells,
)
from nnbench.drivers.patterns import in_turns, spare_runs
from nnbench.tensors.arrays import Array, Arrays, convert

SATURATING = 200  # times the usual input; the exponential of what then enters a gate overflows f32
STRONG_START = 8.0
LARGE_CELL = 64
LARGEST_CANCELLING = 4096
MOST_ROW_TURNS = 2


def with_spikes(rng: Generator, dims: tuple[int, ...], type: str, size: float) -> Array:
    """Put each row's weight into two channels, so that a single column of a matrix shows in a wide layer."""
    width = dims[-1]
    rows = math.prod(dims[:-1])
    values = signed(rng, (rows, width), type, size / 8, size / 2)
    height = size * math.sqrt(width / 3)
    spikes = height * rng.choice(PEAK_FACTORS, rows)
    values[np.arange(rows), landmarks(rng, width, rows, start=1)] = spikes
    values[::2, -1] = height * rng.choice([-1, 1], len(values[::2]))
    return values.reshape(dims)


def lengths(problem: Lstm, fill: str, rng: Generator) -> Array:
    """Draw unsorted lengths, with the whole sequence, one step and none among them."""
    steps = problem.t
    rows = problem.mb
    wanted = {
        "random": [steps, steps // 2, 1],
        "sharp": [steps - 1, 0, steps, 1],
        "extreme": [steps, 1, 0] if rows > 1 else [0],
        "special": [(steps + 1) // 2, steps - 1, 0],
    }[fill]
    others = rng.integers(min(1, steps), steps + 1, rows)
    lens = rng.permutation(np.append(wanted, others)[:rows])
    if rows and fill != "sharp":
        # The first row and the last each get their turn to be the longest.
        longest_row = 0 if fill == "extreme" else -1
        lens = np.roll(lens, longest_row - lens.argmax())
    # The fill that is timed has no empty row.
    shortest = min(steps, 1) if fill == "random" else 0
    return convert(np.clip(lens, shortest, steps), "s32")


def saturate(problem: Lstm, inputs: Arrays) -> None:
    """Drive gates far into saturation, where a ratio of exponentials overflows, and cells beyond any clip."""
    is_bounded = problem.has_bounded_state
    # Steps and rows take turns at a strong input, a mild one and the usual one.
    strengths = [SATURATING, 5, 1] if is_bounded else [max(2, min(8, 2 * problem.clip)), 1.5, 1]
    turns = np.add.outer(np.arange(problem.t), np.arange(problem.mb)) % len(strengths)
    factors = np.array(strengths)[turns, None]
    if "gates" in inputs:
        scale_in_place(inputs["gates"], factors[0, :, None])
    if "src" in inputs:
        scale_in_place(inputs["src"], factors)
        if is_bounded and max(problem.clip, problem.cell_clip) >= 1:
            # Gates that stay open fill a cell, so the first row keeps its first input.
            inputs["src"][:, :1] = inputs["src"][:1, :1]
    if "c0" in inputs:
        factor = LARGE_CELL if is_bounded else max(2, min(4 * problem.cell_clip, LARGE_CELL))
        scale_in_place(inputs["c0"][..., ::2], factor)


def make_special(problem: Lstm, inputs: Arrays) -> None:
    """Give each row a strong start, which the holding cells keep to the end. A norm's last row gets a faint one."""
    src = inputs["src"]
    lens = inputs.get("lens", np.full(problem.mb, problem.t))
    steps = np.arange(problem.t)[:, None]
    starts_forward = (steps == 0) & (problem.dir != "rev")
    starts_reverse = (steps == lens - 1) & (problem.dir != "fwd")
    strengths = np.full(problem.mb, STRONG_START if problem.has_bounded_state and problem.t > 2 else 1.0)
    if "ln" in problem.with_:
        strengths[-1:] = FAINT
    if normalises_two_cells(problem):
        for name in inputs.keys() & {"src", "h0", "c0"}:
            alternate_signs(inputs[name], 1)
    if "h0" in inputs:
        scale_in_place(inputs["h0"], strengths[:, None])
    if "c0" in inputs:
        scale_in_place(inputs["c0"], np.minimum(strengths, 1)[:, None])
        if has_wide_cell(problem) and problem.has_bounded_state:
            # What f16 may flush on the way in is small beside such a cell.
            scale_in_place(inputs["c0"][..., SEALED_CELLS], LARGE_CELL)
    if has_cancelling_channels(problem):
        src[..., CANCELLING_CHANNELS] = min(32 * math.sqrt(problem.slc), LARGEST_CANCELLING) * np.array([1, -1])
    scale_in_place(src, np.where(starts_forward | starts_reverse, strengths, 1)[..., None])
    # Nothing may read past a row's length.
    src[steps >= lens] = np.nan


def changing_inputs(problem: Lstm, fill: str, rng: Generator) -> Arrays:
    inputs = {}
    for name, size in input_sizes(problem).items():
        spec = problem.inputs.get(name)
        if spec and fill == "sharp" and name in ("src", "h0"):
            inputs[name] = with_spikes(rng, spec.dims, spec.type, size)
        elif spec:
            inputs[name] = signed(rng, spec.dims, spec.type, 0.2 * size, 1.6 * size)
    if problem.part == "elt":
        scale_in_place(inputs["gates"][:, problem.gates.index("z")], cell_size(problem))
    if "lens" in problem.inputs:
        inputs["lens"] = lengths(problem, fill, rng)
    if fill == "extreme":
        saturate(problem, inputs)
    if fill == "special" and "src" in inputs:
        make_special(problem, inputs)
    return inputs


def with_large_last_step(problem: Lstm, inputs: Arrays) -> Arrays:
    """Gates that may not saturate earlier do so in the last step, from where nothing can grow."""
    src = inputs["src"].copy()
    scale_in_place(src[0 if problem.dir == "rev" else -1], SATURATING)
    return inputs | {"src": src}


def has_one_last_step(problem: Lstm) -> bool:
    is_single = problem.l == problem.chain == problem.directions == 1 and "lens" not in problem.inputs
    return is_single and "src" in problem.inputs and problem.t > 0


def make_room_for_patterns(problem: Lstm, fill: str, rng: Generator, inputs: Arrays) -> None:
    """A large problem gets no more runs. The second half of its rows take the patterns, and one fill other lengths."""
    if fill != "sharp":
        return
    if "lens" in inputs:
        inputs["lens"] = convert(equal_and_short(problem), "s32")
    impose_on_rows(problem, rng, inputs, ROW_PATTERNS, first=problem.mb // 2)


def pattern_runs(problem: Lstm, rng: Generator, weights: Arrays) -> Iterator[Arrays]:
    """Yield a run for each pattern of lengths, and as many as the rows need for their own patterns."""
    weights = pruned(problem, rng, weights)
    turns = in_turns(ROW_PATTERNS, problem.mb, MOST_ROW_TURNS)
    all_lengths = length_patterns(problem, rng) if "lens" in problem.inputs else []
    for run in range(min(max(len(turns), len(all_lengths)), spare_runs(problem))):
        inputs = changing_inputs(problem, "random", rng)
        if all_lengths:
            inputs["lens"] = all_lengths[run]
        if run < len(turns):
            impose_on_rows(problem, rng, inputs, turns[run])
        yield inputs | weights
    # A kernel may take one state of zeros for a cold start.
    for name in ("h0", "c0") if {"h0", "c0"} <= problem.inputs.keys() and spare_runs(problem) > MOST_ROW_TURNS else ():
        inputs = changing_inputs(problem, "random", rng)
        yield inputs | {name: np.zeros_like(inputs[name])} | weights


def generate(problem: Lstm, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    rng = seeds.fresh(fill)
    if fill == "special":
        yield changing_inputs(problem, fill, rng) | all_weights(problem, rng, special=True)
        return
    weights = seeds.fixed(partial(all_weights, problem))
    inputs = changing_inputs(problem, fill, rng) | weights
    if not spare_runs(problem):
        make_room_for_patterns(problem, fill, rng, inputs)
    yield inputs
    if fill == "extreme" and spare_runs(problem):
        yield from pattern_runs(problem, rng, weights)
    if fill == "sharp" and not problem.has_bounded_state and has_one_last_step(problem):
        yield with_large_last_step(problem, inputs)
