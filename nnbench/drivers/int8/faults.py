"""Wrong int8 networks."""

from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
from numpy.random import Generator

from nnbench.drivers.faults import Fault, Probe, Rule, reference, with_options
from nnbench.drivers.int8 import faulty_quantisers as wrong
from nnbench.drivers.int8.data import Calibration, dynamic_inputs, static_inputs
from nnbench.drivers.int8.faulty_quantisers import at, quantised_by, rounding, with_habits, without_zero_point
from nnbench.drivers.primitive import Primitive
from nnbench.drivers.recurrent import faults as recurrent
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.mistakes import after, editing, gives, has
from nnbench.ref.quantiser import Habits, Quantiser, Site
from nnbench.ref.recurrent import live_steps
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import TYPES

# The faults of the cell in floats that have nothing to do with its precision.
SHARED_KINDS = ("ORDER", "ATTR", "SEQ", "EMPTY", "INIT", "DIM", "LAYOUT", "TAIL", "RACE")
# These change the loop over the steps, leave NaN in dst, or need an f32 that is finer than any code.
NOT_SHARED = (
    "the final state is that of step T",
    "the final state is that of the step before",
    "dst is not written past the longest row",
    "the norm's epsilon is 1e-5",
)
PROBE_SCALES = (100, 400, 40, 100)
PROBE_SHIFT = 120.3  # above the least code


def probes(problem: Quantisable, rng: Generator) -> Iterator[Probe]:
    for (_, floats), scale in zip(recurrent.probes(problem.in_floats, rng), PROBE_SCALES, strict=True):
        if problem.quant == "dynamic":
            yield problem, dynamic_inputs(problem, rng, floats)
        else:
            chosen = Calibration(scale, TYPES[problem.codes].least + PROBE_SHIFT)
            yield problem, static_inputs(problem, rng, floats, chosen, size=1)


def is_static(p: Quantisable) -> bool:
    return p.quant == "static"


def is_dynamic(p: Quantisable) -> bool:
    return p.quant == "dynamic"


def all_of(*rules: Rule) -> Rule:
    return lambda p: all(rule(p) for rule in rules)


def has_coded_dst(p: Quantisable) -> bool:
    return is_static(p) and "dst" in p.coded and "dst" in p.out


def has_inner(p: Quantisable) -> bool:
    return "proj" in p.with_ or not getattr(p, "lbr", True)


def is_per_oc(p: Quantisable) -> bool:
    return p.scaling == "per_oc"


def is_in_lower_layer(p: Quantisable, site: Site) -> bool:
    return site.layer < p.l - 1 and site.operand in ("h", "new h")


