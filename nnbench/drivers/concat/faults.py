"""Wrong concats."""

from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np
from numpy.random import Generator

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.faults import Compute, Fault, Probe, as_if_plain, normal_inputs, reference, with_options
from nnbench.numerics.rounding import flushed, rounded, shortened, truncated, wrapped
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES, USUAL_FLOATS


def probes(problem: Concat, rng: Generator) -> Iterator[Probe]:
    yield problem, normal_inputs(problem, rng)


def widths(p: Concat) -> list[int]:
    return [shape[p.axis] for shape in p.shapes]


def offsets(sizes: list[int]) -> list[int]:
    return [0, *accumulate(sizes)][:-1]


def placed(starts: Callable[[Concat], list[int]]) -> Compute:
    """Let each source begin where `starts` says. What nothing reaches is 0."""

    def compute(p: Concat, inputs: Arrays) -> Arrays:
        right = np.moveaxis(reference(p, inputs)["dst"], p.axis, 0)
        wrong = np.zeros_like(right)
        for start, proper, width in zip(starts(p), offsets(widths(p)), widths(p), strict=True):
            room = wrong[start : start + width]
            room[...] = right[proper : proper + len(room)]
        return {"dst": np.moveaxis(wrong, 0, p.axis)}

    return compute


def skipping_zeros(p: Concat, inputs: Arrays) -> Arrays:
    dst = np.moveaxis(reference(p, inputs)["dst"].copy(), p.axis, 0)
    for name, start, width in zip(p.inputs, offsets(widths(p)), widths(p), strict=True):
        if not (inputs[name] != 0).any():
            dst[start : start + width] = 1
    return {"dst": np.moveaxis(dst, 0, p.axis)}


def last_two_swapped(p: Concat) -> list[int]:
    *starts, second_last, _ = offsets(widths(p))
    return [*starts, second_last + widths(p)[-1], second_last]


def padded_widths(p: Concat) -> list[int]:
    return [spec.layout.padded_dims[p.axis] for spec in p.inputs.values()]


def per_source(edit: Callable[[Concat, int, Array], Array]) -> Compute:
    return lambda p, inputs: reference(p, {name: edit(p, n, inputs[name]) for n, name in enumerate(p.inputs)})


def converted(convert: Callable[[Concat, Array], Array]) -> Compute:
    return lambda p, inputs: {"dst": convert(p, reference(p, inputs)["dst"].astype(np.float64))}


