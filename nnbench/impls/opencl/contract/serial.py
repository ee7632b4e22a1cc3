"""Divides a reduction among the items of serial.cl."""

import math

from nnbench.impls.opencl.contract.nest import Nest
from nnbench.impls.opencl.contract.schedule import Schedule, kind_of_runs, vectorised
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import SERIAL, divisor
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import ceil_div

USUAL_WIDTH = 8
FEWEST_WIDE_STEPS = 2  # in a row
PACKED_FROM = 64  # rows, which repay combining the lanes one by one
NEAR_STRIDE = 4  # elements; lanes up to so far apart are picked from whole vectors
SHORT_ROW = 32  # vectors; longer rows are read one at a time, which the prefetcher follows better
BLOCKED_FROM = 4096  # vectors that are worth the time to compile serial.cl's blocked loop
NARROW_STRIP = 64  # accumulators; a narrower strip takes that many more steps in a turn


def packed_rows(nest: Nest, width: int) -> int:
    """Returns how many rows a vector takes, which is more than one down the columns of a narrow and long matrix."""
    inner = nest.kept[0]
    is_matrix = not nest.rows and inner.stride == 1 and nest.stride == inner.extent
    return max(1, width // inner.extent) if is_matrix and nest.longest_run >= PACKED_FROM else 1


def vector_width(nest: Nest, widest: int) -> int:
    """A wide vector needs enough contiguous elements to fill it."""
    inner = nest.kept[0]
    if nest.rows:
        return widest if nest.longest_run >= FEWEST_WIDE_STEPS * widest else USUAL_WIDTH
    is_filled = inner.extent > USUAL_WIDTH or packed_rows(nest, widest) > 1
    return widest if inner.stride == 1 and is_filled else USUAL_WIDTH


def schedule_serial(nest: Nest, knobs: Values, device: ClDevice) -> Schedule:
    inner = nest.kept[0]
    width = vector_width(nest, knobs["WIDTH"])
    results = nest.result.size
    # Rows of up to half a vector are read as columns instead, by gathering.
    rows = nest.rows and (nest.longest_run > width // 2 or inner.extent < width)
    near = inner.stride if not rows and 1 < inner.stride <= NEAR_STRIDE else 0
    step_length = nest.longest_run if near and nest.rows and kind_of_runs(nest) != "LISTED" else 1
    packed = packed_rows(nest, width)
    if rows:
        kept = nest.kept
        outputs = ceil_div(results, width)
        steps_per_run = max(1, ceil_div(nest.longest_run, width))
        accumulators_per_output = min(results, width)
    else:
        kept = vectorised(nest.kept, width)
        outputs = math.prod(loop.extent for loop in kept)
        steps_per_run = max(1, ceil_div(nest.longest_run, step_length * packed))
        accumulators_per_output = 1
    steps = steps_per_run * len(nest.runs)
    vectors_per_output = steps * accumulators_per_output

    # An item takes a strip of outputs. Whole rows are contiguous anyway, so their strips need only be worth an item.
    outputs_per_item = min(outputs, knobs["STRIP"] // accumulators_per_output)
    if rows and len(nest.runs) == 1:
        outputs_per_item = min(outputs_per_item, ceil_div(knobs["WORK"], vectors_per_output))
    groups = ceil_div(outputs, outputs_per_item)
    outputs_per_item = ceil_div(outputs, groups)

    # The steps are split until the cores have enough items, as long as each of those has enough work.
    splits_to_fill = ceil_div(knobs["GROUPS_PER_UNIT"] * device.compute_units, groups)
    splits_with_work = vectors_per_output * outputs_per_item // knobs["WORK"]
    steps_per_split = ceil_div(steps, max(1, min(splits_to_fill, splits_with_work)))
    depth = steps_per_split if rows else knobs["DEPTH"] * max(1, NARROW_STRIP // outputs_per_item)

    has_long_rows = rows and steps_per_run > SHORT_ROW
    defines: dict[str, object] = {
        "WIDTH": width,
        "ROWS": rows,
        "GATHERS": not rows and inner.stride != 1,
        "NEAR": near,
        "STEP_LENGTH": step_length,
        "PACKED_ROWS": packed,
        "STRIP": knobs["STRIP"],
        "BLOCKED": outputs * vectors_per_output >= BLOCKED_FROM and not has_long_rows,
    }
    shape = (
        width if rows else nest.stride * packed,
        divisor(steps_per_run),
        divisor(groups),
        outputs_per_item,
        depth,
        inner.stride,
    )
    line = results if rows else inner.extent
    return Schedule(SERIAL, defines, kept, width, line, outputs, groups, steps, steps_per_split, shape)
