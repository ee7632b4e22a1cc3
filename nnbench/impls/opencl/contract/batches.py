"""Divides a reduction among the groups of batches.cl."""

import math
from typing import NamedTuple

from nnbench.impls.opencl.contract.nest import Nest
from nnbench.impls.opencl.contract.schedule import Schedule, Teams, kind_of_runs, vectorised
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import WARP, WIDEST_ACCESS, divisor
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import ceil_div, next_power_of_two, round_up
from nnbench.tensors.loops import Loop

MOST_RESULTS = 8  # in an output, which bounds the registers and the local memory of an item
SMALL_VECTOR = 8  # bytes; of smaller vectors, an item loads twice as many
MASKED_FROM = 2  # full-width vectors in a row, from which masking its ends beats narrower aligned vectors
MASKED_FROM_AT_HALF_WIDTH = 16  # the same, where the aligned vectors would be half as wide


class Vectors(NamedTuple):
    """How the group form reads src."""

    width: int
    bytes: int  # of one vector
    ragged: bool  # the vectors of a row begin before it or end after it
    results_per_output: int
    kept: tuple[Loop, ...]  # they count outputs
    outputs: int
    steps_per_run: int
    steps: int


def aligned_width(nest: Nest, widest: int, full: bool = True) -> int:
    """Returns the widest vector for which every step is aligned. Unless it is `full`, a row's last may be cut short."""
    inner, *outer = nest.kept
    offset_multiple, length_multiple = nest.run_multiples
    width = math.gcd(widest, *(loop.stride for loop in outer), offset_multiple)
    if nest.rows:
        return math.gcd(width, inner.stride, length_multiple if full else 0)
    if inner.stride != 1:
        return 1
    return min(math.gcd(width, inner.extent, nest.stride), MOST_RESULTS)


def choose_vectors(nest: Nest, element_size: int, knobs: Values) -> Vectors:
    widest = WIDEST_ACCESS // element_size
    if not nest.rows:
        widest = min(widest, knobs["OUTPUT_WIDTH"])
    width = aligned_width(nest, widest)
    masked_from = MASKED_FROM_AT_HALF_WIDTH if 2 * width == widest else MASKED_FROM
    ragged = nest.rows and width < widest and nest.longest_run >= masked_from * widest
    if ragged:
        width = widest
        steps_per_run = ceil_div(nest.longest_run + width - 1, width)  # the first vector may begin before the row
    elif nest.rows:
        unfilled_width = aligned_width(nest, min(widest, next_power_of_two(nest.longest_run)), full=False)
        ragged = unfilled_width > width  # as where the last block of channels has padding
        width = max(width, unfilled_width)
        steps_per_run = ceil_div(nest.longest_run, width)
    else:
        steps_per_run = nest.longest_run
    results_per_output = 1 if nest.rows else width
    return Vectors(
        width,
        width * element_size,
        ragged,
        results_per_output,
        kept=vectorised(nest.kept, results_per_output),
        outputs=nest.result.size // results_per_output,
        steps_per_run=steps_per_run,
        steps=steps_per_run * len(nest.runs),
    )


