"""What an output must be: the reference's value, and how far from it each element may lie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import Bounded, Stored
from nnbench.numerics.rounding import stored_bound
from nnbench.numerics.value import Formula, evaluate
from nnbench.numerics.worst_case import WorstCase
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F8_TYPES, F32_UNIT, FLOATS, TYPES


class Expected(NamedTuple):
    value: Array
    bound: Array | None = None  # None: `value` is in the output's type, and has to be met exactly
    copied: bool = False  # no arithmetic was done, so subnormals and the sign of zero must survive too
    overflow: Array | None = None  # the `Special` numbers that are right too, since an overflow leads to them
    # The rest is for allowances alone.
    unjudged: Array | None = None  # a mask
    also: tuple["Expected", ...] = ()  # an element is right too if it is right by one of these
    modulus: int = 0  # of an integer that may wrap around
    floor: Array | None = None  # no smaller magnitude is right, even where the bound is infinite

    def full_bound(self) -> Array:
        return np.zeros(self.value.shape) if self.bound is None else self.bound

    def part(self, select: Callable[[Array], Array]) -> "Expected":
        """Select the same elements of each array."""
        return Expected(
            select(self.value),
            None if self.bound is None else select(self.bound),
            self.copied,
            None if self.overflow is None else select(self.overflow),
            None if self.unjudged is None else select(self.unjudged),
            tuple(other.part(select) for other in self.also),
            self.modulus,
            None if self.floor is None else select(self.floor),
        )


Results = dict[str, Expected]  # by output


def loosens_rounding(type: str, accuracy: Accuracy) -> bool:
    """Whether an allowance gives a result another way into its type."""
    if type in F8_TYPES:
        return accuracy.saturate
    return type not in FLOATS and (accuracy.truncate or accuracy.wrap or accuracy.ints_as_f32)


def loose_integers(value: Array, error: Array, accuracy: Accuracy) -> tuple[Array, Array]:
    """Return the centre and the half width of the integers that a result may become, before any saturation."""
    if accuracy.ints_as_f32:
        error = error + np.where(np.abs(value) * F32_UNIT > 1, np.abs(value) * F32_UNIT, 0)
    low = np.rint(value - error)
    high = np.rint(value + error)
    if accuracy.truncate:
        low = np.minimum(low, np.trunc(value - error))
        high = np.maximum(high, np.trunc(value + error))
    return (low + high) / 2, (high - low) / 2


class Output:
    """Gathers what is expected of an output from slabs of its result, and allows for the last rounding."""

    def __init__(self, shape: tuple[int, ...], type: str, accuracy: Accuracy) -> None:
        self.type = type
        self.accuracy = accuracy
        self.value = np.empty(shape)
        self.bound = np.empty(shape)
        self.overflows: list[tuple[Any, Array]] = []  # each with its slab
        self.loose = (np.empty(shape), np.empty(shape)) if loosens_rounding(type, accuracy) else None

    def put(self, slab: Any, result: Bounded) -> None:
        error = result.error()
        self.value[slab], self.bound[slab] = stored_bound(result.value, error, self.type)
        if result.overflow is not None:
            self.overflows.append((slab, result.overflow))
        if self.loose and self.type in F8_TYPES:
            saturated = result.value.clip(TYPES[self.type].least, TYPES[self.type].greatest)
            self.loose[0][slab], self.loose[1][slab] = stored_bound(saturated, error, self.type)
        elif self.loose:
            self.loose[0][slab], self.loose[1][slab] = loose_integers(result.value, error, self.accuracy)
        if self.accuracy.ints_as_f32 and self.type == "s32":
            # The greatest s32 is no f32, so a kernel saturates at the f32 below it.
            bound = self.bound[slab]
            is_saturated = self.value[slab] == TYPES["s32"].greatest
            self.bound[slab] = np.where(is_saturated, np.maximum(bound, TYPES["s32"].greatest * F32_UNIT), bound)

    def expected(self, dims: tuple[int, ...]) -> Expected:
        overflow = np.zeros(self.value.shape, np.uint8) if self.overflows else None
        for slab, flags in self.overflows:
            assert overflow is not None
            overflow[slab] = flags
        modulus = 2 ** (8 * TYPES[self.type].size) if self.accuracy.wrap and self.type not in FLOATS else 0
        also = (Expected(*self.loose, modulus=modulus),) if self.loose else ()
        return Expected(self.value, self.bound, overflow=overflow, also=also).part(lambda array: array.reshape(dims))


def expected_of(result: Stored | Bounded, type: str, accuracy: Accuracy) -> Expected:
    """Allow for the last rounding of a result, to its tensor's type."""
    is_loose = loosens_rounding(type, accuracy)
    if isinstance(result, Stored):
        if not is_loose or (result.type == type and type in F8_TYPES):
            return Expected(convert(result.value, type), copied=result.type == type)
        result = Bounded(result.value.astype(np.float64))
    errors = result.optional_error()
    if not is_loose and result.overflow is None and (errors is None or not errors.any()):
        return Expected(convert(result.value, type))
    value = result.value.ravel()
    error = None if errors is None else errors.ravel()
    flags = None if result.overflow is None else result.overflow.ravel()
    output = Output(value.shape, type, accuracy)

    def work(slab: slice) -> None:
        absolute = None if error is None else error[slab]
        output.put(slab, Bounded(value[slab], absolute=absolute, overflow=None if flags is None else flags[slab]))

    in_slabs(work, value.size)
    return output.expected(result.value.shape)


@np.errstate(all="ignore")
def worst_case(formula: Formula, problem: Problem, inputs: Arrays, accuracy: Accuracy) -> dict[str, Expected]:
    """Derive the bounds from the formula, operation by operation."""
    results = evaluate(formula, problem, inputs, WorstCase(accuracy))
    if results.keys() != problem.outputs.keys():
        raise ValueError(f"the formula gives {', '.join(results)}, but the outputs are {', '.join(problem.outputs)}")
    for name, spec in problem.outputs.items():
        if results[name].value.shape != spec.dims:
            raise ValueError(f"the formula gives {name} the shape {results[name].value.shape}, not {spec.dims}")
    return {name: expected_of(results[name], spec.type, accuracy) for name, spec in problem.outputs.items()}
