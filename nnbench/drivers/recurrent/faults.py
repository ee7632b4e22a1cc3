"""What goes wrong in a recurrent network, whatever its cell."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import numpy as np
from numpy.random import Generator

from nnbench.drivers.faults import (
    Fault,
    Probe,
    as_if_plain,
    normal_inputs,
    reference,
    truncating,
    with_options,
    with_rules,
)
from nnbench.drivers.recurrent import faulty_steps as steps
from nnbench.drivers.recurrent.faulty_steps import misled_by
from nnbench.drivers.recurrent.mistakes import (
    activating,
    after,
    editing,
    gives,
    has,
    has_products,
    is_f32,
    is_whole,
    with_loop,
    zeroing,
)
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.ref.recurrent import lens_of, live_steps, reverse_each
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import TYPES

CHOICES = {"dir": ("fwd", "rev"), "rev_out": ("time", "step"), "empty_state": ("keep", "zero")}


def probes(problem: Recurrent, rng: Generator) -> Iterator[Probe]:
    for number, scale in enumerate((1, 4, 0.25, 1)):
        inputs = normal_inputs(problem, rng, scale)
        for name in inputs:
            if re.fullmatch("(link[0-9]+_)?(w|r|proj)[0-9]+", name):
                inputs[name] /= scale * math.sqrt(inputs[name].shape[-1])
        if "lens" in inputs:
            inputs["lens"] = np.resize(np.roll([problem.t, 0, problem.t // 2, problem.t], -number), problem.mb)
        yield problem, inputs


def conventions(problem: Recurrent, own_choices: Mapping[str, tuple[Any, ...]]) -> Iterator[Recurrent]:
    choices = {**own_choices, **CHOICES, "act": (problem.usual_act, *own_choices.get("act", ()))}
    yield from (problem.replace(**{key: value}) for key, values in choices.items() for value in values)
    yield from (problem.replace(gates="".join(order)) for order in permutations(problem.gate_names))


def without_partial_vector(p: Recurrent, matrix: Array) -> Array:
    matrix[..., matrix.shape[-1] // 8 * 8 :] = 0
    return matrix


def w_and_r_swapped(p: Recurrent, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {"w0": inputs["r0"], "r0": inputs["w0"]})


def first_layers_r(p: Recurrent, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {f"r{p.l - 1}": inputs["r0"]})


def reverse_from_the_end(p: Recurrent, inputs: Arrays) -> Arrays:
    """The steps past a row's length come first, and see inputs of 0."""
    live = live_steps(p.t, inputs["lens"])[..., None]
    padded = {"src": np.where(live, inputs["src"], 0), "lens": np.full(p.mb, p.t)}
    if "attention" in inputs:
        padded["attention"] = np.where(live[..., 0], inputs["attention"], 0)
    outputs = reference(p, inputs | padded)
    return {name: np.where(live[..., None], values, 0) if name == "dst" else values for name, values in outputs.items()}


def time_reversed(p: Recurrent, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {"src": reverse_each(inputs["src"], lens_of(p, inputs))})


def unwritten_past_the_longest(p: Recurrent, inputs: Arrays) -> Arrays:
    is_written = (np.arange(p.t) < inputs["lens"].max()).reshape(-1, 1, 1, 1)
    return after("dst", lambda p, dst: np.where(is_written, dst, np.nan))(p, inputs)


def shows_bias(p: Recurrent) -> bool:
    return bool(p.rounds_evenly and is_whole(p) and gives("dst")(p) and p.t * p.mb * p.dic >= 512)


def naive_softplus(name: str, x: Array, right: Array) -> Array:
    return np.log1p(np.exp(x.astype(np.float32))) if name == "softplus" else right


def pade(name: str, x: Array, right: Array) -> Array:
    return np.clip(x * (27 + x * x) / (27 + 9 * x * x), -1, 1) if name == "tanh" else right


def candidate_row(p: Recurrent) -> int:
    return p.gates.index(p.candidate)


def may_saturate(p: Recurrent) -> bool:
    """Tell whether a large input reaches the activations."""
    return p.t > 0 and not p.clip and "ln" not in p.with_ and "gates" not in p.outputs


