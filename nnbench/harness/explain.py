"""Says where and how an output is wrong."""

from typing import NamedTuple

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.harness.compare import flattened, shares
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.spec import TensorSpec

WORST_SHOWN = 5
RANGES_SHOWN = 4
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


def ranges(places: Array) -> str:
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    shown = [f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:RANGES_SHOWN]]
    return ", ".join(shown) + (", ..." if len(runs) > RANGES_SHOWN else "")


def axis_pattern(wrong: Array, axis: int, name: str) -> str:
    """Say what the wrong elements share on one axis, unless chance would explain it."""
    size = wrong.shape[axis]
    places = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
    count = np.count_nonzero(wrong)
    has_gaps = places[-1] - places[0] >= len(places)
    is_scattered = 1 < count < 2 * len(places) and has_gaps
    if len(places) == size or is_scattered:
        return ""
    if name == "step" and len(places) > 1 and places[0] + len(places) == size:
        return f"from step {places[0]} on"
    gaps = np.unique(np.diff(places))
    if len(places) > 2 and len(gaps) == 1 and gaps[0] > 1:
        return f"only one {name} in {gaps[0]}, from {places[0]}"
    return f"only {name}s {ranges(places)}" if len(places) > 1 else f"only {name} {places[0]}"


def value_pattern(got: Array, want: Array, poison: int | None) -> str:
    """Say what the wrong values share."""
    if poison is not None and (got.view(np.uint8) == poison).all():
        return "never written"
    got = got.astype(np.float64)
    want = want.astype(np.float64)
    if np.isnan(got).all():
        return "all NaN"
    if np.isnan(want).all():
        return "a NaN was lost"
    if not got.any():
        return "all zero"
    ratios = got / want
    if len(got) < LEAST_RATIOS or not np.isfinite(ratios).all():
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


def explain(name: str, spec: TensorSpec, got: Array, expected: Expected, poison: int | None) -> Explanation:
    wrong, places = find_wrong(got, expected, spec.type)
    axes = spec.axes or tuple(f"axis-{axis} position" for axis in range(got.ndim))
    patterns = [axis_pattern(wrong, axis, axes[axis]) for axis in range(got.ndim)]
    patterns.append(value_pattern(got.flat[places], expected.value.flat[places], poison))
    wrong_count = int(np.count_nonzero(wrong))
    count = f"{wrong_count} of {got.size} elements of {name} are wrong"
    worst = [tuple(map(int, np.unravel_index(place, got.shape))) for place in places[:WORST_SHOWN]]
    lines = []
    for index in worst:
        have = float(got[index])
        want = float(expected.value[index])
        bound = 0 if expected.bound is None else expected.bound[index]
        where = f"{name}[{','.join(map(str, index))}]"
        lines.append(f"{where}: got {have:.9g}, expected {want:.9g}, error {abs(have - want):.3g}, bound {bound:.3g}")
    return Explanation(
        "; ".join(filter(None, [count, *patterns])), "\n".join(lines), Place(name, worst[0]), wrong_count
    )
