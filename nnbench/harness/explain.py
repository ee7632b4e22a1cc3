"""Where and how an output is wrong."""

from typing import NamedTuple

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.harness.compare import flattened, shares
from nnbench.harness.failure import Failure
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import SLAB, in_slabs
from nnbench.tensors.spec import TensorSpec

WORST_SHOWN = 5


class Place(NamedTuple):
    tensor: str
    indices: tuple[int, ...]


def ranges(places: Array) -> str:
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    shown = [f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:4]]
    return ", ".join(shown) + (", ..." if len(runs) > 4 else "")


def axis_pattern(wrong: Array, axis: int, name: str) -> str:
    """What the wrong elements share on one axis, unless chance would explain it."""
    size = wrong.shape[axis]
    places = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
    count = np.count_nonzero(wrong)
    if len(places) == size or (count > 1 and count < 2 * len(places) and places[-1] - places[0] >= len(places)):
        return ""
    if name == "step" and len(places) > 1 and places[0] + len(places) == size:
        return f"from step {places[0]} on"
    gaps = np.unique(np.diff(places))
    if len(places) > 2 and len(gaps) == 1 and gaps[0] > 1:
        return f"only one {name} in {gaps[0]}, from {places[0]}"
    return f"only {name}{'s' * (len(places) > 1)} {ranges(places)}"


def value_pattern(got: Array, want: Array, poison: int | None) -> str:
    """What the wrong values share."""
    if poison is not None and (got.view(np.uint8) == poison).all():
        return "never written"
    got, want = got.astype(np.float64), want.astype(np.float64)
    if np.isnan(got).all():
        return "all NaN"
    if np.isnan(want).all():
        return "a NaN was lost"
    if not got.any():
        return "all zero"
    ratios = got / want
    if len(got) > 3 and np.isfinite(ratios).all() and max(np.ptp(ratios), 5e-7) < 0.05 * abs(ratios[0] - 1):
        return f"all {np.median(ratios):.6g} times the expected value"
    return ""


def all_shares(got: Array, expected: Expected, type: str) -> Array:
    flat, whole, share = got.reshape(-1), flattened(expected, slice(None)), np.empty(got.size)

    def work(part: slice) -> None:
        share[part] = shares(flat[part], flattened(whole, part), type)

    in_slabs(work, got.size)
    return share


def explain(name: str, spec: TensorSpec, got: Array, expected: Expected, poison: int | None) -> tuple[Failure, Place]:
    """With the place of the worst element."""
    share = all_shares(got, expected, spec.type)
    places = np.flatnonzero(share > 1)
    sample = places[:: len(places) // SLAB + 1]
    axes = spec.axes or tuple(f"axis-{axis} position" for axis in range(got.ndim))
    patterns = [axis_pattern((share > 1).reshape(got.shape), axis, axes[axis]) for axis in range(got.ndim)]
    patterns.append(value_pattern(got.flat[sample], expected.value.flat[sample], poison))
    count = f"{len(places)} of {got.size} elements of {name} are wrong"
    worst, lines = [], []
    for _ in range(min(WORST_SHOWN, len(places))):
        index = tuple(map(int, np.unravel_index(place := share.argmax(), got.shape)))
        share[place] = 0
        have, want = float(got[index]), float(expected.value[index])
        bound = 0 if expected.bound is None else expected.bound[index]
        where = f"{name}[{','.join(map(str, index))}]"
        worst.append(Place(name, index))
        lines.append(f"{where}: got {have:.9g}, expected {want:.9g}, error {abs(have - want):.3g}, bound {bound:.3g}")
    return Failure("mismatch: " + "; ".join(filter(None, [count, *patterns])), "\n".join(lines)), worst[0]
