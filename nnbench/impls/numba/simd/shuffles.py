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


def transpose(rows: Sequence[Value], change: Callable[[Value], Value], element: str) -> list[Value]:
    """A power of two of rows, each of at most 128 bits once `change` has made them of that element.

    They are packed first, so that `change` works on whole registers. Then each 128 bits hold a square or a strip of
    their own, whose rows become columns in as many perfect shuffles as their number has bits.
    """
    span, height = min(128 // BITS[element], len(rows) * rows[0].lanes), rows[0].lanes
    side, packed = min(span, len(rows)), span // height
    strips = [rows[first : first + side] for first in range(0, len(rows), side)]
    vectors = [
        change(join([row for strip in strips for row in strip[first : first + packed]]))
        for first in range(0, side, packed)
    ]
    for _ in range(side.bit_length() - 1):
        half = len(vectors) // 2
        if half:
            vectors = [
                v for pair in zip(vectors[:half], vectors[half:], strict=True) for v in interleave(*pair, 1, span)
            ]
        else:
            low, high = split(vectors[0], span // 2)
            vectors = [join(interleave(low, high, 1, span // 2))]
    return [column for vector in vectors for column in split(vector, len(rows))]


def fold_each(rows: Sequence[Value], combine: Combine) -> Value:
    """Lane n of the result is the fold of vector n: a transpose that halves its vectors at each stage.

    With fewer vectors than lanes, that holds within each run of as many lanes as there are vectors.
    """
    for stage in range(len(rows).bit_length() - 1):
        unit = 1 << stage  # most stages stay within 128 bits, where every host shuffles fastest
        span = max(2 * unit, min(len(rows) << stage, 128 // BITS[rows[0].element]))
        rows = [combine(*interleave(a, b, unit, span)) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]
