"""Wrong GRUs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnbench.drivers.faults import Compute, Fault, reference, with_options
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.gru.variants import Blend, cell_with_blend
from nnbench.drivers.recurrent import faults
from nnbench.drivers.recurrent.faulty_steps import misled_by, reset_after_sixteen
from nnbench.drivers.recurrent.mistakes import editing, has, is_f32, swapping, with_cell, with_loop, zeroing
from nnbench.numerics.accuracy import TF32_BITS
from nnbench.numerics.functions import Activation
from nnbench.numerics.rounding import shortened
from nnbench.numerics.value import Value, where
from nnbench.ref.cells import plus
from nnbench.ref.gru import GruCell
from nnbench.ref.recurrent import lens_of, reverse_each
from nnbench.tensors.arrays import Array, Arrays

conventions = partial(faults.conventions, own_choices={"lbr": (True, False)})
RECURRENT_BIAS = 3  # its row of b


class ResetBeforeProduct(GruCell):
    def after_reset(self, reset: Value, h: Value) -> Value:
        return plus(self.times_r_of_n(reset * h), self.recurrent_bias)


class ResetAfterProduct(GruCell):
    def after_reset(self, reset: Value, h: Value) -> Value:
        return reset * self.times_r_of_n(h)


class NoReset(GruCell):
    def after_reset(self, reset: Value, h: Value) -> Value:
        return super().after_reset(reset * 0 + 1, h)


class StaleReset(GruCell):
    """The second product of a step starts before the first has written the reset gate."""

    latest_reset: Value | None = None

    def after_reset(self, reset: Value, h: Value) -> Value:
        earlier = reset if self.latest_reset is None else self.latest_reset
        self.latest_reset = reset
        return super().after_reset(earlier, h)


class ResetInPlace(GruCell):
    """r * h overwrites the h that the blend still needs."""

    def after_reset(self, reset: Value, h: Value) -> Value:
        self.reset_h = reset * h
        return super().after_reset(reset, h)

    def blend(self, keep: Value, h: Value, candidate: Value) -> Value:
        return super().blend(keep, self.reset_h, candidate)


class UnclippedCandidate(GruCell):
    def gate(self, name: str, from_input: Value, from_state: Value, function: Activation) -> Value:
        if name != "n":
            return super().gate(name, from_input, from_state, function)
        return self.activate(self.columns_of(name, from_input) + from_state, function)


class AttentionOnOneSide(GruCell):
    """The candidate still gets the share 1 - u."""

    def attend(self, update: Value, attention: Value) -> Value:
        self.unattended = update
        return super().attend(update, attention)

    def blend(self, keep: Value, h: Value, candidate: Value) -> Value:
        admit: Value = 1 - self.unattended
        return keep * h + admit * candidate


def blending(form: Blend) -> Compute:
    return with_cell(cell_with_blend(form))


def attending(form: Callable[[Any, Any], Value]) -> Compute:
    """`form` takes the update gate and the attention, and returns the share that is kept."""

    class Attending(GruCell):
        def attend(self, update: Value, attention: Value) -> Value:
            return form(update, attention)

    return with_cell(Attending)


def with_frozen_lane(u: Value, h: Value, n: Value) -> Value:
    return where(np.arange(h.shape[1]) % 16 == 5, h, u * h + (1 - u) * n)


def moving_bias(to_the_input: bool) -> Compute:
    """Put both of the candidate's biases on one side of the reset gate."""

    def edit(p: Gru, bias: Array) -> Array:
        rows = [RECURRENT_BIAS, p.gates.index("n")]
        source, target = rows if to_the_input else rows[::-1]
        wide = bias.astype(np.float64)
        wide[:, target] += wide[:, source]
        wide[:, source] = 0
        return wide

    return editing("b.", edit)


def biases_swapped(p: Gru, bias: Array) -> Array:
    rows = [RECURRENT_BIAS, p.gates.index("n")]
    bias[:, rows] = bias[:, rows[::-1]]
    return bias


def bias_in_other_order(p: Gru, bias: Array) -> Array:
    bias[:, [0, 1]] = bias[:, [1, 0]]
    return bias


def with_three_rows_a_direction(p: Gru, bias: Array) -> Array:
    return np.stack([bias[0], bias.reshape(-1, p.dhc)[3:7]])


