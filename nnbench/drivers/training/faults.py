"""What goes wrong in a backward pass. Under each of these faults, the forward pass is right."""

import numpy as np

from nnbench.drivers.faults import Fault, reference, with_rules
from nnbench.drivers.recurrent import faulty_steps
from nnbench.drivers.recurrent.faulty_steps import misled_by
from nnbench.drivers.recurrent.mistakes import after, editing, has, with_cell, with_loop, zeroing
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.drivers.training import faulty_cells as cells
from nnbench.drivers.training.data import has_f32_range, has_wide_gradients
from nnbench.drivers.training.mistakes import (
    backward_only,
    detached,
    losing_terms,
    with_transposed_product,
    without_input_gradient,
)
from nnbench.numerics import functions, slopes
from nnbench.numerics.exact import EXACT
from nnbench.numerics.functions import Activation
from nnbench.numerics.rounding import rounded, truncated
from nnbench.ref.cells import State
from nnbench.ref.recurrent import Network, lens_of, live_steps, reverse_each
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.spec import old

CUT_EVERY = 16  # steps
ALL = slice(None)
LEAST_FOR_BIAS = 1024  # elements


def without_recurrence(network: Network, history: list[State]) -> State:
    h, *rest = history[-1]
    return (detached(h), *rest)


def cut_now_and_then(network: Network, history: list[State]) -> State:
    is_cut = len(history) > 1 and len(history) % CUT_EVERY == 1
    return tuple(map(detached, history[-1])) if is_cut else history[-1]


def inputs_of_the_next_step(p: Recurrent, gradients: Array, inputs: Array | None) -> Array:
    return EXACT.sum_over_steps(gradients, None if inputs is None else np.roll(inputs, -1, 0))


def first_row_only(p: Recurrent, gradients: Array, inputs: Array | None) -> Array:
    return EXACT.sum_over_steps(gradients[:, :1] if inputs is None else gradients, inputs)


def untransposed(p: Recurrent, gradient: Array, weights: Array) -> Array:
    width = weights.shape[1]
    if width == p.dhc and len(weights) % width == 0:
        weights = weights.reshape(-1, width, width).swapaxes(1, 2).reshape(-1, width)
    return gradient @ weights


def reverse_unreversed(p: Recurrent, inputs: Arrays) -> Arrays:
    given = inputs["diff_dst"].copy()
    given[:, :, -1] = reverse_each(given[:, :, -1], lens_of(p, inputs))
    return reference(p, inputs | {"diff_dst": given})


def masked_by_multiplying(p: Recurrent, inputs: Arrays) -> Arrays:
    zero_or_nan = 0 * inputs["diff_dst"].astype(np.float64).sum()
    return after("diff_r0", lambda p, x: x + zero_or_nan)(p, inputs)


def unwritten_past_the_end(p: Recurrent, inputs: Arrays) -> Arrays:
    is_live = live_steps(p.t, inputs["lens"])[..., None]
    return after("diff_src", lambda p, x: np.where(is_live, x, np.nan))(p, inputs)


def slope_of_the_result(p: Recurrent, x: Array, y: Array, activation: Activation, clip: float) -> Array:
    return slopes.slope(y, functions.activate(y, activation), activation, clip)


def slope_beyond_clips(p: Recurrent, x: Array, y: Array, activation: Activation, clip: float) -> Array:
    return slopes.slope(x, y, activation, 0)


def slope_without_leak(p: Recurrent, x: Array, y: Array, activation: Activation, clip: float) -> Array:
    return slopes.slope(x, y, ("relu", 0, 0) if activation[0] == "leakyrelu" else activation, clip)


def slope_from_f16(p: Recurrent, x: Array, y: Array, activation: Activation, clip: float) -> Array:
    return slopes.slope(x, rounded(y, "f16"), activation, clip)


def constant_statistics(p: Recurrent, x: Array, y: Array, gradient: Array, eps: float) -> Array:
    result: Array = gradient / np.sqrt(x.var(-1, keepdims=True) + eps)
    return result


def constant_variance(p: Recurrent, x: Array, y: Array, gradient: Array, eps: float) -> Array:
    return slopes.norm_gradient(x, 0 * y, gradient, eps)


