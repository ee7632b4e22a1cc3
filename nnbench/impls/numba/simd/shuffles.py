"""Operations across lanes."""

from collections.abc import Callable, Sequence

from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import BITS, Value

Combine = Callable[[Value, Value], Value]


@traced
def split(value: Value, lanes: int) -> list[Value]:
    if value.lanes == lanes:
        return [value]
    return [value.pick(range(start, start + lanes)) for start in range(0, value.lanes, lanes)]


@traced
def join(pieces: Sequence[Value]) -> Value:
    """A power of two of vectors as one."""
    if len(pieces) == 1:
        return pieces[0]
    low, high = join(pieces[: len(pieces) // 2]), join(pieces[len(pieces) // 2 :])
    return low.pick(range(2 * low.lanes), high)


def fold(value: Value, combine: Combine, lanes: int = 1) -> Value:
    """Combines halves until `lanes` are left."""
    while value.lanes > lanes:
        value = combine(*split(value, value.lanes // 2))
    return value


def interleave(a: Value, b: Value, unit: int, span: int) -> tuple[Value, Value]:
    """In each `span` of lanes, runs of `unit` lanes from a and b in turn: from the low half, and from the high."""

    def places(half: int) -> list[int]:
        runs = (start + half + run for start in range(0, a.lanes, span) for run in range(0, span // 2, unit))
        return [run + source + lane for run in runs for source in (0, a.lanes) for lane in range(unit)]

    return a.pick(places(0), b), a.pick(places(span // 2), b)


def transposing_stages(value: Value) -> list[tuple[int, int]]:
    """The unit and span of each stage. Most stay within 128 bits, where every host shuffles fastest."""
    units = [1 << stage for stage in range(value.lanes.bit_length() - 1)]
    return [(unit, max(2 * unit, min(value.lanes, 128 // BITS[value.element]))) for unit in units]


@traced
def transpose(rows: Sequence[Value]) -> list[Value]:
    """As many vectors as each has lanes."""
    count = len(rows)
    # Each vector travels with the column that its first lane holds.
    groups = [[(row, 0)] for row in rows]
    for unit, span in transposing_stages(rows[0]):
        step = span // 2 // unit if span > 2 * unit or span * BITS[rows[0].element] <= 128 else unit
        groups = [
            [
                (half, column + high * step)
                for (a, column), (b, _) in zip(upper, lower, strict=True)
                for high, half in enumerate(interleave(a, b, unit, span))
            ]
            for upper, lower in zip(groups[::2], groups[1::2], strict=True)
        ]
    columns = {column: vector for vector, column in groups[0]}
    return [columns[column] for column in range(count)]


def fold_each(rows: Sequence[Value], combine: Combine) -> Value:
    """Lane n of the result is the fold of vector n: a transpose that halves its vectors at each stage."""
    for unit, span in transposing_stages(rows[0]):
        rows = [combine(*interleave(a, b, unit, span)) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]
