"""Says where and how an output is wrong."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.harness.compare import flattened, shares
from nnbench.outcome import BEYOND_ANY_BOUND
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import FLOATS, TYPES

WORST_SHOWN = 5
RANGES_SHOWN = 4
CHANCE = 1e-3  # a pattern that is more likely than this is not told
TYPICAL_SAMPLE = 4096  # elements
KEPT = 2048  # wrong elements of each slab, from which their values' pattern is told
# Wrong values are a multiple of the expected ones if there are enough of them, and if their ratios, which f32 blurs,
# vary by less than a share of their distance from 1.
LEAST_RATIOS = 4
RATIO_BLUR = 5e-7
RATIO_SPREAD = 0.05


class Place(NamedTuple):
    tensor: str
    indices: tuple[int, ...]


class Explanation(NamedTuple):
    summary: str  # one line
    detail: str  # the worst elements
    worst: Place
    wrong_elements: int
    relative_error: float  # the worst that is finite, or 0
    cause: str  # what the wrong values share, if that holds for any problem


def ranges(places: Array) -> list[str]:
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    return [f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[: RANGES_SHOWN + 1]]


def is_by_chance(count: int, places: int, size: int) -> bool:
    """Tell whether so many elements, strewn at random along an axis, might well meet no more than so many places."""
    choices = math.lgamma(size + 1) - math.lgamma(places + 1) - math.lgamma(size - places + 1)
    return choices + count * math.log(places / size) > math.log(CHANCE)


def axis_pattern(wrong: Array, axis: int, name: str) -> str:
    """Say what the wrong elements share on one axis, unless chance would explain it."""
    size = wrong.shape[axis]
    places = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
    count = np.count_nonzero(wrong)
    has_gaps = places[-1] - places[0] >= len(places)
    if len(places) == size:
        return ""
    if name == "step" and len(places) > 1 and places[0] + len(places) == size:
        return f"from step {places[0]} on"
    gaps = np.unique(np.diff(places))
    is_scattered = has_gaps and is_by_chance(int(count), len(places), size)
    if len(places) > (3 if is_scattered else 2) and len(gaps) == 1 and gaps[0] > 1:
        return f"only one {name} in {gaps[0]}, from {places[0]}"
    if is_scattered:
        return ""
    if len(ranges(places)) > RANGES_SHOWN:
        return f"only {len(places)} of the {size} {name}s"
    return f"only {name}s {', '.join(ranges(places))}" if len(places) > 1 else f"only {name} {places[0]}"


def value_pattern(got: Array, want: Array, type: str, poison: int | None) -> str:
    """Say what the wrong values share, in words that fit any problem."""
    if poison is not None and (got.view(np.uint8) == poison).all():
        # Vector code can make the very NaN that is the poison.
        return "all NaN, or never written" if np.isnan(got.astype(np.float64)).all() else "never written"
    got = got.astype(np.float64)
    want = want.astype(np.float64)
    if np.isnan(got).all():
        return "all NaN"
    if np.isnan(want).all():
        return "a NaN was lost"
    if (got == want).all():
        return "the sign of 0 was lost"
    if np.isinf(want).all() and (np.abs(got) == TYPES[type].greatest).all():
        return "the greatest finite magnitude stands for infinity"
    if not np.isfinite(want).any():
        return "an infinity was lost" if np.isinf(want).all() else "NaN and infinity were lost"
    if np.isinf(got).all():
        return "all infinite"
    return "" if got.any() else "all zero"


def ratio_pattern(got: Array, want: Array) -> str:
    ratios = got.astype(np.float64) / want.astype(np.float64)
    if len(got) < LEAST_RATIOS or not (np.isfinite(ratios) & (ratios != 0)).all():
        return ""
    if max(np.ptp(ratios), RATIO_BLUR) < RATIO_SPREAD * abs(ratios[0] - 1):
        return f"all {np.median(ratios):.6g} times the expected value"
    return ""


def find_wrong(got: Array, expected: Expected, type: str) -> tuple[Array, Array]:
    """Return a mask of the wrong elements, and the flat places of the worst from each slab, worst first."""
    flat = got.reshape(-1)
    whole = flattened(expected, slice(None))
    wrong = np.empty(got.size, bool)

    def work(slab: slice) -> tuple[Array, Array]:
        share = shares(flat[slab], flattened(whole, slab), type)
        places = np.flatnonzero(np.greater(share, 1, out=wrong[slab]))
        if len(places) > KEPT:
            places = np.sort(places[np.argpartition(-share[places], KEPT)[:KEPT]])
        return slab.start + places, share[places]

    places, used = map(np.concatenate, zip(*in_slabs(work, got.size), strict=True))
    return wrong.reshape(got.shape), places[np.argsort(-used, kind="stable")]


def relative_error(got: Array, want: Array, all_wanted: Array) -> float:
    """Return the worst finite error, over its own right value or a typical one, whichever is larger."""
    sample = np.abs(all_wanted.flat[:: all_wanted.size // TYPICAL_SAMPLE | 1].astype(np.float64))
    ordinary = sample[np.isfinite(sample) & (sample > 0)]
    typical = np.median(ordinary) if ordinary.size else 1
    want = want.astype(np.float64)
    errors = np.abs(got.astype(np.float64) - want) / np.maximum(np.abs(want), typical)
    return min(float(errors.max(initial=0, where=np.isfinite(errors))), BEYOND_ANY_BOUND)


def comparison(have: float, want: float, bound: float, type: str) -> str:
    """Show a wrong element with enough digits to tell it from the right one."""
    digits = 9 if type in FLOATS and f"{have:.9g}" != f"{want:.9g}" else 12
    values = f"got {have:.{digits}g}, expected {want:.{digits}g}"
    if have == want:
        return f"{values}; a copy has to keep the sign of 0"
    if not math.isfinite(have - want):
        return values
    error = abs(have - want)
    if not bound:
        return f"{values} exactly, error {error:.3g}"
    return f"{values}, error {error:.3g}, bound {bound:.3g}"


def explain(name: str, spec: TensorSpec, got: Array, expected: Expected, poison: int | None) -> Explanation:
    wrong, places = find_wrong(got, expected, spec.type)
    axes = spec.axes or tuple(f"axis-{axis} position" for axis in range(got.ndim))
    patterns = [axis_pattern(wrong, axis, axes[axis]) for axis in range(got.ndim)]
    wrong_values = got.flat[places]
    right_values = expected.value.flat[places]
    cause = value_pattern(wrong_values, right_values, spec.type, poison)
    patterns.append(cause or ratio_pattern(wrong_values, right_values))
    wrong_count = int(np.count_nonzero(wrong))
    count = f"{wrong_count} of {got.size} elements of {name} are wrong"
    worst = [tuple(map(int, np.unravel_index(place, got.shape))) for place in places[:WORST_SHOWN]]
    lines = []
    for index in worst:
        bound = 0 if expected.bound is None else expected.bound[index]
        where = f"{name}[{','.join(map(str, index))}]"
        lines.append(f"{where}: {comparison(float(got[index]), float(expected.value[index]), bound, spec.type)}")
    return Explanation(
        summary="; ".join(filter(None, [count, *patterns])),
        detail="\n".join(lines),
        worst=Place(name, worst[0]),
        wrong_elements=wrong_count,
        relative_error=relative_error(wrong_values, right_values, expected.value),
        cause=cause,
    )
