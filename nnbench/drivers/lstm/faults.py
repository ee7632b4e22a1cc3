"""Wrong LSTMs."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
from numpy.random import Generator

from nnbench.drivers.faults import (
    Compute,
    Fault,
    Probe,
    Rule,
    as_if_plain,
    normal_inputs,
    reference,
    truncating,
    with_options,
    with_rules,
)
from nnbench.drivers.lstm import faulty_cells as cells
from nnbench.drivers.lstm.activations import USUAL
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.lstm.scales import has_wide_cell
from nnbench.drivers.lstm.variants import is_16_bit
from nnbench.numerics import functions
from nnbench.numerics.exact import EXACT
from nnbench.numerics.functions import Activation
from nnbench.numerics.value import evaluate
from nnbench.ref.cells import LstmCell
from nnbench.ref.lstm import formula
from nnbench.ref.recurrent import Loop, reverse_each
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import TYPES

CHOICES: dict[str, tuple[Any, ...]] = {
    "gates": ("ifzo", "iofz", "ifoz"),
    "dir": ("fwd", "rev"),
    "couple": ("none", "cifg", "onnx", "cldnn"),
    "clip_gates": ("ifzo", "ifz"),
    "rev_out": ("time", "step"),
    "empty_state": ("keep", "zero"),
    "act": (USUAL,),
}


def probes(problem: Lstm, rng: Generator) -> Iterator[Probe]:
    for number, scale in enumerate((1, 4, 0.25, 1)):
        inputs = normal_inputs(problem, rng, scale)
        for name in inputs:
            if re.fullmatch("(link[0-9]+_)?(w|r|proj)[0-9]+", name):
                inputs[name] /= scale * math.sqrt(inputs[name].shape[-1])
        if "lens" in inputs:
            inputs["lens"] = np.resize(np.roll([problem.t, 0, problem.t // 2, problem.t], -number), problem.mb)
        yield problem, inputs


def conventions(problem: Lstm) -> Iterator[Lstm]:
    yield from (problem.replace(**{key: value}) for key, values in CHOICES.items() for value in values)
    yield from (problem.replace(gates="".join(order)) for order in permutations("ifzo"))


def swapping(a: str, b: str) -> Compute:
    return with_options(gates=lambda p: p.gates.translate(str.maketrans(a + b, b + a)))


def with_cell(cell_type: type[LstmCell]) -> Compute:
    return lambda p, inputs: evaluate(partial(formula, cell_type=cell_type), p, inputs, EXACT)


def with_loop(loop: Loop) -> Compute:
    return lambda p, inputs: evaluate(partial(formula, loop=loop), p, inputs, EXACT)


def activating(change: Callable[[str, Array, Array], Array]) -> Compute:
    """`change` gets each activation's name, its argument and its right result."""

    def activate(p: Lstm, x: Array, activation: Activation, clip: float) -> Array:
        return change(activation[0], functions.clamp(x, clip), functions.activate(x, activation, clip))

    return with_rules(activate=activate)


def editing(pattern: str, edit: Callable[[Lstm, Array], Array]) -> Compute:
    """Edit the inputs whose names match a pattern, in which L stands for the last layer's number."""

    def compute(p: Lstm, inputs: Arrays) -> Arrays:
        names = [name for name in inputs if re.fullmatch(pattern.replace("L", str(p.l - 1)), name)]
        return reference(p, inputs | {name: edit(p, inputs[name].copy()) for name in names})

    return compute


def zeroing(pattern: str, where: Callable[[Lstm], Any] = lambda p: ...) -> Compute:
    def edit(p: Lstm, values: Array) -> Array:
        values[where(p)] = 0
        return values

    return editing(pattern, edit)


def after(name: str, edit: Callable[[Lstm, Array], Array]) -> Compute:
    def compute(p: Lstm, inputs: Arrays) -> Arrays:
        outputs = reference(p, inputs)
        return outputs | {name: edit(p, outputs[name])}

    return compute


