"""Lists the resident recurrence's plans that fit the registers, the local memory and the multiprocessors."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.cells import cell_of
from nnbench.impls.opencl.recurrent.operands import CHUNK, Format, Product, format_for
from nnbench.impls.opencl.recurrent.plan import WARP, Padded, Plan, deal_rows, has_few_places, padded_width
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.tensors.layout import ceil_div, round_up

VECTOR_BYTES = 16
VECTOR_REGISTERS = 4
RESERVED_BYTES = 1024  # of local memory, which NVIDIA's compiler may add to

# A work-item's registers that hold no weights.
OTHER_REGISTERS = 55  # for addresses and the cell update
FUSED_REGISTERS = 12  # for the bias and the addresses of x
BAND_REGISTERS = 4  # for the state of each further band
STREAMING_REGISTERS = {"mma": 64, "fma": 32}  # for weights on their way from memory

MOST_UNROLLED_BANDS = {"mma": 4, "fma": 2}
FEW_ROWS = 4
MOST_BANDS = 64
MOST_UNROLLED_FMAS = 4096  # more take long to build, and overflow the instruction cache

# DELAY of resident.cl, as measured, by the group's cells. Few cells are ready sooner.
DELAYS = {8: 160, 16: 100, 32: 0}
SPLIT_X_CYCLES = 100  # that the extra exchange of split x takes
# The loads of x and of h hinder each other above that many rows, in f32 or from that width on.
SMALL_BAND_ROWS = 5
LARGE_BAND_WIDTH = 512
FEW_GROUPS = 8  # hinder each other too little for a delay to pay


class Share(NamedTuple):
    """What one group takes of a layer."""

    cells: int
    band: int  # rows
    warps: int
    bands: int
    is_fused: bool

    @property
    def items(self) -> int:
        return WARP * self.warps


class Fit(NamedTuple):
    """How a product's kernel holds a share."""

    defines: Values
    streamed_bytes: int  # of a group


def depths_of(p: Recurrent, padded: Padded, share: Share) -> tuple[int, int, int]:
    """The k of R, of W and of the projection, where the kernel multiplies by them."""
    return padded.width, padded.x_width if share.is_fused else 0, padded.cells if "proj" in p.with_ else 0


def spare_registers(share: Share, target: Target, product: str) -> int:
    spare = target.registers - OTHER_REGISTERS
    if share.is_fused:
        spare -= FUSED_REGISTERS
    unrolled_bands = share.bands if share.bands <= MOST_UNROLLED_BANDS[product] else 2
    return spare - BAND_REGISTERS * (unrolled_bands - 1)


def delay(share: Share, format: Format, x_chunks: int) -> int:
    """A product of x that follows it is a delay too."""
    cycles = DELAYS[share.cells] - x_chunks * share.cells * format.planes
    if x_chunks and format.is_split:
        cycles -= SPLIT_X_CYCLES
    return max(0, cycles)


def timing(p: Recurrent, padded: Padded, share: Share, x_chunks: int) -> Values:
    """When a group on tensor cores asks for h and for x. These choices were measured."""
    format = format_for(p.dt, "mma")
    waits_for_each_h = share.is_fused and share.bands == 1 and "proj" not in p.with_
    loads_much = p.mb > SMALL_BAND_ROWS and (format.is_split or padded.width >= LARGE_BAND_WIDTH)
    x_is_last = waits_for_each_h and loads_much and share.band == 8
    x_is_in_delay = waits_for_each_h and not x_is_last
    cycles = delay(share, format, 0 if x_is_in_delay else x_chunks)
    is_crowded = padded.cells // share.cells > FEW_GROUPS
    return {"DELAY": cycles if is_crowded else 0, "X_IN_DELAY": x_is_in_delay, "X_LAST": x_is_last}


