"""The host's side of the shuffle kernel: finds its cheapest plan, decides whether that pays, and fills its tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.call import Route, route_name
from nnbench.impls.numba.concat.parts import Part, parts_by_source
from nnbench.impls.numba.concat.pattern import (
    COLUMN_COST,
    PADDING,
    Nest,
    Pattern,
    Windows,
    columns_of,
    nest_of,
    slab_repeats,
    store_cost,
    windows_of,
)
from nnbench.impls.numba.concat.shuffle_kernel import STAGE_BYTES, ShuffleArgs, shuffle_kernel
from nnbench.impls.numba.kernel import BoundKernel, bind, table, zeros
from nnbench.impls.numba.reorder import Source, reorder_accesses, stays_in_l2, wants_nontemporal
from nnbench.impls.numba.reorder.kernel import CONVERTED_LANES
from nnbench.impls.numba.simd.byte_shuffles import reach, stored_shuffles
from nnbench.impls.numba.simd.host import AVX512, CACHE_LINE, PAGE
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, ceil_div, round_up

MIN_ELEMENTS = 8 << 10  # of the target, that are worth the planning

# What a load or a store costs, as measured on Zen 5. The shuffle kernel's go by its width in bytes.
ACCESS_COSTS = {64: 1.35 if AVX512 else 1.6, 32: 1, 16: 0.7}
REORDER_COST_IN_L2 = 0.75  # its accesses are narrow, and need no shuffle
REORDER_COST = 1.25  # it converts each piece by itself, and passes over the target once for each box
REORDER_COST_BEYOND_CACHES = 2  # with short rows its stores cannot bypass them


class Slabs(NamedTuple):
    repeats: Array
    offsets: Array  # [slab, tensor], in elements


class ShufflePlan(NamedTuple):
    cost: float
    width: int  # the bytes of a window
    nest: Nest
    columns: Pattern
    windows: Windows
    slabs: Slabs


def slabs_of(nest: Nest, itemsize: int) -> Slabs:
    """Rows that are left over get a slab of one repeat, which overlaps the one before."""
    total, left_over = divmod(nest.rows.extent, nest.pattern_rows)
    most = slab_repeats(len(nest.pattern.targets) * itemsize)
    count = ceil_div(total, min(most, STAGE_BYTES // (nest.run * itemsize)))
    first_repeats = np.arange(0, total, ceil_div(total, count))
    repeats = np.diff(first_repeats, append=total)
    first_rows = first_repeats * nest.pattern_rows
    if left_over:
        repeats = np.append(repeats, 1)
        first_rows = np.append(first_rows, nest.rows.extent - nest.pattern_rows)
    offsets = first_rows[:, None] * nest.rows.strides
    for loop in nest.outer:
        offsets = (np.arange(loop.extent)[:, None, None] * loop.strides + offsets).reshape(-1, len(loop.strides))
    return Slabs(np.resize(repeats, len(offsets)), offsets)


def cheapest_plan(part: Part, target: Pointer, converts: bool, budget: float) -> ShufflePlan | None:
    """Try each width of a window. Return None if all cost more than the budget."""
    itemsize = part.sources[0].data.itemsize
    best = None
    for width, access_cost in ACCESS_COSTS.items():
        lanes = min(width // itemsize, CONVERTED_LANES) if converts else width // itemsize
        most_accesses = (best.cost if best else budget) / access_cost
        fewest_accesses = part.elements / lanes
        nest = nest_of(part.layouts, part.axis, lanes, target.itemsize) if fewest_accesses < most_accesses else None
        if not nest:
            continue
        columns = columns_of(nest, lanes)
        slabs = slabs_of(nest, target.itemsize)
        repeats = slabs.repeats.sum()
        stores = len(columns.targets) * (repeats * store_cost(nest.run, lanes) + len(slabs.repeats) * COLUMN_COST)
        windows = windows_of(columns, max(1, reach(width) // itemsize), (most_accesses - stores) / repeats)
        if windows:
            best = ShufflePlan(
                access_cost * (stores + repeats * len(windows.columns)), width, nest, columns, windows, slabs
            )
    return best


def shuffle_table(plan: ShufflePlan, itemsize: int) -> tuple[Pointer, Array]:
    """Return the different shuffles, and the address of each window's."""
    lanes = plan.windows.lanes[:, :, None]
    by_byte = np.where(lanes < 0, -1, lanes * itemsize + np.arange(itemsize)).reshape(len(lanes), -1)
    indices = np.full((len(lanes), plan.width), -1, np.int8)
    indices[:, : by_byte.shape[1]] = by_byte
    _, firsts, numbers = np.unique(indices.view(f"V{plan.width}").ravel(), return_index=True, return_inverse=True)
    stored = stored_shuffles(indices[firsts])
    aligned = zeros(stored.size, "s8")
    aligned.array.view(np.int8)[:] = stored.ravel()
    return aligned, aligned.host_address + numbers * stored.shape[1]


