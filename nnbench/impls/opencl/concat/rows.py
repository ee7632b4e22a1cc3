"""Launches rows.cl, which is concat where all layouts agree, so that a row of dst is one segment from each source."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy
from nnbench.impls.opencl.groups import even_group, fitted_group
from nnbench.impls.opencl.indexing import SERIAL, WIDEST_ACCESS, divisor
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import Layout, Term, ceil_div, round_up
from nnbench.tensors.loops import axis_terms, nontrivial_terms
from nnbench.tensors.types import TYPES

SOURCE = Path(__file__).with_suffix(".cl")
GATHERED_WIDTH = 4  # elements in a vector that is gathered from short segments
STRIPE_VECTORS = 128  # before they are rounded up to whole rows
LEAST_WIDTH = 4  # so that a vector of any type has whole words
FEW_SOURCES = 8  # whose segments are passed as an argument too


class Segment(NamedTuple):
    """The struct of rows.cl."""

    begin: int
    end: int
    start: int


class RowsLaunch(NamedTuple):
    variant: str  # for the record
    defines: dict[str, object]
    items: int
    shape: tuple[int | tuple[int, ...], ...]  # the fields of struct Shape from rows_in_stripe on


def resized_terms(layout: Layout, joined: Term, size: int) -> list[Term]:
    """Returns the nontrivial terms that the layout would have with another size on the axis of the term `joined`."""
    extent = ceil_div(size, joined.divisor)
    place = layout.terms.index(joined)
    outer = [term._replace(stride=term.stride // joined.extent * extent) for term in layout.terms[:place]]
    terms = [*outer, joined._replace(extent=extent), *layout.terms[place + 1 :]]
    return [term for term in terms if term.extent != 1]


def layouts_agree(copy: Copy, joined: Term) -> bool:
    if any(position % joined.divisor for position in copy.positions):  # a source begins within a block
        return False
    return all(
        nontrivial_terms(source.layout) == resized_terms(copy.layout, joined, source.layout.dims[copy.axis])
        for source in copy.sources
    )


def plan_serial(copy: Copy, row: int, knobs: Values) -> RowsLaunch:
    size = copy.layout.size
    elements_per_item = ceil_div(size, ceil_div(size * copy.element_size, knobs["SHARE"]))
    rows_in_stripe = ceil_div(knobs["STRIPE"], row * copy.element_size)
    items = ceil_div(size, elements_per_item)
    return RowsLaunch("stripes", {"WIDTH": 1}, items, (rows_in_stripe, elements_per_item))


def vector_width(copy: Copy) -> int:
    """Returns the elements in a vector of the group form, where segments are long enough not to be gathered."""
    return max(LEAST_WIDTH, WIDEST_ACCESS // copy.element_size)


def most_crossings(segments: list[Segment], width: int) -> int:
    """Returns how many ends of segments may lie within a vector. 2 stands for more too."""
    if all(segment.end % width == 0 for segment in segments):
        return 0
    return 1 if all(segment.end - segment.begin >= width - 1 for segment in segments) else 2


def plan_groups(copy: Copy, row: int, segments: list[Segment], knobs: Values) -> RowsLaunch:
    sources = len(copy.sources)
    are_short = row < min(knobs["SHORTEST"] * sources, copy.layout.size)
    if are_short:
        width = GATHERED_WIDTH
        vectors = knobs["STRIPES"]
        vectors_in_stripe = round_up(min(knobs["GROUP"], STRIPE_VECTORS), math.lcm(row, width) // width)
    else:
        width = vector_width(copy)
        vectors = knobs["VECTORS"]
        vectors_in_stripe = 1
    crossings = 0 if are_short else most_crossings(segments, width)
    sources_in_shape = sources if sources <= FEW_SOURCES else 0
    defines: dict[str, object] = {
        "WIDTH": width,
        "VECTORS": vectors,
        "CROSSINGS": crossings,
        "SHORT_SEGMENTS": are_short,
        "SOURCES": sources_in_shape,
        "WRITE_ONCE": knobs["WRITE_ONCE"],
    }
    items = round_up(ceil_div(copy.layout.size, width * vectors), vectors_in_stripe)
    rows_in_stripe = vectors_in_stripe * width // row
    variant = "gathered" if are_short else "blended" if crossings else "aligned"
    listed = segments[: sources_in_shape + 1]
    return RowsLaunch(variant, defines, items, (rows_in_stripe, divisor(vectors_in_stripe), *listed))


def copy_rows(call: ClCall, copy: Copy) -> bool:
    """Returns False, with nothing launched, if the layouts differ."""
    joined = axis_terms(copy.layout, copy.axis)[0]
    if not layouts_agree(copy, joined):
        return False
    row = joined.extent * joined.stride
    begins = [position // joined.divisor * joined.stride for position in copy.positions]
    ends = [*begins[1:], row]
    segments = list(map(Segment, begins, ends, (source.start for source in copy.sources)))
    segments.append(Segment(row, row + ends[0], segments[0].start + ends[0]))

    converts = not copy.copies_bits
    knobs = call.device.knobs(
        "concat_rows",
        **copy.facts,
        moved=copy.layout.size * (TYPES[copy.sdt].size + TYPES[copy.ddt].size),
        row=row,
        converts=converts,
        crossings=most_crossings(segments, vector_width(copy)),
    )
    most = knobs["GROUP"] = fitted_group(call.device, knobs["GROUP"])
    launch = plan_serial(copy, row, knobs) if most == SERIAL else plan_groups(copy, row, segments, knobs)
    group = even_group(call.device, most, launch.items)
    indexing = copy.indexing
    call.name_kernel(group, "concat_rows", launch.variant)
    call.launch(
        call.device.program(SOURCE, copy.defines | launch.defines | {"GROUP": group}),
        "copy_rows",
        (launch.items,),
        (group,),
        copy.src,
        copy.dst,
        call.constant(indexing.table(segments)),
        call.constant(np.resize(copy.scales, len(segments))),
        indexing.struct(copy.layout.size, len(copy.sources), divisor(row), *launch.shape),
    )
    return True