def choose_teams(nest: Nest, vectors: Vectors, knobs: Values, resident_items: int) -> Teams:
    group = knobs["GROUP"]
    inner = vectors.kept[0]

    # Teams are interleaved until neighbouring items read ABREAST bytes. Whole rows are adjacent in memory anyway.
    if nest.rows and len(nest.runs) == 1:
        interleaved = 1
    else:
        element_size = vectors.bytes // vectors.width
        output_bytes = next_power_of_two(inner.stride * element_size) if nest.rows else vectors.bytes
        interleaved = max(1, min(group, knobs["ABREAST"] // output_bytes, next_power_of_two(inner.extent)))

    # Where successive steps are adjacent in memory, a team needs enough items for their loads to coalesce.
    size_to_coalesce = 1
    if nest.rows or nest.stride == inner.extent * vectors.width:
        items_for_run = next_power_of_two(ceil_div(vectors.steps_per_run * vectors.bytes, knobs["ALONE"]))
        size_to_coalesce = min(items_for_run, knobs["PIECE"] // (interleaved * vectors.bytes))

    # Items that all run at once also end together, so teams grow only until they fill the device.
    # Where the outputs are more than that, each item is kept short, so that the last ones leave little idle time.
    if vectors.outputs * max(1, size_to_coalesce) <= resident_items:
        size_for_one_batch = next_power_of_two(ceil_div(vectors.steps, knobs["LOADS"]))
        size_to_fill = next_power_of_two(resident_items // vectors.outputs + 1) // 2
        size = min(size_for_one_batch, size_to_fill)
    else:
        size = next_power_of_two(ceil_div(vectors.steps, knobs["DEPTH"]))
    teams = Teams(interleaved, min(group // interleaved, max(size, size_to_coalesce)))

    # A few columns whose count is no power of two are read as whole lines, with no idle item between them.
    if teams.per_group(group) == interleaved > inner.extent and vectors.steps >= group // inner.extent:
        return Teams(inner.extent, group // inner.extent)
    return teams


def schedule_batches(nest: Nest, element_size: int, knobs: Values, device: ClDevice) -> Schedule:
    group = knobs["GROUP"]
    resident_items = knobs["ITEMS_PER_UNIT"] * device.compute_units
    vectors = choose_vectors(nest, element_size, knobs)
    if vectors.bytes < SMALL_VECTOR:
        knobs = knobs | {"LOADS": 2 * knobs["LOADS"], "DEPTH": 2 * knobs["DEPTH"]}
    teams = choose_teams(nest, vectors, knobs, resident_items)
    teams_per_group = teams.per_group(group)

    # Splits are the last means to fill the device, since they are combined through global memory.
    splits = 1
    if vectors.steps > knobs["SPLIT_FROM"] * teams.size * knobs["LOADS"]:
        splits = max(1, resident_items // (group * ceil_div(vectors.outputs, teams_per_group)))
    steps_per_item = max(1, ceil_div(vectors.steps, teams.size))
    batch_steps = steps_per_item if steps_per_item < 2 * knobs["LOADS"] else knobs["LOADS"]
    steps_per_split = round_up(max(1, ceil_div(vectors.steps, splits)), teams.size * batch_steps)

    # If one output has too few steps for a batch, and the device is full anyway, a team takes several outputs.
    shuffles_suffice = device.ptx and teams.interleaved * teams.size <= WARP
    uses_local = teams.size > 1 and not shuffles_suffice
    outputs_per_team = 1
    if vectors.outputs * teams.size >= resident_items and not uses_local:
        outputs_per_team = max(1, knobs["LOADS"] // batch_steps)
    groups = ceil_div(vectors.outputs, teams_per_group * outputs_per_team)

    defines: dict[str, object] = {
        "WIDTH": vectors.width,
        "ROWS": nest.rows,
        "RAGGED": vectors.ragged,
        "RUNS": kind_of_runs(nest),
        "BATCH_STEPS": batch_steps,
        "OUTPUTS_PER_TEAM": outputs_per_team,
        "INTERLEAVED": teams.interleaved,
        "TEAM_SIZE": teams.size,
        "USES_LOCAL": uses_local,
        "ONE_BATCH": steps_per_split == teams.size * batch_steps,
        "ALL_FULL": vectors.steps % (teams.size * batch_steps) == 0,
        "SPLIT": vectors.steps > steps_per_split,
        "READ_ONCE": knobs["READ_ONCE"],
        "DIMENSIONS": len(vectors.kept) if len(vectors.kept) <= 2 else 0,
    }
    shape = (
        vectors.width if nest.rows else nest.stride,
        divisor(vectors.steps_per_run),
        divisor(groups),
        nest.run_stride,
    )
    line = nest.result.size
    return Schedule(
        group,
        defines,
        vectors.kept,
        vectors.results_per_output,
        line,
        vectors.outputs,
        groups,
        vectors.steps,
        steps_per_split,
        shape,
        teams.size,
    )