def safe_repeats(source: Pointer, starts: Array, offsets: Array, step: int, width: int) -> tuple[Array, Array]:
    """Return for each slab the range of repeats whose loads, at these offsets, stay within the source's pages."""
    lowest = source.host_address // PAGE * PAGE
    highest = round_up(source.host_address + source.array.nbytes, PAGE) - width
    return -((starts + offsets.min() - lowest) // step), (highest - starts - offsets.max()) // step + 1


def slab_table(plan: ShufflePlan, tensors: Sequence[Pointer], steps: Array) -> Pointer:
    """A slab with repeats that are not safe is cut into those before the safe ones, these, and the rest."""
    repeats, offsets = plan.slabs
    starts = offsets * [data.itemsize for data in tensors] + [data.host_address for data in tensors]
    first_safe = np.zeros_like(repeats)
    end_safe = repeats
    for index, source in enumerate(tensors[:-1]):
        window_offsets = plan.windows.offsets[plan.windows.sources == index] * source.itemsize
        first, end = safe_repeats(source, starts[:, index], window_offsets, steps[index], plan.width)
        first_safe = np.clip(first, first_safe, repeats)
        end_safe = np.minimum(end_safe, end)
    bounds = np.stack([np.zeros_like(repeats), first_safe, np.maximum(first_safe, end_safe), repeats], axis=1)
    counts = np.diff(bounds)
    slab, part = np.nonzero(counts)
    addresses = starts[slab] + bounds[slab, part, None] * steps
    at_edge = part != 1
    return table(np.column_stack([counts[slab, part], at_edge, addresses[:, -1], addresses[:, :-1]]))


def plan_part(part: Part, padding: Source, target: Pointer, converts: bool) -> ShufflePlan | None:
    """Return the plan, unless a reorder is the better way."""
    if part.elements < MIN_ELEMENTS:
        return None
    in_caches = REORDER_COST_IN_L2 if stays_in_l2(part.moved_bytes(target)) and not converts else REORDER_COST
    reorder_cost = REORDER_COST_BEYOND_CACHES if wants_nontemporal(target.array) else in_caches
    budget = reorder_cost * reorder_accesses([padding, *part.sources], target.itemsize, converts)
    return cheapest_plan(part, target, converts, budget)


def bind_part(part: Part, plan: ShufflePlan, target: Pointer, converts: bool) -> BoundKernel:
    tensors = [*(source.data for source in part.sources), target]
    moved_bytes = part.moved_bytes(target)
    nontemporal = wants_nontemporal(target.array)
    width = plan.width
    nest = plan.nest
    columns = plan.columns
    windows = plan.windows
    itemsize = tensors[0].itemsize
    column_count, lanes = columns.targets.shape
    steps = nest.pattern_rows * np.array(nest.rows.strides) * [data.itemsize for data in tensors]
    shuffles, shuffle_addresses = shuffle_table(plan, itemsize)
    window_words = [windows.sources, windows.offsets * itemsize, steps[windows.sources], shuffle_addresses]
    column_offsets = columns.targets[:, 0].reshape(-1, ceil_div(nest.run, lanes)) * target.itemsize  # [run, column]
    scales = np.array([source.scale for source in part.sources])
    slabs = slab_table(plan, tensors, steps)
    slab_count, slab_words = slabs.array.shape
    tasks = task_count(moved_bytes, slab_count)
    args = ShuffleArgs(
        slabs=slabs,
        run_offsets=table(column_offsets[:, 0]),
        column_offsets=table(column_offsets[0] - column_offsets[0, 0]),
        first_windows=table(np.searchsorted(windows.columns, np.arange(column_count + 1))),
        windows=table(np.stack(window_words, axis=1)),
        scales=table(np.where(columns.sources == PADDING, 0, scales[columns.sources]), "f32"),
        slab_count=slab_count,
        slab_words=slab_words,
        runs=column_offsets.shape[0],
        columns=column_offsets.shape[1],
        run_bytes=nest.run * target.itemsize,
        tasks=tasks,
        width=width,
        source_type=tensors[0].element if converts else "s8",
        target_type=target.element if converts else "s8",
        converted_lanes=lanes if converts else 0,
        nontemporal=nontemporal,
        prefetches=nontemporal or (width == CACHE_LINE and not stays_in_l2(moved_bytes)),  # else it loses time
    )
    return bind(shuffle_kernel, args, tasks).keeping(shuffles, tensors)


def bind_shuffle(
    sources: Sequence[Source], padding: Source, target: Pointer, layouts: Sequence[Layout], axis: int, converts: bool
) -> Route | None:
    """Return the route, unless a reorder is the better way. `layouts` has the sources', and then the target's."""
    whole = Part(sources, tuple(layouts), axis)
    divisions = [[whole]]
    if not padding.boxes and (by_source := parts_by_source(whole)):
        divisions.append(by_source)

    choices = []
    for parts in divisions:
        planned = [(part, plan) for part in parts if (plan := plan_part(part, padding, target, converts))]
        if len(planned) == len(parts):
            choices.append(planned)
    if not choices:
        return None

    cheapest = min(choices, key=lambda planned: sum(plan.cost for _, plan in planned))
    kernels = [bind_part(part, plan, target, converts) for part, plan in cheapest]
    nontemporal = wants_nontemporal(target.array)
    return Route(route_name("shuffle", convert=converts, nontemporal=nontemporal, by_source=len(kernels) > 1), kernels)
