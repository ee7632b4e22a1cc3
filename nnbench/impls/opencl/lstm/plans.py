"""Chooses the tensor kernels' tiles for a layer, from estimates of their time in clock cycles."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import Unsupported
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.lstm.layer import round_up
from nnbench.impls.opencl.lstm.operands import CHUNK, line_length, plane_count

# Of one of Hopper's multiprocessors.
LOCAL_BYTES = 226 << 10
SPARE_REGISTERS = 200  # of a work-item's 255, after addresses and the cell update
BYTES_PER_CYCLE = 40  # from the cache
LINE_BYTES = 128
LOCAL_LINES = LOCAL_BYTES // LINE_BYTES
MOST_STAGES = 8


class Plan(NamedTuple):
    kernel: str
    cycles: float
    defines: Values
    groups: tuple[int, int, int]
    items: int  # in a group
    # The padded sizes.
    rows: int
    cells: int
    width: int


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def best(plans: Iterable[Plan], knobs: Values) -> Plan:
    """The quickest plan that agrees with the knobs. What they do not name is left open."""
    allowed = [
        plan
        for plan in plans
        if knobs.get(plan.kernel.upper(), 1) and all(knobs.get(name, value) == value for name, value in plan.defines.items())
    ]
    if not allowed:
        raise Unsupported("no tile agrees with the knobs")
    return min(allowed, key=lambda plan: plan.cycles)


def line_cycles(p: Lstm, rows: int, columns: int, fetched: float) -> float:
    products = rows * columns / 32 * (1.5 if p.dt == "f32" else 1)
    return max(products, fetched * LINE_BYTES / BYTES_PER_CYCLE)


def input_plans(p: Lstm, inputs: int, cells: int, units: int) -> Iterator[Plan]:
    width = round_up(inputs, line_length(p.dt))
    for teams, columns, crews in (1, 64, 1), (1, 128, 1), (2, 128, 1), (2, 128, 2):
        if columns * plane_count(p.dt) * crews > 256:  # the sums would not fit the registers
            continue
        rows = round_up(p.t * p.mb, 64 * teams)
        tiles = p.directions * rows // (64 * teams) * 4 * cells // columns
        each = width // line_length(p.dt) * line_cycles(p, 64 * teams, columns, 64 * teams + columns) + 6 * columns
        stages = min(MOST_STAGES, LOCAL_LINES // (64 * teams + columns))
        defines = {"TEAMS": teams, "COLUMNS": columns, "CREWS": crews, "STAGES": stages}
        groups = min(tiles, units), 1, 1
        yield Plan("inputs", ceil_div(tiles, units) * each, defines, groups, 128 * teams * crews + 32, rows, cells, width)


def resident_plans(p: Lstm, units: int) -> Iterator[Plan]:
    planes, projects = plane_count(p.dt), "proj" in p.with_
    cells, width = round_up(p.dhc, CHUNK), round_up(max(p.sic, p.dic), CHUNK)
    for own, tiles, warps in product((8, 16, 32), (1, 2), (4, 8)):
        band, across = 8 * tiles, cells // own
        chunks, proj_chunks = ceil_div(width, warps * CHUNK), ceil_div(cells, warps * CHUNK) * projects
        registers = SPARE_REGISTERS - planes * tiles * (4 * max(chunks, proj_chunks) + own)
        held = min(chunks, registers // (2 * own * planes))
        stored = 4 * CHUNK * 2 * planes * warps * ((chunks - held) * own + proj_chunks * 8)
        fits = held > 0 and stored + 2 * 16 * warps * band * (own + 1) <= LOCAL_BYTES and own * band <= 32 * warps
        if not fits or across * p.directions > units or (projects and width // 32 > across):
            continue
        bands = ceil_div(p.mb, band)
        down = min(bands, units // (across * p.directions))
        turns = ceil_div(bands, down)
        down = ceil_div(bands, turns)
        ahead = turns > 1 and not projects
        products = 7 * (2 * planes - 1) * tiles * (chunks * own + proj_chunks * 8) / 2 * 2
        loads = 2 * planes * min(band, p.mb) * (width + cells * projects) / BYTES_PER_CYCLE
        each = products + stored / 128 + 500 + own * band + 4 * warps
        cycles = max(1000 + loads + each, turns * max(each + 200, loads)) if ahead else turns * (1000 + loads + each)
        defines = {"CELLS": own, "TILES": tiles, "WARPS": warps, "CHUNKS": chunks, "HELD": held}
        defines |= {"PROJ_CHUNKS": proj_chunks, "AHEAD": ahead}
        yield Plan("resident", cycles, defines, (across, down, p.directions), 32 * warps, down * turns * band, cells, width)


def streamed_plans(p: Lstm, units: int) -> Iterator[Plan]:
    projects = "proj" in p.with_
    for (teams, crews), columns, stages in product(((1, 1), (2, 1), (1, 2)), (64, 128), (4, 5, 6, 8, 12)):
        tile = 64 * teams
        rows, cells = round_up(p.mb, tile * crews), round_up(p.dhc, 64)
        width = round_up(max(p.sic, p.dic), columns if projects else 64)
        sets, lines = p.directions * rows // (tile * crews) * 4 * cells // columns, width // line_length(p.dt)
        all_kept = not projects and sets <= units and stages * tile + lines * columns <= LOCAL_LINES
        room = (LOCAL_LINES - stages * (tile + columns)) // columns
        if (room < 0 and not all_kept) or (columns * plane_count(p.dt) > 128 and teams * crews > 1):
            continue
        kept = lines if all_kept else room * (not projects and sets <= units)
        each = lines * line_cycles(p, tile, columns, tile + columns * (1 - kept / lines))
        cycles = 2500 + ceil_div(sets, units) * (crews * each + 14 * teams * columns) + 1000 / stages
        defines = {"TEAMS": teams, "CREWS": crews, "COLUMNS": columns, "STAGES": stages, "KEPT": kept}
        defines |= {"ALL_KEPT": all_kept, "PROJECTS": projects}
        yield Plan("streamed", cycles, defines, (min(sets, units), 1, 1), 128 * teams * crews + 32, rows, cells, width)


def recurrence_plans(p: Lstm, units: int) -> list[Plan]:
    return [*resident_plans(p, units), *streamed_plans(p, units)]