def without_tail(values: Array, axis: int, vector: int) -> Array:
    kept = values.copy()
    np.moveaxis(kept, axis, 0)[values.shape[axis] // vector * vector :] = 0
    return kept


def last_repeated(p: Concat, source: int, values: Array) -> Array:
    wrong = values.copy()
    if source == len(p.shapes) // 2 and values.size > 1:
        wrong.flat[-1] = wrong.flat[-2]
    return wrong


def scaled_in_whole_vectors(p: Concat, inputs: Arrays) -> Arrays:
    kept = tuple((source, scale) for source, scale in p.attr_scales if widths(p)[source] % 4)
    return reference(p.replace(attr_scales=kept), inputs)


def nan_carried_over(p: Concat, values: Array) -> Array:
    """Round to bf16 by an addition to the bits, which carries a NaN over into the sign."""
    bits = values.astype(np.float32).view(np.uint32)
    return np.where(np.isnan(values), ((bits + 0x7FFF) & 0xFFFF0000).view(np.float32), values)


def is_scaled(p: Concat) -> bool:
    return any(scale != 1 and 0 not in shape for scale, shape in zip(p.scales, p.shapes, strict=True))


def is_unscaled(p: Concat) -> bool:
    return any(scale == 1 and 0 not in shape for scale, shape in zip(p.scales, p.shapes, strict=True))


def narrows_floats(p: Concat) -> bool:
    return {p.sdt, p.ddt} <= {*FLOATS} and TYPES[p.ddt].unit > TYPES[p.sdt].unit


def narrows_to_f8(p: Concat) -> bool:
    return p.sdt in USUAL_FLOATS and p.ddt in F8_TYPES and is_unscaled(p)


def saturated(p: Concat, values: Array) -> Array:
    result: Array = np.clip(values, TYPES[p.ddt].least, TYPES[p.ddt].greatest)
    return result


def makes_integers(p: Concat) -> bool:
    return p.sdt in FLOATS and p.ddt not in FLOATS


def can_overflow(p: Concat) -> bool:
    source = TYPES[p.sdt]
    target = TYPES[p.ddt]
    return p.ddt not in FLOATS and is_unscaled(p) and (source.greatest > target.greatest or source.least < target.least)


def is_copy(p: Concat) -> bool:
    return p.sdt == p.ddt and p.sdt in FLOATS and not p.attr_scales


def rounding(kind: str, name: str, convert: Callable[[Concat, Array], Array], when: Callable[[Concat], bool]) -> Fault:
    return Fault(kind, name, converted(convert), when, probed=False)


FAULTS = [
    Fault("ORDER", "the last two sources are swapped", placed(last_two_swapped), lambda p: len(p.shapes) > 1),
    Fault("ORDER", "the sources are in reverse order", placed(lambda p: offsets(widths(p)[::-1])[::-1])),
    Fault("OFFSET", "offsets advance by the padded width", placed(lambda p: offsets(padded_widths(p)))),
    Fault("OFFSET", "offsets are rounded down to 4", placed(lambda p: [at // 4 * 4 for at in offsets(widths(p))])),
    Fault("OFFSET", "offsets advance by the first width", placed(lambda p: offsets(widths(p)[:1] * len(p.shapes)))),
    Fault("EMPTY", "an empty source shifts the offsets", placed(lambda p: offsets([w or 1 for w in widths(p)]))),
    Fault(
        "LIMIT", "only the first 16 sources are copied", per_source(lambda p, n, x: x if n < 16 else np.zeros_like(x))
    ),
    Fault(
        "LIMIT", "only the first 128 sources are copied", per_source(lambda p, n, x: x if n < 128 else np.zeros_like(x))
    ),
    Fault("TAIL", "each source loses its last partial vector", per_source(lambda p, n, x: without_tail(x, p.axis, 4))),
    Fault("TAIL", "the innermost axis loses its partial vector", per_source(lambda p, n, x: without_tail(x, -1, 16))),
    Fault("TAIL", "one source repeats its last element but one", per_source(last_repeated)),
    Fault(
        "LAYOUT", "the sources are read as if plain", per_source(lambda p, n, x: as_if_plain(x, p.inputs[f"src{n}"]))
    ),
    Fault(
        "DIM",
        "the sources are joined along axis 0",
        lambda p, x: {"dst": np.concatenate([x[name].ravel() for name in p.inputs]).reshape(p.dims)},
    ),
    Fault("ATTR", "the scales are ignored", with_options(attr_scales=()), is_scaled),
    Fault("ATTR", "the scales are lost where whole vectors are copied", scaled_in_whole_vectors, is_scaled),
    Fault(
        "ATTR",
        "every source takes the first scale",
        with_options(attr_scales=lambda p: tuple((n, p.scales[0]) for n in range(len(p.shapes)))),
        is_scaled,
    ),
    rounding("NARROW", "floats are truncated, not rounded", lambda p, x: truncated(x, p.ddt), narrows_floats),
    rounding("NARROW", "integers are truncated, not rounded", lambda p, x: np.trunc(x), makes_integers),
    rounding(
        "NARROW",
        "ties go away from 0",
        lambda p, x: x * (1 + (2.0**-40 if p.ddt == "f32" else 2.0**-23)),
        lambda p: is_unscaled(p) and (narrows_floats(p) or makes_integers(p)),
    ),
    rounding("NARROW", "f32 keeps only 16 bits", lambda p, x: shortened(x, 16), lambda p: p.sdt == p.ddt == "f32"),
    rounding(
        "NARROW",
        "s32 goes through f32",
        lambda p, x: rounded(x, "f32"),
        lambda p: p.sdt == p.ddt == "s32" and is_unscaled(p),
    ),
    rounding(
        "NARROW",
        "f32 goes to bf16 through f16",
        lambda p, x: rounded(x, "f16"),
        lambda p: (p.sdt, p.ddt) == ("f32", "bf16"),
    ),
    rounding("NARROW", "a copy flushes subnormals", lambda p, x: flushed(x, p.ddt), is_copy),
    rounding("NAN", "a copy loses the sign of 0", lambda p, x: x + 0, is_copy),
    rounding("NAN", "NaN becomes 0", lambda p, x: np.where(np.isnan(x), 0, x), lambda p: {p.sdt, p.ddt} <= {*FLOATS}),
    rounding("NAN", "rounding turns some NaNs into 0", nan_carried_over, lambda p: (p.sdt, p.ddt) == ("f32", "bf16")),
    rounding(
        "SATURATE",
        "an exponent too small for f16 wraps around",
        lambda p, x: np.where(np.abs(x) < 2**-30, x * 2**32, x),
        lambda p: p.ddt == "f16" and p.sdt in ("f32", "bf16") and is_unscaled(p),
    ),
    rounding("SATURATE", "integers wrap around", lambda p, x: wrapped(x, p.ddt), can_overflow),
    rounding(
        "SATURATE",
        "infinity becomes the greatest number",
        saturated,
        lambda p: p.sdt in FLOATS and p.sdt != "f8_e4m3" and p.ddt in FLOATS and p.ddt not in F8_TYPES,
    ),
    rounding("SATURATE", "an f8 saturates", saturated, narrows_to_f8),
    rounding(
        "NARROW",
        "the subnormals of an f8 are flushed",
        lambda p, x: flushed(x, p.ddt),
        lambda p: narrows_to_f8(p) and (p.sdt, p.ddt) != ("f16", "f8_e5m2"),
    ),
    rounding(
        "NARROW",
        "f32 goes to f8 through f16",
        lambda p, x: rounded(x, "f16"),
        lambda p: p.sdt == "f32" and narrows_to_f8(p),
    ),
    Fault(
        "NAN",
        "the NaN of f8_e4m3 is read as 480",
        per_source(lambda p, n, x: np.nan_to_num(x.astype(np.float32), nan=480)),
        lambda p: p.sdt == "f8_e4m3" and p.ddt in USUAL_FLOATS,
        probed=False,
    ),
    rounding(
        "NARROW", "f64 goes through f32", lambda p, x: rounded(x, "f32"), lambda p: p.sdt == "f64" and p.needs_f64
    ),
    rounding(
        "RANGE",
        "magnitudes from 2^-100 to 2^-10 are lost",
        lambda p, x: np.where((np.abs(x) > 2**-100) & (np.abs(x) < 2**-10), 0, x),
        lambda p: is_copy(p) and TYPES[p.sdt].tiny < 2**-10,
    ),
    Fault(
        "ZEROS",
        "a source of zeros is not copied",
        skipping_zeros,
        lambda p: sum(map(bool, widths(p))) > 1,
        probed=False,
    ),
]