def recurrent_bias_like_the_other(p: Recurrent, gradient: Array) -> Array:
    return gradient[:, [0, 1, 2, p.gates.index("n")]]


def takes_diff_dst(p: Recurrent) -> bool:
    return "dst" in p.out and p.t > 0


def is_all_f32(p: Recurrent) -> bool:
    return p.dt == p.state_type == p.gradient_type == "f32"


def shows_bias(p: Recurrent) -> bool:
    sample = np.empty(p.outputs["diff_src"].dims, bool)[p.evenly_rounded_part("diff_src")]
    return p.rounds_evenly and takes_diff_dst(p) and sample.size >= LEAST_FOR_BIAS


SHARED = [
    Fault("SEQ", "the matrices' gradients lose the first step", losing_terms(lambda p: (0, ALL))),
    Fault("SEQ", "the matrices' gradients lose the last step", losing_terms(lambda p: (-1, ALL))),
    Fault(
        "SEQ",
        "the matrices' gradients lose a step in the middle",
        losing_terms(lambda p: (p.t * 3 // 7, ALL)),
        lambda p: p.t > 2,
    ),
    Fault("TAIL", "the matrices' gradients lose the last row", losing_terms(lambda p: (ALL, -1))),
    Fault(
        "SEQ", "the matrices' gradients take the next step's inputs", with_rules(sum_over_steps=inputs_of_the_next_step)
    ),
    Fault("DIM", "the vectors' gradients are those of the first row", with_rules(sum_over_steps=first_row_only)),
    Fault("SEQ", "no gradient passes back through h", with_loop(misled_by(without_recurrence))),
    Fault("SEQ", f"the gradient is cut every {CUT_EVERY} steps", with_loop(misled_by(cut_now_and_then))),
    Fault("SEQ", "diff_dst of the first step is ignored", zeroing("diff_dst", lambda p: 0), takes_diff_dst),
    Fault(
        "SEQ",
        "a reverse pass reads diff_dst by step",
        reverse_unreversed,
        lambda p: takes_diff_dst(p) and p.dir != "fwd",
    ),
    Fault(
        "SEQ",
        "the final states' gradients enter at step T",
        backward_only(with_loop(faulty_steps.running_on)),
        has("lens"),
    ),
    Fault("SEQ", "diff_src is not written past a row's length", unwritten_past_the_end, has("lens")),
    Fault(
        "NAN",
        "diff_dst past a row's length is masked by multiplying",
        masked_by_multiplying,
        lambda p: has("lens")(p) and takes_diff_dst(p),
        probed=False,
    ),
    Fault("INIT", "diff_hn is ignored", zeroing("diff_hn"), lambda p: "hn" in p.out),
    Fault("INIT", "the backward pass takes h0 for 0", backward_only(zeroing("h0")), has("h0")),
    Fault(
        "STATE",
        "the backward pass reads the workspace one step off",
        backward_only(editing("src", lambda p, x: np.roll(np.nan_to_num(x.astype(np.float64)), 1, 0))),
    ),
    Fault("STATE", "the weights' gradients are overwritten, not added to", zeroing(old(".*")), lambda p: p.updated),
    Fault("STATE", "the bias's gradient is overwritten, not added to", zeroing(old("diff_b.")), lambda p: p.updated),
    Fault("DIM", "the backward products do not transpose", with_transposed_product(untransposed)),
    Fault(
        "DIM",
        "only the first direction passes a gradient down",
        without_input_gradient(lambda layer, direction: direction > 0),
        lambda p: p.directions > 1,
    ),
    Fault(
        "DIM",
        "no gradient passes to the layer below",
        without_input_gradient(lambda layer, direction: layer > 0),
        lambda p: p.l > 1,
    ),
    Fault(
        "DIM",
        "both directions read the first half of diff_dst",
        editing("diff_dst", lambda p, x: x[:, :, [0, 0]]),
        lambda p: takes_diff_dst(p) and p.dir == "bi",
    ),
    Fault(
        "DIM",
        "each direction gets half of diff_dst",
        editing("diff_dst", lambda p, x: x.astype(np.float64) / 2),
        lambda p: takes_diff_dst(p) and p.dir == "bisum",
    ),
    Fault("DIM", "diff_r is transposed", after("diff_r0", lambda p, x: x.swapaxes(2, 3)), lambda p: p.sic == p.dhc),
    Fault(
        "TAIL",
        "the backward products lose their last term",
        with_transposed_product(lambda p, gradient, weights: gradient[:, :-1] @ weights[:-1]),
    ),
    Fault("ATTR", "the slope is taken at the activation's result", with_rules(slope=slope_of_the_result)),
    Fault("ATTR", "the gradient passes through clips", with_rules(slope=slope_beyond_clips)),
    Fault("ATTR", "a leaky ReLU has no slope below 0", with_rules(slope=slope_without_leak)),
    Fault("NARROW", "an f32 workspace is kept in f16", with_rules(slope=slope_from_f16), is_all_f32),
    Fault(
        "NARROW",
        "the backward products' operands lose bits, as in TF32",
        with_transposed_product(faulty_steps.short_operands),
        is_all_f32,
    ),
    Fault(
        "NARROW",
        "gradients pass through f16, and so lose their range",
        with_transposed_product(lambda p, gradient, weights: rounded(gradient, "f16") @ weights),
        has_f32_range,
        probed=False,
    ),
    Fault(
        "NARROW",
        "an old gradient of f32 is rounded to 16 bits",
        with_rules(add_to_old=lambda p, new, old, steps: rounded(old, p.dt) + new),
        lambda p: p.updated and has_wide_gradients(p),
        probed=False,
    ),
    Fault("BIAS", "diff_src is truncated, not rounded", after("diff_src", lambda p, x: truncated(x, p.dt)), shows_bias),
]
OF_LSTM = [
    Fault(
        "ATTR",
        "the cell's gradient lacks the peepholes of i and f",
        with_cell(cells.without_peephole_terms("if")),
        has("peep"),
    ),
    Fault(
        "ATTR", "the cell's gradient lacks the peephole of o", with_cell(cells.without_peephole_terms("o")), has("peep")
    ),
    Fault(
        "ATTR", "the gradient of o's peephole takes the old c", with_cell(cells.OldCellInPeepholeGradient), has("peep")
    ),
    Fault("ORDER", "the forget gate's gradient takes the new c", with_cell(cells.NewCellInForgetGradient)),
    Fault("SEQ", "the cell's gradient is not multiplied by f", with_cell(cells.UndampedCellGradient)),
    Fault(
        "ATTR", "a coupled gate passes no gradient", with_cell(cells.UncoupledGradient), lambda p: p.couple != "none"
    ),
    Fault(
        "ATTR",
        "the norm's mean and variance count as constants",
        with_rules(norm_gradient=constant_statistics),
        has("ln"),
    ),
    Fault("ATTR", "the norm's variance counts as a constant", with_rules(norm_gradient=constant_variance), has("ln")),
    Fault("INIT", "diff_cn is ignored", zeroing("diff_cn"), lambda p: "cn" in p.out),
    Fault("INIT", "the backward pass takes c0 for 0", backward_only(zeroing("c0")), has("c0")),
]
OF_GRU = [
    Fault(
        "ATTR",
        "the gradients take u for (1 - a) u, as in oneDNN's AUGRU",
        with_cell(cells.UnattendedGradient),
        has("attention"),
    ),
    Fault("ATTR", "diff_attention has the wrong sign", after("diff_attention", lambda p, x: -x), has("attention")),
    Fault("SEQ", "h gets no gradient through the blend", with_cell(cells.NoDirectPath)),
    Fault("ORDER", "the candidate's gradient bypasses the reset gate", with_cell(cells.UngatedCandidateGradient)),
    Fault(
        "ATTR",
        "the candidate's two biases get the same gradient",
        after("diff_b0", recurrent_bias_like_the_other),
        lambda p: has("bias")(p) and p.lbr,
    ),
]
# A diagnosis tries them in this order, for a limited time.
FAULTS = {"lstm": [*OF_LSTM, *SHARED], "gru": [*OF_GRU, *SHARED], "elman": SHARED}
