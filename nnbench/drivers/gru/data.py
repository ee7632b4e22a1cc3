"""What is a GRU's own in its generated data."""

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import uniform
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent import patterns
from nnbench.drivers.recurrent.data import Data, past_the_end
from nnbench.drivers.recurrent.scales import Gains
from nnbench.drivers.recurrent.weights import HELD_STEPS, HOLDING_BIAS, MEMORY_BIASES, MEMORY_CELLS, Weights
from nnbench.tensors.arrays import Array, Arrays

# A GRU keeps a large h0, and multiplies each error of the update gate by it. Only a few steps can bear that.
FEW_STEPS = 2
GREATEST_LASTING_HIDDEN = 4.0
STRONGEST_STATE = 3.0
# On the fill `sharp`, these shares of the attention are 0 and 1, as under a mask.
UNATTENDED = 0.4
ATTENDED = 0.2


class GruWeights(Weights):
    def gains(self) -> Gains:
        return Gains(from_below=1.5, recurrence=1 if self.problem.has_bounded_state else 0.5)

    def make_memory_cells(self, rng: Generator, bias: Array) -> None:
        if not self.special:
            self.put(bias, "u", MEMORY_CELLS, rng.uniform(*MEMORY_BIASES, bias[:, 0, MEMORY_CELLS].shape))
        elif self.problem.t <= HELD_STEPS:
            self.put(bias, "u", MEMORY_CELLS, HOLDING_BIAS)

    def saturate_gates(self, bias: Array) -> None:
        """Over many steps, a cell that never changes would gather errors, and hand them to all the others."""
        update = bias[:, self.problem.gates.index("u")]
        usual = update.copy()
        super().saturate_gates(bias)
        if self.problem.t > HELD_STEPS:
            np.minimum(update, usual, out=update)

    def beyond_wide_clip(self) -> dict[str, float]:
        beyond = super().beyond_wide_clip()
        return beyond | {"u": beyond["n"]} if beyond and self.problem.has_bounded_state else beyond


def with_large_state(problem: Gru, rng: Generator, row: Arrays) -> None:
    greatest = patterns.GREATEST_HIDDEN if problem.t * problem.chain <= FEW_STEPS else GREATEST_LASTING_HIDDEN
    patterns.with_large_state(problem, rng, row, greatest)


class GruData(Data):
    weights_type = GruWeights
    row_patterns = (patterns.with_pauses, with_large_state, patterns.with_varied_steps, patterns.silent)

    def draw(self, rng: Generator, fill: str) -> Arrays:
        inputs = super().draw(rng, fill)
        spec = self.problem.inputs.get("attention")
        if spec:
            inputs["attention"] = uniform(rng, spec.dims, spec.type, 0, 1)
            if fill == "sharp":
                chances = rng.random(spec.dims)
                inputs["attention"][chances < UNATTENDED] = 0
                inputs["attention"][chances > 1 - ATTENDED] = 1
        return inputs

    def strengthen_states(self, inputs: Arrays, strengths: Array) -> None:
        super().strengthen_states(inputs, np.minimum(strengths, STRONGEST_STATE))

    def make_special(self, inputs: Arrays) -> None:
        super().make_special(inputs)
        if "attention" in inputs:
            inputs["attention"][past_the_end(self.problem, inputs)] = np.nan
