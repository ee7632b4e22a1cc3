"""Divides a reduction among work-items. reduce.cl explains outputs, runs, steps and splits, and teams.cl teams."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.contract.nest import Nest
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import SERIAL, WARP, WIDEST_ACCESS, divisor, next_power_of_two
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.loops import Loop

SERIAL_WIDTH = 8
NEAR_STRIDE = 4  # elements; lanes up to so far apart are picked from whole vectors
SHORT_ROW = 32  # vectors; longer rows are read one at a time, which the prefetcher follows better
BLOCKED_FROM = 4096  # vectors that are worth the time to compile serial.cl's blocked loop
NARROW_STRIP = 64  # accumulators; a narrower strip takes that many more steps in a turn

MOST_RESULTS = 8  # in an output, which bounds the registers and the local memory of an item
SMALL_VECTOR = 8  # bytes; of smaller vectors, an item loads twice as many
MASKED_FROM = 2  # full-width vectors in a row, from which masking its ends beats narrower aligned vectors
MASKED_FROM_AT_HALF_WIDTH = 16  # the same, where the aligned vectors would be half as wide
COMBINING_INTERLEAVED = 8  # teams of the kernel `combine` that read neighbouring outputs
SPLITS_PER_ITEM = 4  # in the kernel `combine`


class Teams(NamedTuple):
    """Both numbers are powers of two, unless the teams make up a whole group but for a few items."""

    interleaved: int = 1
    size: int = 1

    def per_group(self, group: int) -> int:
        return group // (self.interleaved * self.size) * self.interleaved


class Schedule(NamedTuple):
    group: int  # its items
    defines: dict[str, object]
    kept: tuple[Loop, ...]  # they count outputs, or results for the serial form's rows
    results_per_output: int
    line: int  # results after which an output may be cut short
    outputs: int
    groups_per_split: int
    splits: int
    shape: tuple[int | tuple[int, ...], ...]  # the fields of struct SrcShape from `steps` on
    team_size: int = 1

    @property
    def combining_teams(self) -> Teams:
        """Those of the kernel `combine`. The serial form has none."""
        interleaved = min(COMBINING_INTERLEAVED, next_power_of_two(self.outputs), self.group)
        size = next_power_of_two(ceil_div(self.splits, SPLITS_PER_ITEM))
        return Teams(interleaved, min(self.group // interleaved, size))

    @property
    def variant(self) -> list[str]:
        """Words for the record."""
        words = ["folds" if self.defines.get("FOLDED") else "rows" if self.defines["ROWS"] else "columns"]
        if self.defines.get("RAGGED"):
            words.append("ragged")
        if self.splits > 1:
            words.append("split")
        return words


def vectorised(kept: tuple[Loop, ...], width: int) -> tuple[Loop, ...]:
    inner, *outer = kept
    return (Loop(ceil_div(inner.extent, width), (inner.stride * width,)), *outer)


def schedule_serial(nest: Nest, knobs: Values, device: ClDevice) -> Schedule:
    width = SERIAL_WIDTH
    inner = nest.kept[0]
    results = nest.result.size
    # Rows of up to half a vector are read as columns instead, by gathering.
    rows = nest.rows and (nest.longest_run > width // 2 or inner.extent < width)
    near = inner.stride if not rows and 1 < inner.stride <= NEAR_STRIDE else 0
    step_length = nest.longest_run if near and nest.rows and kind_of_runs(nest) != "LISTED" else 1
    if rows:
        kept = nest.kept
        outputs = ceil_div(results, width)
        steps_per_run = max(1, ceil_div(nest.longest_run, width))
        accumulators_per_output = min(results, width)
    else:
        kept = vectorised(nest.kept, width)
        outputs = math.prod(loop.extent for loop in kept)
        steps_per_run = max(1, nest.longest_run // step_length)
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
        "STRIP": knobs["STRIP"],
        "BLOCKED": outputs * vectors_per_output >= BLOCKED_FROM and not has_long_rows,
    }
    shape = (
        steps,
        steps_per_split,
        width if rows else nest.stride,
        divisor(steps_per_run),
        divisor(groups),
        outputs_per_item,
        depth,
        inner.stride,
    )
    line = results if rows else inner.extent
    return Schedule(SERIAL, defines, kept, width, line, outputs, groups, ceil_div(steps, steps_per_split), shape)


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
    width = math.gcd(widest, *(loop.stride for loop in outer), np.gcd.reduce(nest.runs[:, 0]))
    if nest.rows:
        return math.gcd(width, inner.stride, np.gcd.reduce(nest.runs[:, 1]) if full else 0)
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


def kind_of_runs(nest: Nest) -> str:
    if len(nest.runs) == 1:
        return "ONE"
    return "REGULAR" if nest.run_stride else "LISTED"


def schedule_groups(nest: Nest, element_size: int, knobs: Values, device: ClDevice) -> Schedule:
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
    splits = max(1, ceil_div(vectors.steps, steps_per_split))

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
        "SPLIT": splits > 1,
        "READ_ONCE": knobs["READ_ONCE"],
        "DIMENSIONS": len(vectors.kept) if len(vectors.kept) <= 2 else 0,
    }
    shape = (
        vectors.steps,
        steps_per_split,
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
        splits,
        shape,
        teams.size,
    )