FAULTS = [
    Fault("ORDER", "W and R are swapped", w_and_r_swapped, lambda p: has_products(p) and p.slc == p.sic),
    Fault("ORDER", "the directions of dst are swapped", after("dst", lambda p, x: x[:, :, ::-1]), gives("dst")),
    Fault("ORDER", "the layers of hn are in reverse order", after("hn", lambda p, x: x[::-1]), gives("hn")),
    Fault("ATTR", "the bias is ignored", zeroing("b."), has("bias")),
    Fault("ATTR", "the last layer has no bias", zeroing("bL"), lambda p: has("bias")(p) and p.l > 1),
    Fault("ATTR", "clip is ignored", with_options(clip=0), lambda p: p.clip),
    Fault(
        "ATTR",
        "the activations are the usual ones",
        with_options(act=lambda p: p.usual_act),
        lambda p: p.act != p.usual_act,
    ),
    Fault(
        "ATTR",
        "both directions have the first's activations",
        with_options(act=lambda p: p.activations(0)),
        lambda p: len(p.act) > len(p.usual_act),
    ),
    Fault("SEQ", "time is reversed", time_reversed, is_whole),
    Fault("SEQ", "a reverse result is stored by step", with_options(rev_out="step"), lambda p: p.dir != "fwd"),
    Fault("SEQ", "the lengths are ignored", editing("lens", lambda p, x: np.full_like(x, p.t)), has("lens")),
    Fault("SEQ", "the lengths are taken as sorted", editing("lens", lambda p, x: np.sort(x)[::-1]), has("lens")),
    Fault("SEQ", "a reverse pass starts at step T", reverse_from_the_end, lambda p: has("lens")(p) and p.dir == "rev"),
    Fault("SEQ", "the final state is that of step T", with_loop(steps.running_on), has("lens")),
    Fault(
        "SEQ",
        "the final state is that of the step before",
        with_loop(steps.one_step_short),
        lambda p: is_whole(p) and p.sic == p.dic and "scratch" not in p.out,
    ),
    Fault("SEQ", "dst repeats h past a row's length", with_loop(steps.carrying_forward), has("lens")),
    Fault(
        "EMPTY",
        "a row of length 0 gets the other final state",
        with_options(empty_state=lambda p: {"keep": "zero", "zero": "keep"}[p.empty_state]),
        has("lens"),
    ),
    Fault("INIT", "h0 is ignored", zeroing("h0"), has("h0")),
    Fault(
        "INIT",
        "every layer starts from the first's h0",
        editing("h0", lambda p, x: x[:1].repeat(p.l, 0)),
        lambda p: p.l > 1,
    ),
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
    Fault(
        "TAIL",
        "the last cell's candidate has no bias",
        zeroing("b.", lambda p: np.s_[:, candidate_row(p), -1]),
        has("bias"),
    ),
    Fault("TAIL", "W loses one element", zeroing("wL", lambda p: np.s_[-1, candidate_row(p), -1, -1])),
    Fault(
        "TAIL", "the last row reads its neighbour's h", with_loop(misled_by(steps.neighbours_state)), lambda p: p.mb > 1
    ),
    Fault(
        "RACE", "the last step reads a stale h", with_loop(misled_by(steps.stale_at_the_last_step)), lambda p: p.t > 1
    ),
    Fault(
        "NARROW",
        "the products' operands lose bits, as in TF32",
        with_rules(matmul=steps.short_operands),
        lambda p: is_f32(p) or (p.dt == "f16" and p.slc >= 8),
    ),
    Fault("NARROW", "f32 feeds h back as f16", with_loop(misled_by(steps.short_recurrence)), is_f32),
    Fault(
        "NARROW",
        "the accumulators have 16 bits",
        with_rules(matmul=steps.narrow_accumulator),
        lambda p: not is_f32(p) and p.slc >= 8,
    ),
    Fault("NARROW", "f32 activations are off by 1e-4", activating(lambda _, x, y: y * (1 + 1e-4)), is_f32),
    Fault("NARROW", "tanh is a cubic ratio, off by 0.02", activating(pade), lambda p: p.dt != "bf16"),
    Fault("NARROW", "the results are truncated, not rounded", truncating, shows_bias),
    Fault(
        "SATURATE",
        "softplus is the logarithm of 1 + exp",
        activating(naive_softplus),
        lambda p: p.candidate_functions[0].name == "softplus" and is_whole(p) and may_saturate(p),
        probed=False,
    ),
    Fault(
        "SATURATE",
        "sigmoid and tanh are ratios of exponentials",
        activating(steps.ratio_of_exponentials),
        lambda p: p.act == p.usual_act and p.has_bounded_state and may_saturate(p),
        probed=False,
    ),
    Fault(
        "NAN",
        "steps past a row's length are masked by multiplying",
        with_loop(steps.masking_by_multiplying),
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
        "ZEROS",
        "a step of zeros gives zeros",
        lambda p, x: after("dst", lambda p, dst: dst * (x["src"] != 0).any(2)[..., None, None])(p, x),
        lambda p: has("bias")(p) and gives("dst")(p) and is_whole(p) and p.act == p.usual_act and p.t,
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
