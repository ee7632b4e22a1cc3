"""Divides a reduction among the groups of folds.cl, which explains lines, tiles and phases."""

import math

from nnbench.impls.opencl.contract.batches import MOST_RESULTS
from nnbench.impls.opencl.contract.nest import NO_LOOP, Nest
from nnbench.impls.opencl.contract.schedule import Schedule, Teams
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import SERIAL, WIDEST_ACCESS, divisor
from nnbench.impls.opencl.knobs import Facts
from nnbench.tensors.layout import ceil_div, round_up

FEWEST_TURNS = 2  # steps for each item, which repay the fold


def schedule_folds(nest: Nest, element_size: int, facts: Facts, device: ClDevice) -> Schedule | None:
    """Returns None unless src is made of enough lines, and the knobs choose this kernel."""
    inner, *outer = nest.kept
    if nest.rows:
        run = nest.longest_run
        steps = len(nest.runs)
        stride = nest.run_stride
    else:
        run = 1
        steps = nest.longest_run
        stride = nest.stride if len(nest.runs) == 1 else 0
    if not stride or inner.stride != run:
        return None
    knobs = device.knobs("contract_folds", **facts)
    if knobs["GROUP"] == SERIAL:
        return None
    group = fitted_group(device, knobs["GROUP"])

    # Cut the line into tiles, which leave room for the phases of a whole period.
    width = min(WIDEST_ACCESS // element_size, MOST_RESULTS)
    period = width // math.gcd(width, stride)
    overhang = width - math.gcd(width, stride, int(nest.runs[0, 0]), *(loop.stride for loop in outer))
    longest_tile = min(group // period * width, knobs["TILE"] // element_size) - width + 1
    if longest_tile < run:
        return None
    tiles = ceil_div(inner.extent, min(longest_tile // run, group))
    results = ceil_div(inner.extent, tiles)
    if tiles > 1 and results * run % width:
        overhang = width - 1

    merged = tiles == 1 and stride == results * run
    if merged:
        items_per_phase = group
        phases = (group * width - overhang) // (period * stride) * period
    else:
        items_per_phase = ceil_div(results * run + overhang, width)
        phases = group // items_per_phase // period * period
    if steps < FEWEST_TURNS * phases:
        return None

    loads = knobs["LOADS"]
    batch_steps = min(loads, 1 << (steps // phases).bit_length() - 1)
    groups = nest.result.size // inner.extent * tiles
    splits = 1
    if steps > knobs["SPLIT_FROM"] * phases * loads:
        splits = max(1, knobs["ITEMS_PER_UNIT"] * device.compute_units // (group * groups))
    steps_per_split = max(round_up(ceil_div(steps, splits), phases), phases * batch_steps)

    teams = Teams(results, group // results)
    defines: dict[str, object] = {
        "WIDTH": width,
        "ROWS": True,
        "FOLDED": True,
        "MERGED": merged,
        "BATCH_STEPS": batch_steps,
        "READ_ONCE": knobs["READ_ONCE"],
    }
    shape = (
        stride,
        divisor(run),
        divisor(groups),
        inner.extent,
        divisor(tiles),
        phases,
        divisor(items_per_phase),
        teams,
    )
    outputs = nest.result.size
    kept = tuple(outer) or (NO_LOOP,)
    return Schedule(group, defines, kept, 1, outputs, outputs, groups, steps, steps_per_split, shape, teams.size)
