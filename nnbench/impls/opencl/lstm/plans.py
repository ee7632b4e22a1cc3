"""Lists the tensor kernels' tiles that fit a layer into the registers, the local memory and the multiprocessors."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from nnbench.drivers.lstm.activations import USUAL
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.lstm.operands import CHUNK, kblock_length, plane_count
from nnbench.tensors.layout import ceil_div, round_up

LINE_BYTES, FRAGMENT_BYTES = 128, 512
LOCAL_BYTES = 226 << 10  # one multiprocessor's local memory, less some for the signals
LOCAL_LINES = LOCAL_BYTES // LINE_BYTES
HELD_KBLOCKS = 18  # that fit into the weight-stationary warpgroups' registers
EXCHANGE_LINES = 256  # of local memory, for the weight-stationary warpgroups' sums
SPARE_REGISTERS = 200  # of a work-item's 255, after addresses and the cell update
STREAMING_REGISTERS = 64  # for weights on their way from memory
MOST_BANDS = 4  # they are unrolled
# Tuning tables know these defines by other names.
KNOB_NAMES = {"WARPGROUPS": "TEAMS", "CONSUMERS": "CREWS", "HELD_KBLOCKS": "HELD_LINES"}
SOLO_X_CHUNKS = {1: 6, 2: 8, 3: 4, 4: 1}  # that fit into the registers beside that many chunks of h
SOLO_ROWS, WARPGROUP_ROWS, WARPGROUP_ITEMS = 4, 64, 128


class Plan(NamedTuple):
    kernel: str
    defines: Values
    groups: tuple[int, int, int]
    items: int  # in a group
    # The padded sizes: of the batch, of the cells, of h and of x.
    rows: int
    cells: int
    width: int
    x_width: int
    streamed_bytes: int = 0  # of the weights that every step reads again

    @property
    def fused(self) -> bool:
        return bool(self.defines.get("FUSED"))

    @property
    def staged(self) -> bool:
        """Whether prepare.cl runs first. A fused solo or resident recurrence readies its own operands."""
        return self.kernel == "streamed" or not self.fused

    @property
    def tile_rows(self) -> int:
        """0 where the operands are in chunks, not in k-blocks."""
        return WARPGROUP_ROWS * self.defines.get("WARPGROUPS", 0)

    def agrees_with(self, knobs: Values) -> bool:
        settings = {self.kernel.upper(): 1, **self.defines}
        return all(knobs.get(KNOB_NAMES.get(name, name), value) == value for name, value in settings.items())


def extras(p: Lstm) -> int:
    """cells/lstm.cl's EXTRAS."""
    if not p.activations(0) == p.activations(1) == USUAL:
        return 2
    return int(any(("peep" in p.with_, p.clip, p.cell_clip, p.proj_clip, p.couple != "none")))


