"""Launches bundles.cl, which is concat between layouts that need no transpose."""

import math
from pathlib import Path

import numpy as np

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy
from nnbench.impls.opencl.concat.table import Table
from nnbench.impls.opencl.groups import even_group, fitted_group
from nnbench.impls.opencl.indexing import SERIAL, divisor
from nnbench.tensors.layout import ceil_div

SOURCE = Path(__file__).with_suffix(".cl")
USUAL_WIDTH = 4  # wider vectors spread a warp's loads over too many cache lines


def launch_bundles(call: ClCall, copy: Copy, table: Table, *variant: str) -> bool:
    """Returns False, with nothing launched, if the knobs leave the copy to lines.cl."""
    along, batch, lines, scales = table
    if along.target_stride == 1:
        return False
    gaps = np.flatnonzero(np.diff(table.dst_offsets) != 1) + 1
    bundle = math.gcd(len(lines), np.gcd.reduce(gaps))
    aligned = math.gcd(bundle, np.gcd.reduce(table.dst_offsets[::bundle]), along.target_stride, batch.target_stride)
    knobs = call.device.knobs(
        "concat_bundles",
        **copy.facts,
        bundle=bundle,
        width=math.gcd(aligned, USUAL_WIDTH),
        transposes=1 in along.strides,
        transposed=round(100 * np.mean(table.src_strides == 1)),
        length=along.extent,
        apart=int(np.median(table.src_strides)) * copy.element_size,
    )
    if knobs["GROUP"] == SERIAL:
        return False

    most = fitted_group(call.device, knobs["GROUP"])
    width = math.gcd(knobs["WIDTH"], aligned)
    vectors = min(knobs["VECTORS"], along.extent)
    vectors_in_bundle = bundle // width
    most_places = min(ceil_div(most, vectors_in_bundle), along.extent // vectors, knobs["PLACES"])
    tiles_along = ceil_div(along.extent, vectors * most_places)
    places = ceil_div(along.extent, vectors * tiles_along)
    items = len(lines) // width * places * tiles_along * batch.extent
    group = even_group(call.device, most, items)

    indexing = copy.indexing
    divisors = map(divisor, (vectors_in_bundle, places, len(lines) // bundle, tiles_along))
    call.name_kernel(group, "concat_bundles", *variant)
    call.launch(
        call.device.program(SOURCE, copy.defines | {"GROUP": group, "WIDTH": width, "VECTORS": vectors}),
        "copy_bundles",
        (items,),
        (group,),
        copy.src,
        copy.dst,
        call.constant(indexing.table(lines.T)),
        call.constant(scales),
        indexing.struct(items, len(lines), along.extent, along.target_stride, batch.target_stride, *divisors),
    )
    return True
