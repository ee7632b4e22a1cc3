"""Any axes of any layout as groups of results, and runs of elements that go into each."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.boxes import Box, Loop, axis_terms, copy_boxes, other_loops, pieces
from nnbench.impls.numba.contract.totals import MOST_COLUMNS, MOST_ROWS, ROWS_AT_ONCE, WIDE
from nnbench.impls.numba.kernel import table
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term, ceil_div, round_up

LONGEST_RUN = 1 << 15  # elements
CRUMB = 16  # contiguous elements


class Tables(NamedTuple):
    by_columns: bool
    groups: Pointer
    runs: Pointer
    results: int
    stride: int
    folds: int


def reduced_boxes(layout: Layout, axes: Dims) -> list[Box]:
    """The elements that go into the first result. There are several boxes where a block is only partly filled."""
    reduced = replace(layout, dims=tuple(size if axis in axes else 1 for axis, size in enumerate(layout.dims)))
    return list(copy_boxes(reduced, reduced, (0,) * len(layout.dims)))


def led_by(stride: int, loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """With the loop of that stride first, or else one of a single turn."""
    leading = [loop for loop in loops if loop.source == stride]
    return (*(leading or [Loop(1, stride, stride)]), *(loop for loop in loops if loop.source != stride))


def in_order(runs: list[Array]) -> Array:
    joined = np.concatenate(runs) if runs else np.zeros((1, 3), int)
    return joined[np.argsort(joined[:, 0], kind="stable")] if len(runs) > 1 else joined


def row_tables(kept: tuple[Loop, ...], boxes: list[Box]) -> tuple[Array, Array, int, int]:
    kept, runs = kept or (Loop(1, 0, 0),), in_order([pieces(b.source, led_by(1, b.loops), LONGEST_RUN) for b in boxes])
    most = min(MOST_ROWS, round_up(ceil_div(LONGEST_RUN, max(1, runs[0, 1])), 16))
    return pieces(0, kept, most), runs, kept[0].source, 1


def column_tables(kept: tuple[Loop, ...], boxes: list[Box]) -> tuple[Array, Array, int, int]:
    columns, stride = kept[0].extent, boxes[0].loops[0].source if boxes and boxes[0].loops else 0
    nests = [led_by(stride, box.loops) for box in boxes]
    folds = WIDE // math.gcd(columns, WIDE) if stride == columns < 2 * WIDE else 1
    while folds > 1 and (
        folds * columns > MOST_COLUMNS
        or 16 * folds > nests[0][0].extent
        or (columns % 16 == 0 and nests[0][0].extent < 256)
    ):
        folds //= 2
    most = folds * max(4 * ROWS_AT_ONCE, LONGEST_RUN // (folds * columns))
    runs = in_order([pieces(box.source, nest, most) for box, nest in zip(boxes, nests, strict=True)])
    runs[:, 2] = 0
    if folds > 1:  # the rows that are left over make one last row, which is not full
        rest = runs[runs[:, 1] % folds > 0]
        left = rest[:, 1] % folds
        runs[:, 1] //= folds
        runs = in_order(
            [runs, np.stack([rest[:, 0] + (rest[:, 1] - left) * stride, left > 0, (folds - left) * columns], 1)]
        )
    even = round_up(ceil_div(columns, ceil_div(columns, MOST_COLUMNS)), WIDE)
    return pieces(0, kept, even), runs, stride * folds, folds


@lru_cache(maxsize=64)
def tables_for(layout: Layout, axes: Dims) -> Tables:
    kept, boxes = other_loops(layout, axes), reduced_boxes(layout, axes)
    by_columns = not any(loop.source == 1 for box in boxes for loop in box.loops)
    groups, runs, stride, folds = column_tables(led_by(1, kept), boxes) if by_columns else row_tables(kept, boxes)
    return Tables(by_columns, table(groups), table(runs), math.prod(loop.extent for loop in kept), stride, folds)


@lru_cache(maxsize=1024)
def early_axes(layout: Layout, axes: Dims) -> Dims:
    """Where the innermost axes come in crumbs, the outer ones are best reduced first, over whole vectors."""
    kept, boxes = other_loops(layout, axes), reduced_boxes(layout, axes)
    contiguous = kept[:1] if kept and kept[0].source == 1 else [led_by(1, box.loops)[0] for box in boxes]
    if all(loop.extent > CRUMB for loop in contiguous) or all(len(box.loops) < 2 for box in boxes):
        return ()
    early = tuple(axis for axis in axes if min(term.stride for term in axis_terms(layout, axis)) >= CRUMB)
    return early if math.prod(layout.dims[axis] for axis in early) >= 4 and len(early) < len(axes) else ()


@lru_cache(maxsize=1024)
def result_layout(source: Layout, axes: Dims) -> Layout:
    terms, stride = [], 1
    for term in reversed(source.terms):
        if term.axis not in axes:
            terms.append(term._replace(stride=stride))
            stride *= term.extent
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(source.dims))
    return Layout(dims, (*(Term(axis, 1, 1, 0) for axis in axes), *reversed(terms)), 0, stride)
