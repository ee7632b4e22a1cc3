"""Wrong Elman networks."""

from functools import partial

import numpy as np

from nnbench.drivers.elman.problem import Elman
from nnbench.drivers.faults import Fault
from nnbench.drivers.recurrent import faults
from nnbench.drivers.recurrent.activations import parse_activations
from nnbench.drivers.recurrent.faulty_steps import misled_by, reset_after_sixteen
from nnbench.drivers.recurrent.mistakes import activating, editing, has, with_cell, with_loop
from nnbench.numerics.value import Value, concatenate
from nnbench.ref.cells import State, plus
from nnbench.ref.elman import ElmanCell

# Plain ReLU is that of PyTorch and cuDNN, and the leaky one is benchdnn's.
conventions = partial(faults.conventions, own_choices={"act": tuple(map(parse_activations, ("relu", "leakyrelu:0.9")))})


class BiasAfterActivation(ElmanCell):
    def update(self, from_input: Value, from_state: Value) -> State:
        return (plus(self.activate(from_input + from_state, self.function, self.problem.clip), self.bias),)


class UpdateInPlace(ElmanCell):
    """With one gate, a kernel is tempted to write h where it reads it. The second half sees the first's new values."""

    def step(self, from_input: Value, state: State) -> State:
        (h,) = state
        half = self.problem.dhc // 2
        (early,) = super().step(from_input, state)
        (late,) = super().step(from_input, (concatenate([early[:, :half], h[:, half:]], 1),))
        return (concatenate([early[:, :half], late[:, half:]], 1),)


def uses(name: str, p: Elman) -> bool:
    return any(function.name == name for function in p.act)


FAULTS = [
    *faults.FAULTS,
    Fault("ATTR", "the bias is added twice", editing("b.", lambda p, bias: 2 * bias), has("bias")),
    Fault("ATTR", "the bias comes after the activation", with_cell(BiasAfterActivation), has("bias")),
    Fault(
        "ATTR",
        "a leaky ReLU has no slope below 0",
        activating(lambda name, x, right: np.maximum(x, 0) if name == "leakyrelu" else right),
        partial(uses, "leakyrelu"),
    ),
    Fault("SEQ", "h is reset after 16 steps", with_loop(misled_by(reset_after_sixteen)), lambda p: p.t > 16),
    Fault("RACE", "h is updated in place", with_cell(UpdateInPlace), lambda p: p.sic == p.dhc),
    Fault(
        "RANGE",
        "ReLU is limited to 6",
        activating(lambda name, x, right: np.minimum(right, 6) if name == "relu" else right),
        partial(uses, "relu"),
    ),
]
