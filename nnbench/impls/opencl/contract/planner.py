"""Sets the knobs of batches.cl that the rules leave open, by estimating the time of each candidate in planner.yaml."""

import math
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import yaml

from nnbench.impls.opencl.contract.batches import schedule_batches
from nnbench.impls.opencl.contract.nest import Nest
from nnbench.impls.opencl.contract.schedule import Schedule
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import WARP, WIDEST_ACCESS
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.layout import ceil_div

PATH = Path(__file__).with_suffix(".yaml")
TABLES = yaml.safe_load(PATH.read_text())
COSTS = SimpleNamespace(**TABLES["costs"])

# Of the card on which the costs were measured.
LINE_BYTES = 128
UNIT_REGISTERS = 1 << 16
REGISTER_BYTES = 4

OTHER_REGISTERS = 32  # that an item needs beside those for its loads
MOST_WASTE = 3  # lines that are touched in vain for each one that is read; more hardly cost anything further
MOST_EXCHANGED = 4096  # totals of a group; at 8 bytes each, they fill the local memory that OpenCL promises
# These are as in teams.cl.
RADIX = 8
PARTIALS_IN_FLIGHT = 8


def lines_in_load(nest: Nest, schedule: Schedule, form: SimpleNamespace, element_size: int) -> float:
    """Returns about how many cache lines one load of a warp touches."""
    inner = schedule.kept[0]
    teams = min(WARP, max(form.INTERLEAVED, WARP // form.TEAM_SIZE))
    ranks = ceil_div(WARP, teams)
    steps = (form.WIDTH, ceil_div(nest.longest_run, form.WIDTH)) if nest.rows else (nest.stride, nest.longest_run)
    adjacent = form.WIDTH
    for stride, extent, count in sorted([(inner.stride, inner.extent, teams), (*steps, ranks)]):
        if stride <= adjacent:
            adjacent = max(adjacent, stride * min(extent, count))
    pieces = max(1, WARP * form.WIDTH / adjacent)
    return pieces * max(1, WARP * form.WIDTH * element_size / pieces / LINE_BYTES)


def exchange_steps(form: SimpleNamespace) -> tuple[int, int]:
    """Returns the shuffles and the barriers with which a team combines its totals."""
    can_shuffle = form.INTERLEAVED.bit_count() == 1
    ranks_in_warp = max(1, min(form.TEAM_SIZE, WARP // form.INTERLEAVED)) if can_shuffle else 1
    shuffles = math.ceil(math.log2(ranks_in_warp))
    barriers = math.ceil(math.log2(ceil_div(form.TEAM_SIZE, 1 << shuffles)) / math.log2(RADIX))
    return shuffles, barriers


def combining_time(schedule: Schedule, device: ClDevice, exchange_time: float, barriers: int) -> float:
    """Returns the nanoseconds that the splits' partial totals take to be combined."""
    if schedule.splits == 1:
        return 0
    results = schedule.results_per_output
    if schedule.last_split_combines(device):
        team_size = schedule.team_size
        partials = schedule.splits * results * min(schedule.outputs, schedule.group // team_size)
        waits = barriers * results * schedule.group / WARP
        time = COSTS.polling + exchange_time + partials * COSTS.partial + waits * COSTS.polling_warp
    else:
        team_size = schedule.combining_teams.size
        time = COSTS.second_launch + results * COSTS.second_result
    in_flight = PARTIALS_IN_FLIGHT // ceil_div(results * REGISTER_BYTES, WIDEST_ACCESS)
    return float(time + ceil_div(schedule.splits, team_size * in_flight) * COSTS.partial_batch)


def estimate(nest: Nest, element_size: int, device: ClDevice, schedule: Schedule) -> float:
    """Returns nanoseconds. An item's waits, the instructions and the two caches overlap, though not perfectly."""
    form = SimpleNamespace(**schedule.defines)
    results = schedule.results_per_output
    vector_bytes = form.WIDTH * element_size
    all_groups = schedule.groups_per_split * schedule.splits
    groups = ceil_div(all_groups, device.compute_units)  # of the busiest unit
    warps = schedule.group / WARP

    # What one item does.
    in_batch = form.BATCH_STEPS * form.OUTPUTS_PER_TEAM
    batches = ceil_div(min(schedule.steps, schedule.steps_per_split), form.TEAM_SIZE * form.BATCH_STEPS)
    loads = batches * in_batch
    elements = loads * form.WIDTH
    masked = elements * form.RAGGED
    located = loads * (form.RUNS != "ONE")
    shuffles, barriers = exchange_steps(form)
    exchange = form.OUTPUTS_PER_TEAM * shuffles * COSTS.shuffle + barriers * COSTS.barrier
    exchange *= 1 + results * COSTS.result_share
    alone = batches * COSTS.batch + elements * COSTS.element + masked * COSTS.mask + located * COSTS.locating + exchange

    # The time that each of four things would take if it were the only one.
    registers = OTHER_REGISTERS + in_batch * ceil_div(vector_bytes, REGISTER_BYTES)
    resident_groups = max(1, UNIT_REGISTERS // (registers * schedule.group))
    waiting = alone * max(1, groups / resident_groups)
    issue = elements * COSTS.element_issue + masked * COSTS.mask_issue + located * COSTS.locating_issue
    issue += results * (barriers * COSTS.barrier_issue + form.OUTPUTS_PER_TEAM * COSTS.store_issue)
    src_bytes = schedule.outputs * schedule.steps * vector_bytes
    lines_per_byte = lines_in_load(nest, schedule, form, element_size) / (WARP * vector_bytes)
    reuses_lines = nest.rows and form.RUNS == "ONE"  # the next steps find them in the first cache
    first_cache = src_bytes * groups / all_groups * (COSTS.unit_byte + (not reuses_lines) * lines_per_byte * COSTS.line)
    waste = min(MOST_WASTE, lines_per_byte * LINE_BYTES - 1)
    second_cache = src_bytes * COSTS.byte * (1 + waste * COSTS.waste_share)

    starting = COSTS.launch + groups * COSTS.group + warps * COSTS.warp
    reading = math.hypot(waiting, groups * warps * issue, first_cache, second_cache)
    return float(starting + reading + combining_time(schedule, device, exchange, barriers))


def candidate_schedules(nest: Nest, element_size: int, fixed: Values, device: ClDevice) -> list[Schedule]:
    schedules = []
    for candidate in TABLES["rows" if nest.rows else "columns"]:
        knobs = dict(zip(TABLES["knobs"], candidate, strict=True)) | fixed
        knobs["GROUP"] = fitted_group(device, knobs["GROUP"])
        knobs["OUTPUT_WIDTH"] = min(knobs["OUTPUT_WIDTH"], MOST_EXCHANGED // knobs["GROUP"])
        schedules.append(schedule_batches(nest, element_size, knobs, device))
    return schedules


def quickest_schedule(nest: Nest, element_size: int, fixed: Values, device: ClDevice) -> Schedule:
    schedules = candidate_schedules(nest, element_size, fixed, device)
    return min(schedules, key=partial(estimate, nest, element_size, device))