def attention_by_step(p: Gru, inputs: Arrays) -> Arrays:
    attention = reverse_each(inputs["attention"], lens_of(p, inputs))
    return reference(p, inputs | {"attention": attention})


def has_recurrent_bias(p: Gru) -> bool:
    return p.lbr and "bias" in p.with_


FAULTS = [
    *faults.FAULTS,
    Fault("ORDER", "gates u and r are swapped, as between PyTorch and ONNX", swapping("u", "r")),
    *(Fault("ORDER", f"gates {a} and {b} are swapped", swapping(a, b)) for a, b in ("rn", "un")),
    Fault("ORDER", "only the bias is in another gate order", editing("b.", bias_in_other_order), has("bias")),
    Fault("ORDER", "F and G are swapped", with_options(act=lambda p: (p.act[1], p.act[0], *p.act[2:]))),
    Fault("ORDER", "the candidate's two biases are swapped", editing("b.", biases_swapped), has_recurrent_bias),
    Fault("ATTR", "the reset gate comes before the product", with_cell(ResetBeforeProduct), lambda p: p.lbr),
    Fault("ATTR", "the reset gate comes after the product", with_cell(ResetAfterProduct), lambda p: not p.lbr),
    Fault("ATTR", "the reset gate is ignored", with_cell(NoReset)),
    Fault("ATTR", "the recurrent bias is outside the reset gate", moving_bias(to_the_input=True), has_recurrent_bias),
    Fault("ATTR", "the input's bias is inside the reset gate", moving_bias(to_the_input=False), has_recurrent_bias),
    Fault(
        "ATTR", "the recurrent bias is ignored", zeroing("b.", lambda p: np.s_[:, RECURRENT_BIAS]), has_recurrent_bias
    ),
    Fault("ATTR", "u is the share of the candidate, not of h", blending(lambda u, h, n: (1 - u) * h + u * n)),
    Fault("ATTR", "clip skips the candidate", with_cell(UnclippedCandidate), lambda p: p.clip),
    Fault("ATTR", "the attention is ignored", zeroing("attention"), has("attention")),
    Fault("ATTR", "u is multiplied by a, not by 1 - a", attending(lambda u, a: a * u), has("attention")),
    Fault("ATTR", "the attention multiplies 1 - u", attending(lambda u, a: 1 - a * (1 - u)), has("attention")),
    Fault("ATTR", "the attention takes the place of u", attending(lambda u, a: 1 - a), has("attention")),
    Fault("ATTR", "the attention leaves the candidate's share alone", with_cell(AttentionOnOneSide), has("attention")),
    Fault(
        "SEQ",
        "a reverse pass reads the attention by step",
        attention_by_step,
        lambda p: has("attention")(p) and p.dir == "rev",
    ),
    Fault(
        "SEQ",
        "every step has the first's attention",
        editing("attention", lambda p, a: a[:1].repeat(p.t, 0)),
        has("attention"),
    ),
    Fault("SEQ", "h is reset after 16 steps", with_loop(misled_by(reset_after_sixteen)), lambda p: p.t > 16),
    Fault(
        "LAYOUT",
        "the attention has time and batch swapped",
        editing("attention", lambda p, a: a.reshape(p.mb, p.t).T),
        has("attention"),
    ),
    Fault(
        "DIM",
        "the second direction's bias starts after three rows",
        editing("b.", with_three_rows_a_direction),
        lambda p: has_recurrent_bias(p) and p.directions > 1,
    ),
    Fault("TAIL", "cell 5 of each 16 is never updated", blending(with_frozen_lane), lambda p: p.dhc > 5),
    Fault(
        "TAIL", "the reset gate's R loses its last column", zeroing("r.", lambda p: np.s_[:, p.gates.index("r"), :, -1])
    ),
    Fault("RACE", "the candidate reads a stale reset gate", with_cell(StaleReset), lambda p: p.t > 1),
    Fault("RACE", "r * h overwrites h before the blend", with_cell(ResetInPlace), lambda p: not p.lbr),
    Fault(
        "NARROW",
        "f32 blends an h of 11 bits",
        blending(lambda u, h, n: u * h.apply(shortened, TF32_BITS) + (1 - u) * n),
        is_f32,
    ),
    Fault(
        "RANGE",
        "h is limited to the range of tanh",
        blending(lambda u, h, n: (u * h + (1 - u) * n).clamp(1)),
        lambda p: has("h0")(p) and p.has_bounded_state,
    ),
]