def fit_mma(p: Recurrent, padded: Padded, share: Share, target: Target) -> Fit | None:
    format = format_for(p.dt, "mma")
    depths = depths_of(p, padded, share)
    is_ragged = any(depth % (share.warps * CHUNK) for depth in depths)
    if is_ragged and share.warps % 4:  # five or six warps are only for even shares
        return None
    chunks, x_chunks, proj_chunks = (ceil_div(depth, share.warps * CHUNK) for depth in depths)
    tiles = share.band // 8
    fragments = format.planes * ((chunks + x_chunks) * share.cells + proj_chunks * 8) // 2

    operand_registers = format.planes * tiles * VECTOR_REGISTERS * (max(chunks, proj_chunks) + x_chunks)
    sum_registers = format.planes * tiles * share.cells
    registers = spare_registers(share, target, "mma") - operand_registers - sum_registers
    parts_bytes = 2 * VECTOR_BYTES * share.warps * share.band * (share.cells + 1)
    room = (target.local_bytes - RESERVED_BYTES - parts_bytes) // (share.items * VECTOR_BYTES)
    if fragments > registers // VECTOR_REGISTERS + room:
        registers -= STREAMING_REGISTERS["mma"]
    if registers < 0 or room < 0:
        return None
    held = min(fragments, registers // VECTOR_REGISTERS)
    kept = min(fragments - held, room)
    defines = {"TILES": tiles, "CHUNKS": chunks, "X_CHUNKS": x_chunks, "PROJ_CHUNKS": proj_chunks, "RAGGED": is_ragged}
    defines |= {"HELD": held, "KEPT": kept, **timing(p, padded, share, x_chunks)}
    defines["UNROLLED"] = share.bands <= MOST_UNROLLED_BANDS["mma"]
    return Fit(defines, (fragments - held - kept) * share.items * VECTOR_BYTES)


def fit_fma(p: Recurrent, padded: Padded, share: Share, target: Target) -> Fit | None:
    slices = share.items // share.cells
    if slices < 8 or share.band > share.cells:
        return None
    chunks, x_chunks, proj_chunks = (ceil_div(depth, 4 * slices) for depth in depths_of(p, padded, share))
    pieces, x_pieces = (ceil_div(n * share.band, share.cells) for n in (max(chunks, proj_chunks), x_chunks))
    fragments = 4 * (chunks + x_chunks + proj_chunks)

    registers = spare_registers(share, target, "fma") - VECTOR_REGISTERS * (pieces + x_pieces + share.band)
    if fragments > registers // VECTOR_REGISTERS:
        registers -= STREAMING_REGISTERS["fma"]
    room = target.local_bytes // (share.items * VECTOR_BYTES)
    fmas = 4 * fragments * share.band
    if registers < 0 or room < share.band or fmas > MOST_UNROLLED_FMAS:
        return None
    held = min(fragments, registers // VECTOR_REGISTERS)
    slots = min(max(pieces, x_pieces), room)
    defines = {"CHUNK_ROWS": share.band, "CHUNKS": chunks, "X_CHUNKS": x_chunks, "PROJ_CHUNKS": proj_chunks}
    defines |= {"HELD": held, "SLOTS": slots, "OVERLAID": slots + share.band > room, "DELAY": 0}
    defines |= {"X_IN_DELAY": False, "X_LAST": False}
    defines["UNROLLED"] = share.bands <= MOST_UNROLLED_BANDS["fma"] and share.bands * fmas <= MOST_UNROLLED_FMAS
    return Fit(defines, (fragments - held) * share.items * 4 * format_for(p.dt, "fma").weight_bytes)


def shares_for(format: Format) -> Iterator[tuple[int, int, int]]:
    """The cells, the band and the warps of a group. A work-item updates at most one cell of a band."""
    choices = ((4, 8, 16, 32), (1, 2, 4, 8), (2, 4, 8)) if format.is_fma else ((8, 16, 32), (8, 16), (4, 5, 6, 8))
    return ((cells, band, warps) for cells, band, warps in product(*choices) if cells * band <= WARP * warps)


def product_plans(p: Recurrent, inputs: int, target: Target, kind: Product) -> Iterator[Plan]:
    format = format_for(p.dt, kind)
    if not has_few_places(p, inputs, format):
        return
    cells = cell_of(p).padded_count(CHUNK)
    for (own_cells, band, warps), is_fused in product(shares_for(format), (False, True)):
        across = cells // own_cells
        width = padded_width(p, cells, CHUNK)
        if "proj" in p.with_:
            own_outputs = 4 * own_cells if format.is_fma else 32
            width = round_up(width, own_outputs)
            if width // own_outputs > across:
                continue
        bands, down = deal_rows(p, band, across * p.directions, target.units)
        if bands > MOST_BANDS or (format.is_fma and band >= 2 * p.mb):
            continue
        share = Share(own_cells, band, warps, bands, is_fused)
        padded = Padded(down * bands * band, cells, width, round_up(inputs, CHUNK if is_fused else format.kblock))
        fit = fit_fma(p, padded, share, target) if format.is_fma else fit_mma(p, padded, share, target)
        if fit is None:
            continue
        defines = {"CELLS": own_cells, "BAND": band, "WARPS": warps, "BANDS": bands, "FUSED": is_fused, "NORMS": 0}
        defines |= {**fit.defines, "STEPWISE": True}
        streamed_bytes = fit.streamed_bytes * across * p.directions
        groups = across, down, p.directions
        plan = Plan("resident", kind, defines, groups, share.items, padded, streamed_bytes)
        yield plan
        if target.may_wait and across * p.directions <= target.units:
            yield plan.with_defines(STEPWISE=False)


def plans(p: Recurrent, inputs: int, target: Target) -> Iterator[Plan]:
    """An MMA takes eight rows, however few there are. So for very few, multiply-adds can beat the tensor cores."""
    if target.product != "fma":
        yield from product_plans(p, inputs, target, "mma")
    if target.product == "fma" or (p.mb <= FEW_ROWS and not target.is_emulated):
        yield from product_plans(p, inputs, target, "fma")


def normalising(p: Recurrent, plan: Plan, target: Target) -> Plan | None:
    """The same plan with the layer norm of norm.cl, in which every work-item must take part."""
    if plan.kernel != "resident" or plan.product != "mma" or (plan.is_stepwise and not target.is_emulated):
        return None
    if plan.defines["CELLS"] * plan.defines["BAND"] != plan.items:
        return None
    return plan.with_defines(NORMS=2 if "peep" in p.with_ else 1)
