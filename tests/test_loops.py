"""Loop nests and addresses, against nests written out literally and against `Layout.address`."""

from itertools import product

import numpy as np
import pytest

from nnbench.tensors.arrays import location_of
from nnbench.tensors.layout import make_layout
from nnbench.tensors.loops import Loop, axis_offset, axis_terms, element_offsets, layout_loops, list_runs, merge_loops
from nnbench.tensors.tensor import aligned_bytes

DIMS = 3, 19, 2, 5
LAYOUTS = [
    *(make_layout(DIMS, tag) for tag in ("nchw", "nhwc", "yxfb", "nChw8c", "ABx2a16b", "ABcd4b3a2b")),
    make_layout(DIMS, "nChw8c", border=(0, 1, 2, 1)),
    make_layout(DIMS, "nchw", gap_axis=1),
]


def nest(loops):
    return [(loop.extent, *loop.strides) for loop in loops]


def walk(loops):
    """The offsets that a nest visits in its first tensor, in order."""
    outermost_first = [range(0, loop.extent * loop.stride, loop.stride) for loop in reversed(loops)]
    return [sum(offsets) for offsets in product(*outermost_first)]


def test_loops_merge_only_where_every_tensor_allows():
    loops = [Loop(5, (1, 1)), Loop(1, (77, 3)), Loop(4, (5, 5)), Loop(3, (20, 40)), Loop(2, (60, 120))]
    assert nest(merge_loops(loops)) == [(20, 1, 1), (6, 20, 40)]


def test_the_loops_of_some_axes_know_their_terms():
    loops = layout_loops(make_layout((2, 3, 4, 5), "nchw"), axes=(0, 2, 3))
    assert nest(loops) == [(20, 1), (2, 60)]
    assert [[term.axis for term in loop.terms] for loop in loops] == [[3, 2], [0]]


def test_a_padded_axis_can_be_kept_out_of_the_merging():
    layout = make_layout(DIMS, "nChw8c")
    assert nest(layout_loops(layout, range(4))) == [(720, 1)]
    assert nest(layout_loops(layout, range(4), unmerged_axes={1})) == [(8, 1), (10, 8), (3, 80), (3, 240)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_merged_loops_visit_each_stored_element_once_in_the_order_of_memory(layout):
    addresses = [layout.address(index) for index in np.ndindex(layout.padded_dims)]
    assert [layout.offset + offset for offset in walk(layout_loops(layout, range(4)))] == sorted(addresses)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_offsets_agree_with_the_layout(layout):
    offsets = element_offsets(layout, DIMS)
    assert offsets.shape == DIMS
    assert offsets.ravel().tolist() == [layout.address(index) for index in np.ndindex(DIMS)]


def test_an_index_past_the_end_does_not_wrap():
    channels = axis_terms(make_layout(DIMS, "nChw8c"), 1)
    assert [axis_offset(channels, index) for index in (7, 8, 23, 24)] == [7, 80, 167, 240]


def test_runs_cut_the_innermost_loop():
    runs = list_runs(100, [Loop(5, (2,)), Loop(2, (30,))], longest=3)
    assert runs.tolist() == [[100, 3, 0], [106, 2, 3], [130, 3, 5], [136, 2, 8]]


@pytest.mark.parametrize("alignment", [128, 2 << 20])
def test_allocations_are_aligned(alignment):
    block = aligned_bytes(1000, alignment, zeroed=True)
    assert location_of(block) % alignment == 0
    assert block.tolist() == [0] * 1000
