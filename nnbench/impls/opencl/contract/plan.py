"""Divides a folded reduction among work-items. reduce.cl explains the terms."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.contract.fold import Folded
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import WARP, Divisor, divisor, power_of_two_from
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import ceil_div, round_up

SERIAL_WIDTH = 8
SHORT_ROW = 32  # vectors; longer rows are read one at a time, which the prefetcher follows better
MANY_VECTORS = 4096  # that are worth the time to compile a second, wider loop


class Team(NamedTuple):
    """`members` items share a slot, and `abreast` slots lie in neighbouring items.

    Both are powers of two, unless they make up a whole group but for a few items.
    """

    abreast: int = 1
    members: int = 1

    def slots_in(self, group: int) -> int:
        return group // (self.abreast * self.members) * self.abreast

    def struct(self, group: int) -> tuple[int, ...]:
        return (*divisor(self.abreast), *divisor(self.members), self.slots_in(group))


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
    """The shortest rows are read as columns, by gathering."""
    width, longest = SERIAL_WIDTH, folded.longest
    line, results = folded.kept[0][0], folded.result.size
    rows = folded.rows and (longest > width // 2 or line < width)
    kept = folded.kept if rows else in_vectors(folded.kept, width)
    slots = ceil_div(results, width) if rows else math.prod(extent for extent, _ in kept)
    per_run = max(1, ceil_div(longest, width) if rows else longest)
    steps, vectors = per_run * len(folded.runs), min(results, width) if rows else 1  # vectors in a slot's step
    together = min(slots, knobs["STRIP"] // vectors)
    if rows and len(folded.runs) == 1:
        together = min(together, ceil_div(knobs["WORK"], steps * vectors))
    groups = ceil_div(slots, together)
    together = ceil_div(slots, groups)
    wanted = ceil_div(knobs["GROUPS_PER_UNIT"] * device.compute_units, groups)
    share = ceil_div(steps, max(1, min(wanted, steps * together * vectors // knobs["WORK"])))
    depth = share if rows else knobs["DEPTH"] * max(1, 64 // together)
    gathers = not rows and folded.kept[0][1] != 1
    defines: dict[str, object] = {"GROUP": 1, "WIDTH": width, "ROWS": rows, "GATHERS": gathers, "STRIP": knobs["STRIP"]}
    defines["MANY"] = slots * steps * vectors >= MANY_VECTORS and not (rows and per_run > SHORT_ROW)
    stride = width if rows else folded.stride
    shape = (steps, share, stride, divisor(per_run), divisor(groups), together, depth, folded.kept[0][1])
    return Plan(defines, kept, width, results if rows else line, slots, groups, ceil_div(steps, share), shape)


def vector_width(folded: Folded, most: int) -> tuple[int, bool]:
    """And whether the vectors of a row are ragged: they begin before it or end after it."""
    strides = [stride for _, stride in folded.kept]
    if not folded.rows:
        aligned = math.gcd(most, folded.kept[0][0], *strides[1:], folded.stride, np.gcd.reduce(folded.runs[:, 0]))
        return min(aligned, 8) if strides[0] == 1 else 1, False
    aligned = math.gcd(most, *strides, np.gcd.reduce(folded.runs, None))
    worth_masks = (16 if 2 * aligned == most else 2) * most
    return (most, True) if aligned < most and folded.longest >= worth_masks else (aligned, False)


def plan_groups(folded: Folded, size: int, knobs: Values, device: ClDevice) -> Plan:
    group, resident = knobs["GROUP"], knobs["ITEMS_PER_UNIT"] * device.compute_units
    width, ragged = vector_width(folded, 16 // size)
    lanes, vector = 1 if folded.rows else width, width * size
    kept, slots = in_vectors(folded.kept, lanes), folded.result.size // lanes
    per_run = ceil_div(folded.longest + ragged * (width - 1), width) if folded.rows else folded.longest
    steps, line = per_run * len(folded.runs), kept[0][0]
    loads, depth = (knobs[knob] * (2 if vector < 8 else 1) for knob in ("LOADS", "DEPTH"))

    apart = power_of_two_from(kept[0][1] * size) if folded.rows else vector  # about the bytes from slot to slot
    whole_rows = folded.rows and len(folded.runs) == 1  # whose teams are side by side in memory anyway
    abreast = 1 if whole_rows else max(1, min(group, knobs["ABREAST"] // apart, power_of_two_from(line)))
    piece, adjacent = abreast * vector, folded.rows or folded.stride == line * width
    sharers = power_of_two_from(ceil_div(per_run * vector, knobs["ALONE"]))
    coalescing = min(sharers, knobs["PIECE"] // piece) if adjacent else 1
    # Items that all run at once also end together, so teams grow only until they fill the device.
    # Where slots are more than that, items are kept short. Splits, which are joined through memory, come last.
    if slots * max(1, coalescing) <= resident:
        members = min(power_of_two_from(ceil_div(steps, loads)), power_of_two_from(resident // slots + 1) // 2)
    else:
        members = power_of_two_from(ceil_div(steps, depth))
    team = Team(abreast, min(group // abreast, max(members, coalescing)))
    if team.slots_in(group) == abreast > line and steps >= group // line:
        team = Team(line, group // line)  # which reads whole lines of a few columns, with no item idle between them
    members, in_group = team.members, team.slots_in(group)
    splits = max(1, resident // (group * ceil_div(slots, in_group))) if steps > 4 * members * loads else 1
    unrolled = min(loads, power_of_two_from(ceil_div(steps, members)))
    share = round_up(max(1, ceil_div(steps, splits)), members * unrolled)
    board = members > 1 and (team.abreast * members > WARP or not device.ptx)
    each = loads // unrolled if slots * members >= resident and not board else 1
    groups, splits = ceil_div(slots, in_group * each), max(1, ceil_div(steps, share))

    runs = "ONE" if len(folded.runs) == 1 else "EVEN" if folded.run_stride else "LISTED"
    defines: dict[str, object] = {"GROUP": group, "WIDTH": width, "ROWS": folded.rows, "RAGGED": ragged, "RUNS": runs}
    defines |= {"STEPS": unrolled, "SLOTS": each, "BOARD": board, "TICKETS": splits > 1 and device.ptx >= 70}
    stride = width if folded.rows else folded.stride
    shape = (steps, share, stride, divisor(per_run), divisor(groups), folded.run_stride, team.struct(group))
    last_abreast = min(WARP // 4, power_of_two_from(slots))
    last_team = Team(last_abreast, min(group // last_abreast, power_of_two_from(ceil_div(splits, 4))))
    return Plan(defines, kept, lanes, folded.result.size, slots, groups, splits, shape, last_team)
