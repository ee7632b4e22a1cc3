"""Concat where all layouts agree: each row of dst is one contiguous segment from each source."""

import math
from pathlib import Path

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy
from nnbench.impls.opencl.indexing import divisor, real_terms
from nnbench.tensors.layout import Layout, Term, ceil_div

SHORT_WIDTH = 4


def resized(layout: Layout, joined: Term, size: int) -> list[Term]:
    """The real terms that the layout would have with another size on the axis of its term `joined`."""
    extent, split = ceil_div(size, joined.divisor), layout.terms.index(joined)
    outer = [term._replace(stride=term.stride // joined.extent * extent) for term in layout.terms[:split]]
    return [term for term in (*outer, joined._replace(extent=extent), *layout.terms[split + 1 :]) if term.extent != 1]


def copy_rows(call: ClCall, copy: Copy) -> bool:
    """False, with nothing launched, where the layouts differ or the segments are too short for the serial form."""
    layout, parts, indexing = copy.layout, copy.parts, copy.indexing
    joined = next(term for term in layout.terms if term.axis == copy.axis)
    if any(position % joined.divisor for position in copy.positions) or any(
        real_terms(part.layout) != resized(layout, joined, part.layout.dims[copy.axis]) for part in parts
    ):
        return False
    row = joined.extent * joined.stride
    knobs = call.device.knobs("concat_rows", elements=layout.size, size=copy.element_size, row=row)
    group, short = knobs["GROUP"], row < knobs["SHORTEST"] * len(parts) and row < layout.size
    if short and group == 1:
        return False
    width, vectors = (
        (SHORT_WIDTH, knobs["STRIPES"]) if short else (min(16, knobs["BYTES"] // copy.element_size), knobs["VECTORS"])
    )
    period = row // math.gcd(row, width)  # in vectors
    stripe = ceil_div(group, period) * period if short else 1
    begins = [position // joined.divisor * joined.stride for position in copy.positions]
    segments = [
        (begin, end, part.start, part.layout.size)
        for begin, end, part in zip(begins, [*begins[1:], row], parts, strict=True)
    ]
    aligned = group > 1 and math.gcd(row, *begins) % width == 0
    defines = copy.defines | {
        "GROUP": group,
        "WIDTH": width,
        "VECTORS": vectors,
        "ALL_ALIGNED": aligned,
        "SHORT": short,
    }
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), defines),
        "copy_rows",
        (ceil_div(layout.size, width * vectors * stripe) * stripe,),
        (group,),
        copy.src,
        copy.dst,
        call.constant(indexing.table(segments)),
        call.constant(copy.scales),
        indexing.struct(layout.size, len(parts), stripe * width // row, divisor(row), divisor(stripe)),
    )
    return True