def without_partial_vector(p: Lstm, matrix: Array) -> Array:
    matrix[..., matrix.shape[-1] // 8 * 8 :] = 0
    return matrix


def w_and_r_swapped(p: Lstm, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {"w0": inputs["r0"], "r0": inputs["w0"]})


def first_layers_r(p: Lstm, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {f"r{p.l - 1}": inputs["r0"]})


def forget_bias_added(p: Lstm, bias: Array) -> Array:
    wide = bias.astype(np.float64)
    wide[:, p.gates.index("f")] += 1
    return wide


def reverse_from_the_end(p: Lstm, inputs: Arrays) -> Arrays:
    """The steps past a row's length come first, and see inputs of 0."""
    live = (np.arange(p.t)[:, None] < inputs["lens"])[..., None]
    outputs = reference(p, inputs | {"src": np.where(live, inputs["src"], 0), "lens": np.full(p.mb, p.t)})
    return {name: np.where(live[..., None], values, 0) if name == "dst" else values for name, values in outputs.items()}


def time_reversed(p: Lstm, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {"src": reverse_each(inputs["src"], inputs.get("lens", np.full(p.mb, p.t)))})


def unwritten_past_the_longest(p: Lstm, inputs: Arrays) -> Arrays:
    is_written = (np.arange(p.t) < inputs["lens"].max()).reshape(-1, 1, 1, 1)
    return after("dst", lambda p, dst: np.where(is_written, dst, np.nan))(p, inputs)


def shows_bias(p: Lstm) -> bool:
    return bool(p.rounds_evenly and is_whole(p) and gives("dst")(p) and p.t * p.mb * p.dic >= 512)


def shows_cell(p: Lstm) -> bool:
    """Behind a gate that is not wide open, the gate's own rounding would explain as much."""
    can_seal = p.has_bounded_state and not p.clip and not p.cell_clip and has("bias", "c0")(p)
    return bool(has_wide_cell(p) and can_seal and gives("cn")(p))


def naive_softplus(name: str, x: Array, right: Array) -> Array:
    return np.log1p(np.exp(x.astype(np.float32))) if name == "softplus" else right


def has(*optional: str) -> Rule:
    return lambda p: set(optional) <= set(p.with_) and p.part != "elt"


def gives(name: str) -> Rule:
    return lambda p: name in p.outputs


def is_f32(p: Lstm) -> bool:
    return p.dt == "f32"


def is_whole(p: Lstm) -> bool:
    return p.part == "full"


def has_products(p: Lstm) -> bool:
    return p.part != "elt" and p.t > 0


def pade(name: str, x: Array, right: Array) -> Array:
    return np.clip(x * (27 + x * x) / (27 + 9 * x * x), -1, 1) if name == "tanh" else right


FAULTS = [
    *(Fault("ORDER", f"gates {a} and {b} are swapped", swapping(a, b)) for a, b in ("if", "fz", "zo", "io")),
    Fault(
        "ORDER", "only the bias is in another gate order", editing("b.", lambda p, b: b[:, [0, 3, 1, 2]]), has("bias")
    ),
    Fault("ORDER", "the peepholes f and o are swapped", editing("peep.", lambda p, x: x[:, [0, 2, 1]]), has("peep")),
    Fault("ORDER", "W and R are swapped", w_and_r_swapped, lambda p: has_products(p) and p.slc == p.sic),
    Fault("ORDER", "the directions of dst are swapped", after("dst", lambda p, x: x[:, :, ::-1]), gives("dst")),
    Fault("ORDER", "G and Q are swapped", with_options(act=lambda p: (p.act[0], p.act[2], p.act[1], *p.act[3:]))),
    Fault("ORDER", "the layers of hn are in reverse order", after("hn", lambda p, x: x[::-1]), gives("hn")),
    Fault("ATTR", "the bias is ignored", zeroing("b."), has("bias")),
    Fault("ATTR", "the last layer has no bias", zeroing("bL"), lambda p: has("bias")(p) and p.l > 1),
    Fault("ATTR", "1 is added to the forget bias", editing("b.", forget_bias_added), has("bias")),
    Fault("ATTR", "the peepholes are ignored", zeroing("peep."), has("peep")),
    Fault("ATTR", "the input gate has no peephole", zeroing("peep.", lambda p: np.s_[:, 0]), has("peep")),
    Fault("ATTR", "the output gate's peephole sees the old cell", with_cell(cells.OldCellAtOutputGate), has("peep")),
    Fault("ATTR", "the projection's bias is ignored", zeroing("projb."), has("projb")),
    Fault("ATTR", "clip is ignored", with_options(clip=0), lambda p: p.clip),
    Fault("ATTR", "clip skips the output gate", with_options(clip_gates="ifz"), lambda p: p.clip),
    Fault("ATTR", "clip limits the cell too", with_cell(cells.ClippedCell), lambda p: p.clip),
    Fault("ATTR", "the cell's clip is ignored", with_options(cell_clip=0), lambda p: p.cell_clip),
    Fault("ATTR", "the projection's clip is ignored", with_options(proj_clip=0), lambda p: p.proj_clip),
    Fault(
        "ATTR",
        "clips have no lower limit",
        with_rules(clamp=lambda p, x, limit: np.minimum(x, limit)),
        lambda p: p.cell_clip or p.proj_clip,
    ),
    Fault(
        "ATTR",
        "the gates are not coupled",
        with_options(couple="none"),
        lambda p: p.couple != "none" and "scratch" not in p.out,
    ),
    Fault("ATTR", "the activations are the usual ones", with_options(act=USUAL), lambda p: p.act != USUAL),
    Fault(
        "ATTR",
        "both directions have the first's activations",
        with_options(act=lambda p: p.act[:3]),
        lambda p: len(p.act) > 3,
    ),
    Fault("ATTR", "the norm's gain is ignored", editing("ln.", lambda p, x: np.ones_like(x)), has("ln")),
    Fault("ATTR", "the bias is inside the norm", with_cell(cells.BiasInsideNorm), has("ln", "bias")),
    Fault("ATTR", "the norm does not subtract the mean", with_rules(normalise=cells.uncentred), has("ln")),
    Fault("ATTR", "the variance is divided by H - 1", with_rules(normalise=cells.sample_variance), has("ln")),
    Fault(
        "ATTR",
        "the norm's epsilon is 1e-5",
        with_rules(normalise=lambda p, x, eps: functions.normalise(x, 1e-5)),
        has("ln"),
    ),
    Fault("SEQ", "time is reversed", time_reversed, is_whole),
    Fault("SEQ", "a reverse result is stored by step", with_options(rev_out="step"), lambda p: p.dir != "fwd"),
    Fault("SEQ", "the lengths are ignored", editing("lens", lambda p, x: np.full_like(x, p.t)), has("lens")),
    Fault("SEQ", "the lengths are taken as sorted", editing("lens", lambda p, x: np.sort(x)[::-1]), has("lens")),
    Fault("SEQ", "a reverse pass starts at step T", reverse_from_the_end, lambda p: has("lens")(p) and p.dir == "rev"),
    Fault("SEQ", "the final state is that of step T", with_loop(cells.running_on), has("lens")),
    Fault(
        "SEQ",
        "the final state is that of the step before",
        with_loop(cells.one_step_short),
        lambda p: is_whole(p) and p.sic == p.dic and "scratch" not in p.out,
    ),
    Fault("SEQ", "dst repeats h past a row's length", with_loop(cells.carrying_forward), has("lens")),
    Fault("SEQ", "c is reset after 16 steps", with_cell(cells.ResetAfterSixteen), lambda p: p.t > 16),
    Fault(
        "EMPTY",
        "a row of length 0 gets the other final state",
        with_options(empty_state=lambda p: {"keep": "zero", "zero": "keep"}[p.empty_state]),
        has("lens"),
    ),
    Fault("INIT", "h0 is ignored", zeroing("h0"), has("h0")),
    Fault("INIT", "c0 is ignored", zeroing("c0"), lambda p: "c0" in p.inputs),
    Fault(
        "INIT",
        "every layer starts from the first's h0",
        editing("h0", lambda p, x: x[:1].repeat(p.l, 0)),
        lambda p: p.l > 1,
    ),
    Fault("INIT", "the second direction has no c0", zeroing("c0", lambda p: np.s_[:, 1]), lambda p: p.directions > 1),
    Fault(
        "DIM", "both directions have the first's R", editing("r.", lambda p, x: x[[0, 0]]), lambda p: p.directions > 1
    ),
    Fault("DIM", "the last layer has the first's R", first_layers_r, lambda p: p.l > 1),
    Fault("DIM", "R is transposed", editing("r.", lambda p, x: x.swapaxes(2, 3)), lambda p: p.sic == p.dhc),
    Fault(
        "LAYOUT",
        "src has time and batch swapped",
        editing("src", lambda p, x: x.reshape(p.mb, p.t, p.slc).swapaxes(0, 1)),
    ),
    Fault(
        "LAYOUT",
        "W is read as if plain",
        editing("w0", lambda p, x: as_if_plain(x, p.inputs["w0"])),
        lambda p: p.wtag != "ldgoi",
    ),
    Fault("TAIL", "R loses its last column", zeroing("r.", lambda p: np.s_[..., -1])),
    Fault("TAIL", "W loses its last column", zeroing("w0", lambda p: np.s_[..., -1])),
    Fault(
        "TAIL",
        "the last layer's W loses a column at no special place",
        zeroing("wL", lambda p: np.s_[..., p.input_width(p.l - 1) * 5 // 7]),
    ),
    Fault("TAIL", "the products lose their last partial vector", editing("[wr].", without_partial_vector)),
    Fault("TAIL", "the projection loses its last column", zeroing("proj.", lambda p: np.s_[..., -1]), has("proj")),
    Fault(
        "TAIL",
        "the last cell's candidate has no bias",
        zeroing("b.", lambda p: np.s_[:, p.gates.index("z"), -1]),
        has("bias"),
    ),
    Fault("TAIL", "W loses one element", zeroing("wL", lambda p: np.s_[-1, p.gates.index("z"), -1, -1])),
    Fault("TAIL", "cell 5 of each 16 is never updated", with_cell(cells.FrozenLane), lambda p: p.dhc > 5),
    Fault("TAIL", "the last row reads its neighbour's h", with_cell(cells.NeighboursState), lambda p: p.mb > 1),
    Fault("RACE", "the last step reads a stale h", with_cell(cells.StaleAtOneStep), lambda p: p.t > 1),
    Fault(
        "NARROW",
        "the products' operands lose bits, as in TF32",
        with_rules(matmul=cells.short_operands),
        lambda p: is_f32(p) or (p.dt == "f16" and p.slc >= 8),
    ),
    Fault("NARROW", "f32 feeds h back as f16", with_cell(cells.ShortRecurrence), is_f32),
    Fault("NARROW", "f32 keeps 11 bits of c", with_cell(cells.ShortCell), is_f32),
    Fault("NARROW", "an f32 cell is carried in 16 bits", with_cell(cells.NarrowCell), shows_cell),
    Fault(
        "NARROW",
        "the accumulators have 16 bits",
        with_rules(matmul=cells.narrow_accumulator),
        lambda p: is_16_bit(p) and p.slc >= 8,
    ),
    Fault("NARROW", "f32 activations are off by 1e-4", activating(lambda _, x, y: y * (1 + 1e-4)), is_f32),
    Fault("NARROW", "tanh is a cubic ratio, off by 0.02", activating(pade), lambda p: p.dt != "bf16"),
    Fault("NARROW", "the results are truncated, not rounded", truncating, shows_bias),
    Fault(
        "SATURATE",
        "softplus is the logarithm of 1 + exp",
        activating(naive_softplus),
        lambda p: p.act[1].name == "softplus" and is_whole(p) and p.t and not p.clip and "ln" not in p.with_,
        probed=False,
    ),
    Fault(
        "SATURATE",
        "sigmoid and tanh are ratios of exponentials",
        activating(cells.ratio_of_exponentials),
        lambda p: (
            p.act == USUAL and p.couple != "cldnn" and not p.clip and p.t and p.part != "gemm" and "ln" not in p.with_
        ),
        probed=False,
    ),
    Fault(
        "NAN",
        "steps past a row's length are masked by multiplying",
        with_loop(cells.masking_by_multiplying),
        lambda p: has("lens")(p) and p.t,
        probed=False,
    ),
    Fault(
        "BIAS",
        "dst is too large by one unit roundoff",
        after("dst", lambda p, dst: dst * (1 + TYPES[p.dt].unit)),
        shows_bias,
    ),
    Fault(
        "BIAS",
        "dst is rounded down",
        after("dst", lambda p, dst: dst - TYPES[p.dt].unit * np.exp2(np.floor(np.log2(np.abs(dst))))),
        shows_bias,
    ),
    Fault(
        "RANGE",
        "the cell is limited to 1024",
        with_options(cell_clip=1024),
        lambda p: has("c0")(p) and gives("cn")(p) and p.has_bounded_state and not p.cell_clip and 0 < p.t <= 4,
        probed=False,
    ),
    Fault(
        "ZEROS",
        "a step of zeros gives zeros",
        lambda p, x: after("dst", lambda p, dst: dst * (x["src"] != 0).any(2)[..., None, None])(p, x),
        lambda p: has("bias")(p) and gives("dst")(p) and p.part == "full" and p.act == USUAL and p.t,
        probed=False,
    ),
    Fault(
        "ZEROS",
        "the norm lacks its epsilon",
        with_rules(normalise=lambda p, x, eps: functions.normalise(x, 0)),
        lambda p: has("ln")(p) and p.t,
        probed=False,
    ),
    Fault(
        "SEQ",
        "dst is not written past the longest row",
        unwritten_past_the_longest,
        lambda p: has("lens")(p) and gives("dst")(p) and p.t,
        probed=False,
    ),
    Fault(
        "SEQ",
        "equal lengths are taken for full ones",
        editing("lens", lambda p, lens: np.full_like(lens, p.t) if np.ptp(lens) == 0 else lens),
        lambda p: has("lens")(p) and p.t,
        probed=False,
    ),
]
