"""Chooses the tensor kernels' tiles for a layer, from estimates of their time.

The estimates are in clock cycles. Their factors were fitted to some 300 timings on an H200, and are good to 10%.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import Unsupported
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.lstm.operands import CHUNK, line_length, plane_count
from nnbench.tensors.layout import ceil_div, round_up

LOCAL_LINES = 226 * 8  # of 128 bytes: one multiprocessor's local memory, less some for the signals
SPARE_REGISTERS = 200  # of a work-item's 255, after addresses and the cell update
MOST_BANDS = 4  # they are unrolled
TEAM_ROWS = 64


class Plan(NamedTuple):
    kernel: str
    cycles: float
    defines: Values
    groups: tuple[int, int, int]
    items: int  # in a group
    # The padded sizes: of the batch, of the cells, and of a row of the operand.
    rows: int
    cells: int
    width: int

    @property
    def tile_rows(self) -> int:
        """0 where the operand is in chunks, not in lines."""
        return TEAM_ROWS * self.defines.get("TEAMS", 0)


def best(plans: Iterable[Plan], knobs: Values) -> Plan:
    def allowed(plan: Plan) -> bool:
        settings = {plan.kernel.upper(): 1, **plan.defines}
        return all(knobs.get(name, value) == value for name, value in settings.items())

    if quickest := min(filter(allowed, plans), key=lambda plan: plan.cycles, default=None):
        return quickest
    raise Unsupported("no tile agrees with the knobs")


def traffic(p: Lstm, teams: int, columns: int, kept_share: float = 0) -> float:
    """Lines that local memory gives and takes, for each line of a tile's depth. It manages about one a cycle."""
    products = 1.5 if p.dt == "f32" else 1
    return products * teams * (TEAM_ROWS + columns) + teams * TEAM_ROWS + columns * (1 - kept_share)


def input_plans(p: Lstm, inputs: int, cells: int, units: int) -> Iterator[Plan]:
    planes, width = plane_count(p.dt), round_up(inputs, line_length(p.dt))
    # Split sums take three times the registers.
    large = [(2, 64, 1)] if p.dt == "f32" else [(2, 128, 1), (2, 128, 2)]
    for teams, columns, crews in (1, 64, 1), (1, 128, 1), *large:
        tile = teams * TEAM_ROWS
        rows = round_up(p.t * p.mb, tile)
        tiles = p.directions * rows // tile * 4 * cells // columns
        waves, storing = ceil_div(tiles, units), 7 * teams * columns * planes
        cycles = waves * (width // line_length(p.dt) * traffic(p, teams, columns) + 700)
        cycles += waves * storing if crews == 1 else storing + 500
        defines = {"TEAMS": teams, "COLUMNS": columns, "CREWS": crews}
        defines["STAGES"] = min(8, LOCAL_LINES // (tile + columns))
        yield Plan("inputs", cycles, defines, (min(tiles, units), 1, 1), 128 * teams * crews + 32, rows, cells, width)


def resident_plans(p: Lstm, units: int) -> Iterator[Plan]:
    planes, projects = plane_count(p.dt), "proj" in p.with_
    cells, width = round_up(p.dhc, CHUNK), round_up(max(p.sic, p.dic), CHUNK)
    if p.directions * p.t * p.mb * cells >= 1 << 31:  # its places have 32 bits
        return
    for own, tiles, warps in product((8, 16, 32), (1, 2), (4, 8)):
        band, across = 8 * tiles, cells // own
        if own * band > 32 * warps or across * p.directions > units or width // 32 * projects > across:
            continue
        bands = ceil_div(ceil_div(p.mb, band), units // (across * p.directions))
        down = ceil_div(p.mb, band * bands)
        chunks, proj_chunks = ceil_div(width, warps * CHUNK), ceil_div(cells, warps * CHUNK) * projects
        registers = SPARE_REGISTERS - planes * tiles * (4 * max(chunks, proj_chunks) + own)
        held = min(chunks, registers // (2 * own * planes))
        stored = 2 * planes * warps * ((chunks - held) * own + proj_chunks * 8)
        if held < 1 or bands > MOST_BANDS or stored + warps * band * (own + 1) / 4 > LOCAL_LINES:
            continue
        products = (2 * planes - 1) * tiles * (chunks * own + proj_chunks * 8) * 4
        loads = planes * min(band, p.mb) * (width + cells * projects) / 64
        sums = own * tiles * warps
        if projects:
            cycles = 600 + bands * (2200 + 3.6 * products)
        elif bands == 1:
            cycles = 850 + 2 * products + 0.4 * stored + 3.3 * loads + 0.6 * sums + 6 * across + 150 * (across > 8)
        else:
            cycles = 1050 + 2.4 * across + bands * (270 + 1.45 * products + 0.55 * stored + 0.5 * loads + 1.5 * sums)
        defines = {"CELLS": own, "TILES": tiles, "WARPS": warps, "BANDS": bands, "CHUNKS": chunks, "HELD": held}
        defines |= {"PROJ_CHUNKS": proj_chunks, "RAGGED": (width | cells) % (warps * CHUNK) > 0}
        groups = across, down, p.directions
        yield Plan("resident", cycles, defines, groups, 32 * warps, down * bands * band, cells, width)


def streamed_plans(p: Lstm, units: int) -> Iterator[Plan]:
    projects, cells = "proj" in p.with_, round_up(p.dhc, 64)
    for (teams, crews), columns in product(((1, 1), (2, 1), (1, 2)), (64,) if p.dt == "f32" else (64, 128)):
        tile = teams * TEAM_ROWS
        rows, width = round_up(p.mb, tile * crews), round_up(max(p.sic, p.dic), columns if projects else 64)
        sets, lines = p.directions * rows // (tile * crews) * 4 * cells // columns, width // line_length(p.dt)
        # The ring takes six stages, and kept weights the rest.
        keeps = sets <= units and not projects
        all_kept = keeps and 6 * tile + lines * columns <= LOCAL_LINES
        kept = lines if all_kept else keeps * (LOCAL_LINES - 6 * (tile + columns)) // columns
        line = 90 + 0.64 * traffic(p, teams, columns, kept / lines) + columns * (1 - kept / lines)
        fixed = 1900 + 15 * teams * columns
        cycles = fixed + ceil_div(sets, units) * (crews * lines * line + 11 * columns)
        cycles += projects * (2 * fixed + crews * cells // line_length(p.dt) * line)
        stages = min(12, (LOCAL_LINES - kept * columns) // (tile + columns * (not all_kept)))
        defines = {"TEAMS": teams, "CREWS": crews, "COLUMNS": columns, "STAGES": stages}
        defines |= {"KEPT": kept, "ALL_KEPT": all_kept}
        yield Plan("streamed", cycles, defines, (min(sets, units), 1, 1), 128 * teams * crews + 32, rows, cells, width)


def recurrence_plans(p: Lstm, units: int) -> list[Plan]:
    return [*resident_plans(p, units), *streamed_plans(p, units)]
