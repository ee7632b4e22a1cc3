"""Operations across lanes: splitting, transposing, and horizontal reductions."""

from collections.abc import Callable, Sequence

from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import BITS, Value

Combine = Callable[[Value, Value], Value]
SEGMENT_BITS = 128  # on every processor, shuffles are fastest within an aligned segment of this size


@traced
def split(value: Value, lanes: int) -> list[Value]:
    """Cut a vector into vectors of so many lanes."""
    if value.lanes == lanes:
        return [value]
    return [value.shuffle(range(start, start + lanes)) for start in range(0, value.lanes, lanes)]


@traced
def concatenate(vectors: Sequence[Value]) -> Value:
    """Join vectors of one type. Their number must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low = concatenate(vectors[:half])
    high = concatenate(vectors[half:])
    return low.shuffle(range(2 * low.lanes), high)


def unpack(a: Value, b: Value, width: int, segment: int) -> tuple[Value, Value]:
    """Interleave two vectors as x86's unpcklps and unpckhps do, for any sizes.

    Within each `segment` of lanes, the first result alternates `width` lanes of a and of b from the segment's low
    half, and the second does so from its high half.
    """

    def indices(half: int) -> list[int]:
        result: list[int] = []
        for start in range(half, a.lanes, segment):
            for first in range(start, start + segment // 2, width):
                result += range(first, first + width)
                result += range(a.lanes + first, a.lanes + first + width)
        return result

    return a.shuffle(indices(0), b), a.shuffle(indices(segment // 2), b)


def transpose(rows: Sequence[Value], convert: Callable[[Value], Value], element: str) -> list[Value]:
    """Return the columns of a matrix, which `convert` turns into `element` on the way.

    Both sides must be powers of two, and a converted row must fit a segment. The rows are packed into wide vectors
    first, so that `convert` works on whole registers. Each segment of those vectors then belongs to one group of rows,
    and log2(rows in a group) perfect shuffles transpose all the groups at once.
    """
    row_lanes = rows[0].lanes
    segment = min(SEGMENT_BITS // BITS[element], len(rows) * row_lanes)
    rows_per_group = min(segment, len(rows))
    rows_per_segment = segment // row_lanes
    groups = [rows[first : first + rows_per_group] for first in range(0, len(rows), rows_per_group)]
    vectors = [
        convert(concatenate([row for group in groups for row in group[first : first + rows_per_segment]]))
        for first in range(0, rows_per_group, rows_per_segment)
    ]
    for _ in range(rows_per_group.bit_length() - 1):
        vectors = perfect_shuffle(vectors, segment)
    return [column for vector in vectors for column in split(vector, len(rows))]


def perfect_shuffle(vectors: list[Value], segment: int) -> list[Value]:
    """Interleave the first half of the vectors with the second half, within each segment."""
    if len(vectors) == 1:
        low, high = split(vectors[0], segment // 2)
        return [concatenate(unpack(low, high, 1, segment // 2))]
    half = len(vectors) // 2
    pairs = zip(vectors[:half], vectors[half:], strict=True)
    return [vector for a, b in pairs for vector in unpack(a, b, 1, segment)]


def reduce_lanes(value: Value, combine: Combine, lanes: int = 1) -> Value:
    """Reduce horizontally: combine the two halves of a vector until only `lanes` are left."""
    while value.lanes > lanes:
        value = combine(*split(value, value.lanes // 2))
    return value


def reduce_each(vectors: Sequence[Value], combine: Combine) -> Value:
    """Reduce many vectors horizontally at once. Lane n of the result is the reduction of vector n.

    This is a transpose that combines pairs of vectors at each level. With v vectors of more than v lanes, each run of
    v lanes is reduced by itself, into the same run of the result.
    """
    segment_lanes = SEGMENT_BITS // BITS[vectors[0].element]
    count = len(vectors)
    width = 1
    while len(vectors) > 1:
        segment = max(2 * width, min(count, segment_lanes))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [combine(*unpack(a, b, width, segment)) for a, b in pairs]
        width *= 2
    return vectors[0]