def is_late_in(layer: int) -> wrong.Where:
    """`layer` may count from the end."""
    return lambda p, site: site == Site(layer % p.l, 0, p.t * 3 // 4, "new h" if is_static(p) else "h")


def first_everywhere(p: Quantisable, scales: Array) -> Array:
    return np.full_like(scales, scales.flat[0])


def cell_major(p: Quantisable, scales: Array) -> Array:
    return scales.reshape(-1, p.dhc, len(p.gates)).swapaxes(1, 2).reshape(scales.shape)


def steps_swapped(p: Quantisable, inputs: Arrays) -> Arrays:
    return reference(p, inputs | {"w_step0": inputs["r_step0"], "r_step0": inputs["w_step0"]})


def running_on(p: Quantisable, inputs: Arrays) -> Arrays:
    at_the_end = reference(p, inputs | {"lens": np.full_like(inputs["lens"], p.t)})
    return reference(p, inputs) | {name: at_the_end[name] for name in p.outputs if name != "dst"}


def from_code_zero(p: Quantisable, inputs: Arrays) -> Arrays:
    other = p.replace(with_=(*p.with_, "h0"))
    zero = 0 if "state" in p.coded else -inputs["data_shift"] / inputs["data_scale"]
    return reference(other, inputs | {"h0": np.zeros(other.inputs["h0"].dims) + zero})


def padded_with_code_zero(p: Quantisable, inputs: Arrays) -> Arrays:
    is_within = live_steps(p.t, inputs["lens"])[..., None, None]
    return after("dst", lambda p, dst: np.where(is_within, dst, 0))(p, inputs)


def with_one_shift(p: Quantisable, inputs: Arrays) -> Arrays:
    return after("dst", lambda p, dst: convert(dst - inputs["data_shift"], p.codes))(p, inputs)


OF_BOTH_SCHEMES = [
    Fault("SEQ", "the final state is that of step T", running_on, all_of(has("lens"), gives("hn"))),
    Fault("QUANT", "the zero point is lost", without_zero_point("x", "h", "inner")),
    Fault("QUANT", "R h loses the zero point", without_zero_point("h")),
    Fault("QUANT", "the weight -128 is read as -127", editing("(w|r|proj)[0-9]+", lambda p, x: np.maximum(x, -127))),
    Fault(
        "SCALE", "the weights' scales are read cell by cell", editing("weights_scale|._step.", cell_major), is_per_oc
    ),
    Fault("SCALE", "all weights have the first scale", editing("weights_scale|._step.", first_everywhere), is_per_oc),
    Fault("ROUND", "codes are truncated", rounding(wrong.truncated)),
    Fault("ROUND", "h is not rounded between the steps", rounding(wrong.unrounded, at("h", "new h"))),
    Fault("ROUND", "h is one code too high", rounding(lambda scaled, grid: np.rint(scaled) + 1, at("h", "new h"))),
    Fault(
        "ROUND", "h is rounded up from 0.49", rounding(lambda scaled, grid: np.rint(scaled + 0.01), at("h", "new h"))
    ),
    Fault(
        "ROUND", "a lower layer truncates its codes", rounding(wrong.truncated, is_in_lower_layer), lambda p: p.l > 1
    ),
    Fault("ROUND", "one late code of the last layer flips", rounding(wrong.with_one_flip, is_late_in(-1))),
    Fault(
        "ROUND",
        "one late code of the first layer flips",
        rounding(wrong.with_one_flip, is_late_in(0)),
        lambda p: p.l > 1,
    ),
    Fault("SATURATE", "pairs of products saturate in 16 bits", with_habits(Habits(saturates_pairs=True))),
]
OF_STATIC = [
    Fault("QUANT", "the shift is taken for an integer", editing("data_shift", lambda p, shift: np.rint(shift))),
    Fault("QUANT", "the inner product loses the zero point", without_zero_point("inner"), has_inner),
    Fault("QUANT", "without h0, h starts as the code 0", from_code_zero, lambda p: "h0" not in p.with_),
    Fault("QUANT", "dst is the code 0 past a row's length", padded_with_code_zero, all_of(has("lens"), has_coded_dst)),
    Fault(
        "QUANT",
        "the sum of the directions has one shift",
        with_one_shift,
        lambda p: p.dir == "bisum" and has_coded_dst(p),
    ),
    Fault("ROUND", "the shift is added after the rounding", rounding(wrong.shifted_last)),
    Fault(
        "ROUND",
        "ties are rounded away from 0",
        rounding(wrong.away_from_zero),
        lambda p: p.t and not ("h0" in p.with_ and "state" in p.coded),
        probed=False,
    ),
    Fault("ROUND", "h is rounded only for the products", quantised_by(wrong.RoundingOnlyOperands)),
    Fault("ROUND", "an f32 h0 is not rounded", rounding(wrong.unrounded, at("h0")), has("h0")),
    Fault("ROUND", "the inner operand is not rounded", rounding(wrong.unrounded, at("inner")), has_inner),
    Fault("ROUND", "the inner operand is truncated", rounding(wrong.truncated, at("inner")), has_inner),
    Fault("ROUND", "dst is one code too high", after("dst", lambda p, dst: dst + 1), has_coded_dst),
    Fault("SATURATE", "codes wrap around", quantised_by(wrong.Wrapping)),
    Fault(
        "SATURATE",
        "h stops one short of the least code",
        rounding(lambda scaled, grid: np.maximum(np.rint(scaled), grid.least + 1), at("new h")),
    ),
    Fault(
        "SATURATE",
        "negative codes of h become 0",
        rounding(lambda scaled, grid: np.maximum(np.rint(scaled), 0), at("new h")),
    ),
    Fault(
        "SATURATE",
        "the sum of the directions does not saturate",
        quantised_by(wrong.UnsaturatedSum),
        lambda p: p.dir == "bisum" and "dst" not in p.coded and gives("dst")(p),
    ),
]
OF_DYNAMIC = [
    Fault("SCALE", "the steps of W and R are swapped", steps_swapped),
    Fault(
        "SCALE",
        "both directions have the first's steps",
        editing("._step.", lambda p, x: x[[0, 0]]),
        lambda p: p.directions > 1,
    ),
    Fault("RANGE", "a range need not hold 0", quantised_by(wrong.RangeWithoutZero), lambda p: p.t, probed=False),
    Fault("RANGE", "ranges are symmetric", quantised_by(wrong.SymmetricRange)),
    Fault("RANGE", "a range is divided by the number of codes", quantised_by(wrong.OneLevelMore)),
    Fault(
        "RANGE",
        "there are 128 codes for 256, or 256 for 128",
        with_options(levels=lambda p: "128" if p.levels == "256" else "256"),
    ),
    Fault(
        "RANGE",
        "a step may be below 6.1e-5",
        quantised_by(lambda p: Quantiser(SimpleNamespace(levels=p.levels, least_step=0))),
        lambda p: p.least_step and p.t,
        probed=False,
    ),
    Fault("RANGE", "x has a range for each step", quantised_by(wrong.RangeForEachStep)),
    Fault("RANGE", "h keeps the range of its first step", quantised_by(wrong.FirstRangeKept)),
    Fault("RANGE", "each row has its own range of h", with_habits(Habits(share=1))),
    Fault("RANGE", "the range of h covers rows that have ended", quantised_by(wrong.RangeOfAllRows), has("lens")),
    Fault("ROUND", "x is not rounded", rounding(wrong.unrounded, at("x"))),
]
OF_CELLS = {
    "lstm": [
        Fault(
            "SCALE",
            "the projection has the first scale",
            editing("proj_scale", first_everywhere),
            lambda p: "proj" in p.with_ and p.scaling_proj == "per_oc",
        ),
    ],
    "gru": [Fault("ROUND", "the blend takes the rounded h", quantised_by(wrong.RoundingTheState), is_dynamic)],
}


def faults_of(base: Primitive) -> list[Fault]:
    return [
        *OF_BOTH_SCHEMES,
        *(fault._replace(when=all_of(is_static, fault.when)) for fault in OF_STATIC),
        *(fault._replace(when=all_of(is_dynamic, fault.when)) for fault in OF_DYNAMIC),
        *OF_CELLS[base.problem.driver],
        *(fault for fault in base.faults if fault.kind in SHARED_KINDS and fault.name not in NOT_SHARED),
    ]
