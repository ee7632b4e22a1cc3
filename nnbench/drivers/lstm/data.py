"""What is an LSTM's own in its generated inputs: the cell state, and the gates of half a step."""

import numpy as np
from numpy.random import Generator

from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.lstm.weights import SEALED_CELLS, LstmWeights, alternate_signs, cell_size, normalises_two_cells
from nnbench.drivers.patterns import Span, at_greatest, impose, scale_per_element
from nnbench.drivers.recurrent import patterns
from nnbench.drivers.recurrent.data import Data
from nnbench.drivers.recurrent.scales import FAINT, has_wide_cell, preactivation_size, scale_in_place
from nnbench.drivers.recurrent.weights import MEMORY_CELLS
from nnbench.tensors.arrays import Array, Arrays

LARGE_CELL = 64
# A cell grows by at most 1 in a step, so this one stands for a sequence of a million steps.
GREATEST_CELL = 2.0**20
GREATEST_F16_CELL = 2.0**12


def with_large_state(problem: Lstm, rng: Generator, row: Arrays) -> None:
    if "c0" in row and problem.has_bounded_state:
        span = Span.of(problem.state_type, 1, GREATEST_F16_CELL if patterns.has_f16(problem) else GREATEST_CELL)
        impose(rng, row["c0"][..., ::2], span, [scale_per_element])
        impose(rng, row["c0"][..., MEMORY_CELLS], span, [at_greatest])
    patterns.with_large_state(problem, rng, row)


class LstmData(Data):
    problem: Lstm
    weights_type = LstmWeights
    row_patterns = (patterns.with_pauses, with_large_state, patterns.with_varied_steps, patterns.silent)

    def sizes(self) -> dict[str, float]:
        problem = self.problem
        return super().sizes() | {
            "c0": min(0.8, 2 * problem.cell_clip or 1),
            "gates": 1.2 * preactivation_size(problem),
        }

    def draw(self, rng: Generator, fill: str) -> Arrays:
        inputs = super().draw(rng, fill)
        if "gates" in inputs:
            scale_in_place(inputs["gates"][:, self.problem.gates.index("z")], cell_size(self.problem))
        return inputs

    def saturate(self, inputs: Arrays) -> None:
        """Also drive the cells beyond any clip."""
        problem = self.problem
        is_bounded = problem.has_bounded_state
        super().saturate(inputs)
        if "gates" in inputs:
            scale_in_place(inputs["gates"], self.saturating_factors()[0, :, None])
        if "src" in inputs and is_bounded and max(problem.clip, problem.cell_clip) >= 1:
            # Gates that stay open fill a cell, so the first row keeps its first input.
            inputs["src"][:, :1] = inputs["src"][:1, :1]
        if "c0" in inputs:
            factor = LARGE_CELL if is_bounded else max(2, min(4 * problem.cell_clip, LARGE_CELL))
            scale_in_place(inputs["c0"][..., ::2], factor)

    def start_strengths(self) -> Array:
        """A norm's last row gets a faint start."""
        strengths = super().start_strengths()
        if "ln" in self.problem.with_:
            strengths[-1:] = FAINT
        return strengths

    def strengthen_states(self, inputs: Arrays, strengths: Array) -> None:
        super().strengthen_states(inputs, strengths)
        if "c0" in inputs:
            scale_in_place(inputs["c0"], np.minimum(strengths, 1)[:, None])
            if has_wide_cell(self.problem) and self.problem.has_bounded_state:
                # What f16 may flush on the way in is small beside such a cell.
                scale_in_place(inputs["c0"][..., SEALED_CELLS], LARGE_CELL)

    def make_special(self, inputs: Arrays) -> None:
        if normalises_two_cells(self.problem):
            for name in inputs.keys() & {"src", "h0", "c0"}:
                alternate_signs(inputs[name], 1)
        super().make_special(inputs)
