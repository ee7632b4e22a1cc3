"""Concat where all layouts agree: each row of dst is one contiguous segment from each source."""

import math
from pathlib import Path
from typing import NamedTuple

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import divisor, real_terms
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import Layout, Term, ceil_div, round_up

VECTOR_BYTES = 16
SHORT_WIDTH = 4  # elements
FEW = 4  # segments that are passed as arguments too


def resized(layout: Layout, joined: Term, size: int) -> list[Term]:
    """The real terms that the layout would have with another size on the axis of its term `joined`."""
    extent, split = ceil_div(size, joined.divisor), layout.terms.index(joined)
    outer = [term._replace(stride=term.stride // joined.extent * extent) for term in layout.terms[:split]]
    return [term for term in (*outer, joined._replace(extent=extent), *layout.terms[split + 1 :]) if term.extent != 1]


class Segment(NamedTuple):
    begin: int
    end: int
    start: int
    size: int


class Plan(NamedTuple):
    defines: dict[str, object]
    items: int
    shape: tuple[int | tuple[int, ...], ...]  # the end of struct Shape


def plan_serial(copy: Copy, row: int, knobs: Values) -> Plan:
    size = copy.layout.size
    share = ceil_div(size, ceil_div(size * copy.element_size, knobs["SHARE"]))
    return Plan({"WIDTH": 1}, ceil_div(size, share), (ceil_div(knobs["STRIPE"], row * copy.element_size), share))


def plan_groups(copy: Copy, row: int, segments: list[Segment], knobs: Values) -> Plan:
    short = row < min(knobs["SHORTEST"] * len(segments), copy.layout.size)
    width, vectors = (SHORT_WIDTH, knobs["STRIPES"]) if short else (VECTOR_BYTES // copy.element_size, knobs["VECTORS"])
    stripe = round_up(knobs["GROUP"], row // math.gcd(row, width)) if short else 1  # in vectors
    aligned = math.gcd(*(segment.end for segment in segments)) % width == 0
    items = round_up(ceil_div(copy.layout.size, width * vectors), stripe)
    defines: dict[str, object] = {"WIDTH": width, "VECTORS": vectors, "ALL_ALIGNED": aligned, "SHORT": short}
    few = [*segments, *[Segment(row, row, 0, 0)] * FEW][:FEW]
    return Plan(defines | {"FEW": FEW}, items, (stripe * width // row, divisor(stripe), *few))


def copy_rows(call: ClCall, copy: Copy) -> bool:
    """False, with nothing launched, where the layouts differ."""
    layout, parts, indexing = copy.layout, copy.parts, copy.indexing
    joined = next(term for term in layout.terms if term.axis == copy.axis)
    if any(position % joined.divisor for position in copy.positions) or any(
        real_terms(part.layout) != resized(layout, joined, part.layout.dims[copy.axis]) for part in parts
    ):
        return False
    row = joined.extent * joined.stride
    begins = [position // joined.divisor * joined.stride for position in copy.positions]
    segments = [
        Segment(begin, end, part.start, part.layout.size)
        for begin, end, part in zip(begins, [*begins[1:], row], parts, strict=True)
    ]
    knobs = call.device.knobs("concat_rows", elements=layout.size, size=copy.element_size, row=row)
    group = knobs["GROUP"] = fitted_group(call.device, knobs["GROUP"])
    plan = plan_serial(copy, row, knobs) if group == 1 else plan_groups(copy, row, segments, knobs)
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), copy.defines | plan.defines | {"GROUP": group}),
        "copy_rows",
        (plan.items,),
        (group,),
        copy.src,
        copy.dst,
        call.constant(indexing.table(segments)),
        call.constant(copy.scales),
        indexing.struct(layout.size, len(parts), divisor(row), *plan.shape),
    )
    return True
