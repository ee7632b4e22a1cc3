"""Chooses the tensor kernels' tiles for a layer, from estimates of their time in clock cycles."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.lstm.layer import round_up
from nnbench.impls.opencl.lstm.operands import CHUNK, line_length, plane_count

# Of one of Hopper's multiprocessors.
LOCAL_BYTES = 226 << 10
SPARE_REGISTERS = 200  # of a work-item's 255, after addresses and the cell update
BYTES_PER_CYCLE = 40  # from the cache
LINE_BYTES = 128
MOST_STAGES = 8


class Plan(NamedTuple):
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


def best(plans: Iterator[Plan], knobs: Values) -> Plan | None:
    """The quickest plan that agrees with the knobs. One that is 0 leaves the choice open."""
    allowed = (plan for plan in plans if all(knobs.get(name, 0) in (0, value) for name, value in plan.defines.items()))
    return min(allowed, key=lambda plan: plan.cycles, default=None)


def stages(rows: int, columns: int, kept: int = 0, room: int = LOCAL_BYTES) -> int:
    return min(MOST_STAGES, (room // LINE_BYTES - kept * columns) // (rows + (0 if kept else columns)))


def line_cycles(p: Lstm, rows: int, columns: int, fetched: int) -> float:
    products = rows * columns / 32 * (1.5 if p.dt == "f32" else 1)
    return max(products, fetched * LINE_BYTES / BYTES_PER_CYCLE)


def input_plans(p: Lstm, inputs: int, units: int) -> Iterator[Plan]:
    width = round_up(inputs, line_length(p.dt))
    for teams, columns, per_unit in (1, 64, 1), (1, 128, 1), (2, 128, 1), (2, 128, 2), (2, 256, 1):
        if columns * plane_count(p.dt) * per_unit > 256:  # the sums would not fit the registers
            continue
        rows, cells = round_up(p.t * p.mb, 64 * teams), round_up(p.dhc, 64)
        tiles = p.directions * rows // (64 * teams) * 4 * cells // columns
        each = width // line_length(p.dt) * line_cycles(p, 64 * teams, columns, 64 * teams + columns) + 6 * columns
        defines = {"TEAMS": teams, "COLUMNS": columns, "STAGES": stages(64 * teams, columns, 0, LOCAL_BYTES // per_unit), "PER_UNIT": per_unit}
        groups = min(tiles, units * per_unit), 1, 1
        yield Plan(ceil_div(tiles, units) * each, defines, groups, 128 * teams, rows, cells, width)


def resident_plans(p: Lstm, units: int) -> Iterator[Plan]:
    planes, projects = plane_count(p.dt), "proj" in p.with_
    cells, width = round_up(p.dhc, CHUNK), round_up(max(p.sic, p.dic), CHUNK)
    for own, tiles, warps in product((8, 16, 32), (1, 2), (2, 4, 8, 16)):
        band, across = 8 * tiles, cells // own
        chunks, proj_chunks = ceil_div(width, warps * CHUNK), ceil_div(cells, warps * CHUNK) * projects
        registers = (SPARE_REGISTERS if warps <= 8 else 84) - planes * tiles * (4 * max(chunks, proj_chunks) + own)
        held = min(chunks, registers // (2 * own * planes))
        stored = 4 * CHUNK * 2 * planes * warps * ((chunks - held) * own + proj_chunks * 8)
        fits = held > 0 and stored + 2 * 16 * warps * band * (own + 1) <= LOCAL_BYTES and own * band <= 32 * warps
        if not fits or across * p.directions > units or (projects and width // 32 > across):
            continue
        bands = ceil_div(p.mb, band)
        down = min(bands, units // (across * p.directions))
        products = 7 * (2 * planes - 1) * tiles * chunks * own / 2 * max(1, warps / 4)
        loads = 2 * planes * min(band, p.mb) * width / BYTES_PER_CYCLE
        each = products + stored / 128 + 300 + own * band + 4 * warps
        turns = ceil_div(bands, down)
        cycles = 1000 + loads + each if turns == 1 else turns * max(each + 200, loads)
        defines = {"CELLS": own, "TILES": tiles, "WARPS": warps, "CHUNKS": chunks, "HELD": held, "PROJ_CHUNKS": proj_chunks}
        yield Plan(cycles, defines, (across, down, p.directions), 32 * warps, bands * band, cells, width)


def streamed_plans(p: Lstm, units: int) -> Iterator[Plan]:
    projects = "proj" in p.with_
    for teams, columns, keep in product((1, 2), (64, 128), (False, True)):
        rows, cells = round_up(p.mb, 64 * teams), round_up(p.dhc, 64)
        width = round_up(max(p.sic, p.dic), columns if projects else 64)
        tiles, lines = p.directions * rows // (64 * teams) * 4 * cells // columns, width // line_length(p.dt)
        kept = lines * keep
        depth = stages(64 * teams, columns, kept)
        if keep and (projects or tiles > units or depth < 4):
            continue
        each = lines * line_cycles(p, 64 * teams, columns, 64 * teams + (0 if keep else columns))
        cycles = 2500 + ceil_div(tiles, units) * (each + 14 * teams * columns)
        defines = {"TEAMS": teams, "COLUMNS": columns, "STAGES": depth, "KEPT": kept, "PROJECTS": projects}
        yield Plan(cycles, defines, (min(tiles, units), 1, 1), 128 * teams, rows, cells, width)
