"""Divides a folded reduction among work-items. reduce.cl explains the terms."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.contract.fold import Folded
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import Divisor, divisor, power_of_two_from
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import ceil_div

SERIAL_WIDTH = 8
WARP = 32


class Team(NamedTuple):
    """`members` items share a slot. `abreast` slots lie in neighbouring items. Both are powers of two."""

    abreast: int = 1
    members: int = 1


class Plan(NamedTuple):
    defines: dict[str, object]
    kept: list[tuple[int, int]]  # in slots, or for serial rows in results
    lanes: int  # results in a slot
    line: int  # results after which a slot may be cut short
    slots: int
    groups: int  # in one split
    splits: int
    shape: tuple[int | tuple[int, ...], ...]  # the end of struct Shape
    last_team: Team = Team()

    @property
    def slots_in_line(self) -> Divisor:
        return divisor(ceil_div(self.line, self.lanes))


def in_vectors(kept: list[tuple[int, int]], width: int) -> list[tuple[int, int]]:
    (extent, stride), *outer = kept
    return [(ceil_div(extent, width), stride * width), *outer]


def plan_serial(folded: Folded, knobs: Values, device: ClDevice) -> Plan:
    """Short rows are read as columns, by gathering."""
    width, longest = SERIAL_WIDTH, int(folded.runs[:, 1].max())
    line, results = folded.kept[0][0], folded.result.size
    rows = folded.rows and (longest >= width or line < width)
    kept = folded.kept if rows else in_vectors(folded.kept, width)
    slots = ceil_div(results, width) if rows else math.prod(extent for extent, _ in kept)
    per_run = max(1, ceil_div(longest, width) if rows else longest)
    steps, vectors = per_run * len(folded.runs), min(results, width) if rows else 1  # vectors in a slot's step
    together = min(slots, knobs["STRIP"] // vectors)
    if rows and len(folded.runs) == 1:
        together = min(together, ceil_div(knobs["WORK"], steps * vectors))
    groups = ceil_div(slots, together)
    together = ceil_div(slots, groups)
    wanted = ceil_div(knobs["GROUPS_PER_UNIT"] * device.handle.max_compute_units, groups)
    share = ceil_div(steps, max(1, min(wanted, steps * together * vectors // knobs["WORK"])))
    depth = share if rows else knobs["DEPTH"] * max(1, 64 // together)
    gathers = not rows and folded.kept[0][1] != 1
    defines: dict[str, object] = {"GROUP": 1, "WIDTH": width, "ROWS": rows, "GATHERS": gathers, "STRIP": knobs["STRIP"]}
    stride = width if rows else folded.stride
    shape = (steps, share, stride, divisor(per_run), divisor(groups), together, depth, folded.kept[0][1])
    return Plan(defines, kept, width, results if rows else line, slots, groups, ceil_div(steps, share), shape)


def vector_width(folded: Folded, most: int) -> tuple[int, bool]:
    """And whether the vectors of a row are ragged: they begin before it or end after it."""
    strides = [stride for _, stride in folded.kept]
    if not folded.rows:
        aligned = math.gcd(most, folded.kept[0][0], *strides[1:], folded.stride, np.gcd.reduce(folded.runs[:, 0]))
        return min(aligned, 8) if strides[0] == 1 else 1, False
    aligned, longest = math.gcd(most, *strides, np.gcd.reduce(folded.runs, None)), folded.runs[:, 1].max()
    return (most, True) if aligned < most <= longest // 2 else (aligned, False)


def plan_groups(folded: Folded, size: int, knobs: Values, device: ClDevice) -> Plan:
    group, loads = knobs["GROUP"], knobs["LOADS"]
    width, ragged = vector_width(folded, 16 // size)
    longest, lanes = int(folded.runs[:, 1].max()), 1 if folded.rows else width
    kept, slots = in_vectors(folded.kept, lanes), folded.result.size // lanes
    per_run = ceil_div(longest + ragged * (width - 1), width) if folded.rows else longest
    steps = per_run * len(folded.runs)
    loads = loads * (2 if width * size < 8 else 1)

    # Each item takes about DEPTH steps, unless the device would stand idle. Members that are needed for
    # coalescing come first, and splits, which must be joined through memory, last.
    units = device.handle.max_compute_units
    resident = knobs["ITEMS_PER_UNIT"] * units
    depth = min(knobs["DEPTH"], max(loads, slots * steps // resident))
    abreast = 1 if folded.rows else min(group, knobs["ABREAST"] // (width * size), power_of_two_from(kept[0][0]))
    adjacent = (folded.rows or folded.stride == kept[0][0] * width) and abreast * width * size < knobs["PIECE"]
    coalescing = min(power_of_two_from(per_run), knobs["PIECE"] // (abreast * width * size)) if adjacent else 1
    coalescing = 1 if per_run * abreast * width * size <= 16 else coalescing
    members = min(group // abreast, max(coalescing, power_of_two_from(ceil_div(steps, depth))))
    splits = 1 if 2 * slots * members >= resident or steps <= 4 * members * loads else ceil_div(steps, members * depth)
    splits = min(splits, max(1, knobs["SPLIT_ITEMS"] * units // (group * ceil_div(slots * members, group))))
    unrolled = min(loads, power_of_two_from(ceil_div(steps, members)))
    share = max(1, ceil_div(steps, splits * members * unrolled)) * members * unrolled
    board = members > 1 and (abreast * members > WARP or not device.ptx)
    each = loads // unrolled if slots * members >= resident and not board else 1
    groups, splits = ceil_div(slots * members, group * each), max(1, ceil_div(steps, share))

    last_abreast = min(WARP // 4, power_of_two_from(slots))
    defines: dict[str, object] = {"GROUP": group, "WIDTH": width, "ROWS": folded.rows, "RAGGED": ragged}
    defines |= {"ONE_RUN": len(folded.runs) == 1, "STEPS": unrolled, "SLOTS": each, "BOARD": board}
    defines |= {"TICKETS": splits > 1 and device.ptx >= 70}
    stride = width if folded.rows else folded.stride
    shape = (steps, share, stride, divisor(per_run), divisor(groups), Team(abreast, members))
    last_team = Team(last_abreast, min(group // last_abreast, power_of_two_from(ceil_div(splits, 4))))
    return Plan(defines, kept, lanes, folded.result.size, slots, groups, splits, shape, last_team)
