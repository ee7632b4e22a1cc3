"""The data of a primitive that brings none of its own. It knows the tensors, and nothing of the formula."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from numpy.random import Generator

from nnbench.drivers import patterns
from nnbench.drivers.base import Problem
from nnbench.drivers.fills import Seeds, edges, integers, landmarks, signed, sprinkle
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.slabs import SLAB
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import FLOATS, TYPES

Fill = Callable[[Generator, TensorSpec], Array]  # makes one float tensor for one run
# The magnitudes of ordinary data.
LEAST = 0.125
GREATEST = 3.0
GREATEST_INTEGER = 100
# A spike of the first height weighs about as much as a long line of small values, in an exponential or a square.
# The second one's exponential overflows f32.
SPIKE_HEIGHTS = (8.0, 200.0)
MOST_TURNS = 16  # runs that move the spikes along one axis of a small problem
# Powers of two by which ordinary data is multiplied, as far as its type goes. A large problem gets the first few.
# None puts squares near the end of f32, where it is a matter of order whether a right kernel overflows.
SCALE_EXPONENTS = (7, -9, 40, -5, 4, 12, -16, 22, -40, -70, 52, 100)
# Added to ordinary data, in units of the type's last whole number. They provoke cancellation.
OFFSET_SHARES = (-(2**-2), 2**-10, 2**-4, -(2**-7), -(2**-13), 2**-16)
LARGE_CONSTANT = 1177.7
LARGE_PROBLEM_RUNS = 3
PATTERNS = (*patterns.SILENCES, *patterns.LIKENESSES, patterns.ascending, patterns.descending, *patterns.MAGNITUDES)


def ordinary(rng: Generator, spec: TensorSpec, scale: float = 1) -> Array:
    if spec.type not in FLOATS:
        return integers(rng, spec.dims, spec.type, -GREATEST_INTEGER, GREATEST_INTEGER)
    facts = TYPES[spec.type]
    scale = min(max(scale, facts.tiny / LEAST), facts.greatest / (4 * GREATEST))
    return signed(rng, spec.dims, spec.type, scale * LEAST, scale * GREATEST)


def with_offset(rng: Generator, spec: TensorSpec, share: float) -> Array:
    return convert(ordinary(rng, spec).astype(np.float32) + share / TYPES[spec.type].unit, spec.type)


def far_below_zero(rng: Generator, spec: TensorSpec, scale: float) -> Array:
    """A max that starts from a finite number, or a mask that is one, loses to no element of this."""
    return -np.abs(ordinary(rng, spec, scale))


def with_spikes(rng: Generator, spec: TensorSpec, axis: int, turn: int, height: float) -> Array:
    """Give each line along an axis, counted from the end, one element that rules it."""
    values = ordinary(rng, spec, 1 / 8)
    if -axis > values.ndim or not values.size:
        return values
    lines = np.moveaxis(values, axis, -1)
    count = lines.size // lines.shape[-1]
    places = landmarks(rng, lines.shape[-1], count, start=turn * count).reshape(*lines.shape[:-1], 1)
    np.put_along_axis(lines, places, convert(height * rng.uniform(0.75, 1, places.shape), spec.type), -1)
    return values


def constant(rng: Generator, spec: TensorSpec, value: float) -> Array:
    return np.full(spec.dims, convert(value, spec.type))


def nearly_constant(rng: Generator, spec: TensorSpec) -> Array:
    """A few elements differ from all others in their last bit, which only a careful variance or difference shows."""
    values = constant(rng, spec, LARGE_CONSTANT)
    neighbour = convert([LARGE_CONSTANT * (1 + 2 * TYPES[spec.type].unit)], spec.type)
    sprinkle(rng, values, neighbour, 1 / max(1, *spec.dims))
    return values


def sprinkled(rng: Generator, spec: TensorSpec, specials: Callable[[str], list[float]], share: float = 0) -> Array:
    """By default there are so few special values that about half of the lines along any axis stay free of them."""
    values = ordinary(rng, spec)
    sprinkle(rng, values, convert(specials(spec.type), spec.type), share or 0.5 / max(1, *spec.dims))
    return values


def patterned(rng: Generator, spec: TensorSpec, axis: int, chosen: Sequence[patterns.Pattern]) -> Array:
    """Impose patterns on the lines along an axis, counted from the end. In a large tensor only some get one."""
    values = ordinary(rng, spec)
    if -axis <= values.ndim:
        lines = np.moveaxis(values, axis, -1)
        spared = patterns.spare_lines(lines, chosen) if values.size > SLAB else None
        patterns.impose(rng, lines, patterns.Span.of(spec.type), chosen, spared or None)
    return values


def long_axes(dims: tuple[int, ...]) -> list[int]:
    """Return the axes of more than one element, counted from the end, the last first."""
    return [axis for axis in range(-1, -len(dims) - 1, -1) if dims[axis] > 1]


def pattern_fills(dims: tuple[int, ...], is_small: bool) -> Iterator[Fill]:
    """Nothing tells which axis the formula reduces, so each gets its turn. A large problem's is the last."""
    axes = long_axes(dims)
    for axis in axes if is_small else axes[:1]:
        for turn in patterns.in_turns(PATTERNS, math.prod(dims) // dims[axis], MOST_TURNS if is_small else 1):
            yield partial(patterned, axis=axis, chosen=turn)


def sharp_fills(dims: tuple[int, ...], is_small: bool) -> Iterator[Fill]:
    for axis in long_axes(dims):
        lines = math.prod(dims) // dims[axis]
        turns_to_visit_edges = ceil_div(len(edges(dims[axis])), max(1, lines))
        for turn in range(min(turns_to_visit_edges, MOST_TURNS) if is_small else 1):
            for height in SPIKE_HEIGHTS:
                yield partial(with_spikes, axis=axis, turn=turn, height=height)


def extreme_fills(is_small: bool) -> Iterator[Fill]:
    runs = None if is_small else LARGE_PROBLEM_RUNS
    for exponent in SCALE_EXPONENTS[:runs]:
        yield partial(ordinary, scale=2.0**exponent)
    for share in OFFSET_SHARES[:runs]:
        yield partial(with_offset, share=share)
    yield partial(far_below_zero, scale=math.inf)
    if is_small:
        yield partial(ordinary, scale=0)  # as small as the type's normal numbers go
        yield partial(ordinary, scale=math.inf)


def special_fills(is_small: bool) -> Iterator[Fill]:
    yield partial(sprinkled, specials=lambda type: [0.0, -0.0, TYPES[type].tiny, -TYPES[type].tiny / 4], share=0.25)
    yield partial(sprinkled, specials=lambda type: [-np.inf])
    yield partial(sprinkled, specials=lambda type: [np.nan, -np.nan])
    yield nearly_constant
    if is_small:
        yield partial(sprinkled, specials=lambda type: [np.inf])
        yield partial(sprinkled, specials=lambda type: [-np.inf], share=0.5)  # as under a mask
        yield partial(sprinkled, specials=lambda type: [TYPES[type].greatest / 4, TYPES[type].least / 4])
        yield partial(constant, value=0)
        yield partial(constant, value=0.7)


def fixed_inputs(problem: Problem, rng: Generator) -> Arrays:
    return {name: ordinary(rng, spec) for name, spec in problem.inputs.items() if spec.role == "fixed"}


def generate(problem: Problem, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    """Fixed inputs and integers get ordinary data in every run, and the other inputs get the fill."""
    rng = seeds.fresh(fill)
    changing = {name: spec for name, spec in problem.inputs.items() if spec.role != "fixed"}
    largest = max((spec.dims for spec in changing.values()), key=math.prod, default=())
    is_small = math.prod(largest) <= SLAB
    fills: dict[str, Iterator[Fill]] = {
        "random": iter([ordinary]),
        "sharp": sharp_fills(largest, is_small),
        "extreme": chain(extreme_fills(is_small), pattern_fills(largest, is_small)),
        "special": special_fills(is_small),
    }
    # One fill has other fixed inputs, which shows a kernel that keeps them beyond a prepare.
    fixed = fixed_inputs(problem, rng) if fill == "special" else seeds.fixed(partial(fixed_inputs, problem))
    for make in fills[fill]:
        inputs = dict(fixed)
        for name, spec in changing.items():
            inputs[name] = make(rng, spec) if spec.type in FLOATS else ordinary(rng, spec)
        yield inputs
