"""A recurrent network's generated sequences, initial states and lengths."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Seeds, landmarks, signed
from nnbench.drivers.patterns import in_turns, spare_runs
from nnbench.drivers.recurrent import patterns
from nnbench.drivers.recurrent.patterns import RowPattern, equal_and_short, impose_on_rows, length_patterns, pruned
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.drivers.recurrent.scales import scale_in_place
from nnbench.drivers.recurrent.weights import CANCELLING_CHANNELS, PEAK_FACTORS, Weights, has_cancelling_channels
from nnbench.ref.recurrent import lens_of, live_steps
from nnbench.tensors.arrays import Array, Arrays, convert

SATURATING = 200  # times the usual input; the exponential of what then enters a gate overflows f32
SATURATING_STRENGTHS: list[float] = [SATURATING, 5, 1]
STRONG_START = 8.0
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


def lengths(problem: Recurrent, fill: str, rng: Generator) -> Array:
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


def with_large_last_step(problem: Recurrent, inputs: Arrays) -> Arrays:
    """Gates that may not saturate earlier do so in the last step, from where nothing can grow."""
    src = inputs["src"].copy()
    scale_in_place(src[0 if problem.dir == "rev" else -1], SATURATING)
    return inputs | {"src": src}


def has_one_last_step(problem: Recurrent) -> bool:
    is_single = problem.l == problem.chain == problem.directions == 1 and "lens" not in problem.inputs
    return is_single and "src" in problem.inputs and problem.t > 0


def past_the_end(problem: Recurrent, inputs: Arrays) -> Array:
    """Return the mask [T, N] of the steps that nothing may read."""
    return ~live_steps(problem.t, lens_of(problem, inputs))


class Data:
    """Makes the inputs of one problem. Each cell names its weights, and adds what is its own."""

    weights_type: ClassVar[type[Weights]]
    row_patterns: tuple[RowPattern, ...] = (
        patterns.with_pauses,
        patterns.with_large_state,
        patterns.with_varied_steps,
        patterns.silent,
    )

    def __init__(self, problem: Recurrent) -> None:
        self.problem = problem
        self.weights = self.weights_type(problem)

    def sizes(self) -> dict[str, float]:
        """Return about the standard deviation of each input that is drawn with either sign."""
        return {"src": 1.0, "h0": 0.5 * self.weights.output_size()}

    def draw(self, rng: Generator, fill: str) -> Arrays:
        inputs = {}
        for name, size in self.sizes().items():
            spec = self.problem.inputs.get(name)
            if spec and fill == "sharp" and name in ("src", "h0"):
                inputs[name] = with_spikes(rng, spec.dims, spec.type, size)
            elif spec:
                inputs[name] = signed(rng, spec.dims, spec.type, 0.2 * size, 1.6 * size)
        if "lens" in self.problem.inputs:
            inputs["lens"] = lengths(self.problem, fill, rng)
        return inputs

    def saturating_strengths(self) -> list[float]:
        """Return the factors of a strong input, a mild one and the usual one."""
        problem = self.problem
        return SATURATING_STRENGTHS if problem.has_bounded_state else [max(2, min(8, 2 * problem.clip)), 1.5, 1]

    def saturating_factors(self) -> Array:
        """Steps and rows take turns at the strengths. The result is [T, N, 1]."""
        problem = self.problem
        strengths = self.saturating_strengths()
        turns = np.add.outer(np.arange(problem.t), np.arange(problem.mb)) % len(strengths)
        factors: Array = np.array(strengths)[turns, None]
        return factors

    def saturate(self, inputs: Arrays) -> None:
        """Drive gates far into saturation, where a ratio of exponentials overflows."""
        if "src" in inputs:
            scale_in_place(inputs["src"], self.saturating_factors())

    def start_strengths(self) -> Array:
        problem = self.problem
        return np.full(problem.mb, STRONG_START if problem.has_bounded_state and problem.t > 2 else 1.0)

    def strengthen_states(self, inputs: Arrays, strengths: Array) -> None:
        if "h0" in inputs:
            scale_in_place(inputs["h0"], strengths[:, None])

    def make_special(self, inputs: Arrays) -> None:
        """Give each row a strong start, which the holding cells keep to the end."""
        problem = self.problem
        src = inputs["src"]
        lens = lens_of(problem, inputs)
        steps = np.arange(problem.t)[:, None]
        starts_forward = (steps == 0) & (problem.dir != "rev")
        starts_reverse = (steps == lens - 1) & (problem.dir != "fwd")
        strengths = self.start_strengths()
        self.strengthen_states(inputs, strengths)
        if has_cancelling_channels(problem):
            src[..., CANCELLING_CHANNELS] = min(32 * math.sqrt(problem.slc), LARGEST_CANCELLING) * np.array([1, -1])
        scale_in_place(src, np.where(starts_forward | starts_reverse, strengths, 1)[..., None])
        src[past_the_end(problem, inputs)] = np.nan

    def changing_inputs(self, rng: Generator, fill: str) -> Arrays:
        inputs = self.draw(rng, fill)
        if fill == "extreme":
            self.saturate(inputs)
        if fill == "special" and "src" in inputs:
            self.make_special(inputs)
        return inputs

    def make_room_for_patterns(self, rng: Generator, inputs: Arrays) -> None:
        """A large problem gets no more runs. The second half of its rows take the patterns, and its lengths change."""
        if "lens" in inputs:
            inputs["lens"] = convert(equal_and_short(self.problem), "s32")
        impose_on_rows(self.problem, rng, inputs, self.row_patterns, first=self.problem.mb // 2)

    def pattern_runs(self, rng: Generator, weights: Arrays) -> Iterator[Arrays]:
        """Yield a run for each pattern of lengths, and as many as the rows need for their own patterns."""
        problem = self.problem
        weights = pruned(problem, rng, weights)
        turns = in_turns(self.row_patterns, problem.mb, MOST_ROW_TURNS)
        all_lengths = length_patterns(problem, rng) if "lens" in problem.inputs else []
        for run in range(min(max(len(turns), len(all_lengths)), spare_runs(problem))):
            inputs = self.changing_inputs(rng, "random")
            if all_lengths:
                inputs["lens"] = all_lengths[run]
            if run < len(turns):
                impose_on_rows(problem, rng, inputs, turns[run])
            yield inputs | weights
        # A kernel may take one state of zeros for a cold start.
        states = [name for name in problem.states if name in problem.inputs]
        if len(states) == len(problem.states) and spare_runs(problem) > MOST_ROW_TURNS:
            for name in states:
                inputs = self.changing_inputs(rng, "random")
                yield inputs | {name: np.zeros_like(inputs[name])} | weights

    def runs(self, fill: str, seeds: Seeds) -> Iterator[Arrays]:
        problem = self.problem
        rng = seeds.fresh(fill)
        if fill == "special":
            yield self.changing_inputs(rng, fill) | self.weights_type(problem, special=True).generate(rng)
            return
        weights = seeds.fixed(self.weights.generate)
        inputs = self.changing_inputs(rng, fill) | weights
        if fill == "sharp" and not spare_runs(problem):
            self.make_room_for_patterns(rng, inputs)
        yield inputs
        if fill == "extreme" and spare_runs(problem):
            yield from self.pattern_runs(rng, weights)
        if fill == "sharp" and not problem.has_bounded_state and has_one_last_step(problem):
            yield with_large_last_step(problem, inputs)

    @classmethod
    def generate(cls, problem: Recurrent, fill: str, seeds: Seeds) -> Iterator[Arrays]:
        return cls(problem).runs(fill, seeds)