def tile_count(p: Lstm, rows: int, tile_rows: int, columns: int, tile_columns: int) -> int:
    return p.directions * (rows // tile_rows) * (columns // tile_columns)


def deal_rows(p: Lstm, tile_rows: int, columns: int, units: int) -> tuple[int, int]:
    """Where each group stays with one of that many columns: its tiles of rows, and the groups that share a column."""
    each = ceil_div(ceil_div(p.mb, tile_rows), units // columns)
    return each, ceil_div(p.mb, tile_rows * each)


def input_plans(p: Lstm, recurrence: Plan, units: int) -> Iterator[Plan]:
    # Split sums take three times the registers.
    large = [(2, 64, 1)] if p.dt == "f32" else [(2, 128, 1), (2, 128, 2)]
    for warpgroups, columns, consumers in (1, 64, 1), (1, 128, 1), *large:
        tile = warpgroups * WARPGROUP_ROWS
        rows = round_up(p.t * p.mb, tile)
        tiles = tile_count(p, rows, tile, 4 * recurrence.cells, columns)
        stages = min(8, LOCAL_LINES // (tile + columns))
        defines = {"WARPGROUPS": warpgroups, "COLUMNS": columns, "CONSUMERS": consumers, "STAGES": stages}
        groups, items = (min(tiles, units), 1, 1), WARPGROUP_ITEMS * (warpgroups * consumers + 1)
        yield Plan("inputs", defines, groups, items, rows, recurrence.cells, recurrence.width, recurrence.x_width)


def solo_plans(p: Lstm, inputs: int) -> Iterator[Plan]:
    chunks, planes = ceil_div(p.dhc, CHUNK), plane_count(p.dt)
    if chunks > (3 if p.dt == "f32" else 4) or p.sic != p.dhc or "proj" in p.with_:
        return
    cells, groups = chunks * CHUNK, (ceil_div(p.mb, SOLO_ROWS), 1, p.directions)
    for fused in False, True:
        x_width = round_up(inputs, CHUNK if fused else kblock_length(p.dt))
        x_chunks = fused * x_width // CHUNK
        if not fused or (planes == 1 and 0 < x_chunks <= SOLO_X_CHUNKS[chunks]):
            defines = {"CHUNKS": chunks, "X_CHUNKS": x_chunks, "FUSED": fused}
            yield Plan("solo", defines, groups, 4 * cells, round_up(p.mb, 8), cells, cells, x_width)


def delay(own: int, planes: int, x_chunks: int) -> int:
    """resident.cl's DELAY, as measured. Few cells are ready sooner, and the product of x is a delay too."""
    return max(0, {8: 160, 16: 100, 32: 0}[own] - x_chunks * own * planes - 100 * bool(x_chunks) * (planes - 1))


def resident_plans(p: Lstm, inputs: int, units: int) -> Iterator[Plan]:
    planes, projects, norms = plane_count(p.dt), "proj" in p.with_, ("ln" in p.with_) * (1 + ("peep" in p.with_))
    cells, width = round_up(p.dhc, CHUNK), round_up(max(p.sic, p.dic), CHUNK)
    for own, tiles, warps, fused in product((8, 16, 32), (1, 2), (4, 5, 6, 8), (False, True)):
        band, across, items = 8 * tiles, cells // own, 32 * warps
        x_width = round_up(inputs, CHUNK if fused else kblock_length(p.dt))
        widths = width, x_width * fused, cells * projects
        ragged = any(size % (warps * CHUNK) for size in widths)
        # A work-item updates one cell at most, and in layer norm all take part. Five or six warps are for even shares.
        suits = own * band == items if norms else own * band <= items and not (ragged and warps % 4)
        if not suits or across * p.directions > units or width // 32 * projects > across:
            continue
        bands, down = deal_rows(p, band, across * p.directions, units)
        chunks, x_chunks, proj_chunks = (ceil_div(size, warps * CHUNK) for size in widths)
        fragments = planes * ((chunks + x_chunks) * own + proj_chunks * 8) // 2  # of a warp
        operands_and_sums = planes * tiles * (4 * (max(chunks, proj_chunks) + x_chunks) + own)
        registers = SPARE_REGISTERS - operands_and_sums - 12 * fused - 4 * (bands - 1)
        parts_bytes = 2 * 16 * warps * band * (own + 1)
        room = (LOCAL_BYTES - parts_bytes) // (warps * FRAGMENT_BYTES)
        registers -= STREAMING_REGISTERS * (fragments > registers // 4 + room)
        if registers < 0 or bands > MOST_BANDS:
            continue
        held = min(fragments, registers // 4)
        kept = min(fragments - held, room)
        defines = {"CELLS": own, "TILES": tiles, "WARPS": warps, "BANDS": bands, "FUSED": fused, "NORMS": norms}
        defines |= {"CHUNKS": chunks, "X_CHUNKS": x_chunks, "PROJ_CHUNKS": proj_chunks, "RAGGED": ragged}
        defines |= {"HELD": held, "KEPT": kept, "DELAY": delay(own, planes, x_chunks) * (across > 8)}
        streamed = (fragments - held - kept) * FRAGMENT_BYTES * warps * across * p.directions
        groups, rows = (across, down, p.directions), down * bands * band
        yield Plan("resident", defines, groups, items, rows, cells, width, x_width, streamed)


def streamed_plans(p: Lstm, x_width: int, units: int) -> Iterator[Plan]:
    projects, cells = "proj" in p.with_, round_up(p.dhc, 64)
    # Split sums take three times the registers, which leaves room for two warpgroups.
    shapes = [(1, 64), (2, 64)] + [(3, 64), (1, 128), (2, 128)] * (p.dt != "f32")
    for (warpgroups, columns), fused, laps in product(shapes, (False, True), (False, True)):
        tile, consumers = warpgroups * WARPGROUP_ROWS, 1 if p.dt == "f32" and warpgroups > 1 else 2
        rows, width = round_up(p.mb, tile), round_up(max(p.sic, p.dic), columns if projects else 64)
        tiles, proj_tiles = (tile_count(p, rows, tile, size, columns) for size in (4 * cells, width * projects))
        groups, column_count = min(tiles + proj_tiles, units), tiles * tile // rows
        if laps:
            if projects or not column_count <= units < tiles:
                continue
            each, sharers = deal_rows(p, tile, column_count, units)
            groups, rows = column_count * sharers, tile * each * sharers
        kblocks = (width + fused * x_width) // kblock_length(p.dt)
        keeps = laps or max(tiles, proj_tiles) <= units
        least_stages = 8 if tile + columns <= 128 else 6
        all_kept = keeps and not projects and least_stages * tile + kblocks * columns <= LOCAL_LINES
        room = (LOCAL_LINES - least_stages * (tile + columns)) // columns
        kept = kblocks if all_kept else keeps * min(kblocks, room)
        stages = min(12, (LOCAL_LINES - kept * columns) // (tile + columns * (not all_kept)))
        defines = {"WARPGROUPS": warpgroups, "CONSUMERS": consumers, "COLUMNS": columns, "FUSED": fused, "LAPS": laps}
        defines |= {"STAGES": stages, "KEPT": kept, "ALL_KEPT": all_kept, "HELD_KBLOCKS": 0}
        streamed, items = (
            (kblocks - kept) * LINE_BYTES * 4 * cells * p.directions,
            WARPGROUP_ITEMS * (warpgroups * consumers + 1),
        )
        yield Plan("streamed", defines, (groups, 1, 1), items, rows, cells, width, x_width, streamed)


def stationary_plans(p: Lstm, x_width: int, units: int) -> Iterator[Plan]:
    """Streamed recurrences with weight-stationary warpgroups, which want an even number of k-blocks."""
    if p.dt == "f32" or "proj" in p.with_ or extras(p):
        return
    for fused in False, True:
        cells, width = (round_up(size, 64 if fused else 128) for size in (p.dhc, max(p.sic, p.dic)))
        inputs = round_up(width + x_width, 128) - width if fused else x_width
        column_count, kept = p.directions * cells // 16, (width + fused * inputs) // 64 - HELD_KBLOCKS
        stages = min(16, (LOCAL_LINES - EXCHANGE_LINES) // 64 - kept) // 2 * 2
        if column_count > units or kept <= 0 or stages < 8:
            continue
        each, sharers = deal_rows(p, WARPGROUP_ROWS, column_count, units)
        groups, rows = column_count * sharers, WARPGROUP_ROWS * each * sharers
        defines = {"WARPGROUPS": 1, "CONSUMERS": 1, "COLUMNS": 64, "FUSED": fused, "LAPS": True}
        defines |= {"STAGES": stages, "KEPT": kept, "ALL_KEPT": True, "HELD_KBLOCKS": HELD_KBLOCKS}
        yield Plan("streamed", defines, (groups, 1, 1), 4 * WARPGROUP_ITEMS, rows, cells, width, inputs)


def has_few_places(p: Lstm, inputs: int) -> bool:
    """The solo and the resident recurrence count them in 32 bits."""
    widest = round_up(max(p.dhc, p.sic, p.dic, inputs), 64)
    return p.directions * p.t * (p.mb + 64) * plane_count(p.dt) * (widest + CHUNK) < 1 << 31


def recurrence_plans(p: Lstm, inputs: int, units: int) -> list[Plan]:
    """Only the resident recurrence has layer norm. Without that, there is always a plan."""
    x_width, normalises = round_up(inputs, kblock_length(p.dt)), "ln" in p.with_
    plans: list[Plan] = []
    if has_few_places(p, inputs):
        plans += resident_plans(p, inputs, units)
        plans += () if normalises else solo_plans(p, inputs)
    plans += () if normalises else (*streamed_plans(p, x_width, units), *stationary_plans(p, x_width, units))
    return plans
