"""Chooses the plan of a layer: of those that fit and agree with the knobs, the one with the least estimated time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.errors import Unsupported
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent import solo
from nnbench.impls.opencl.recurrent.costs import COSTS
from nnbench.impls.opencl.recurrent.layer import Layer
from nnbench.impls.opencl.recurrent.operands import format_for
from nnbench.impls.opencl.recurrent.plan import Plan
from nnbench.impls.opencl.recurrent.recurrence import Recurrence
from nnbench.impls.opencl.recurrent.resident import Resident
from nnbench.impls.opencl.recurrent.resident import estimates as resident_estimates
from nnbench.impls.opencl.recurrent.resident import plans as resident_plans
from nnbench.impls.opencl.recurrent.streamed import Streamed
from nnbench.impls.opencl.recurrent.streamed import estimates as streamed_estimates
from nnbench.impls.opencl.recurrent.streamed import plans as streamed_plans
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.inputs import input_plans, input_time
from nnbench.impls.opencl.recurrent.update import WIDEST_GROUP
from nnbench.tensors.layout import ceil_div

# The solo recurrence wins a near tie, since it never waits and its time depends least on the compiler.
SOLO_PREFERENCE = 0.9


class Route(NamedTuple):
    plans: Callable[[Recurrent, int, Target], Iterator[Plan]]  # from the problem and the width of x
    time: Callable[[Recurrent, Plan, Target], float]
    recurrence: type[Recurrence]


ROUTES = {
    "resident": Route(resident_plans.plans, resident_estimates.time, Resident),
    "solo": Route(solo.plans, solo.time, solo.Solo),
    "streamed": Route(streamed_plans.plans, streamed_estimates.time, Streamed),
}


def with_layer_norm(p: Recurrent, plans: Iterable[Plan], target: Target) -> Iterator[Plan]:
    """The norm is either inside the resident recurrence, or a launch apart after each step's product."""
    for plan in plans:
        normalising = resident_plans.normalising(p, plan, target)
        if normalising:
            yield normalising.with_defines(APART=False)
        if plan.is_stepwise and plan.needs_preparing:
            yield plan.with_defines(APART=True)


def recurrence_plans(p: Recurrent, inputs: int, target: Target) -> list[Plan]:
    plans = (plan for route in ROUTES.values() for plan in route.plans(p, inputs, target))
    fitting = [plan for plan in plans if plan.items <= target.max_items]
    if target.is_backward:  # it has no x
        return [plan for plan in fitting if plan.kernel != "solo" and not plan.is_fused]
    return list(with_layer_norm(p, fitting, target)) if "ln" in p.with_ else fitting


def lead_time(p: Recurrent, plan: Plan, input_plan: Plan | None, target: Target) -> float:
    """Of the launches before the recurrence."""
    cost = COSTS["layer"]
    time = input_time(p, input_plan, target) if input_plan else 0.0
    if plan.needs_preparing:
        x_bytes = p.directions * p.t * p.mb * plan.padded.x_width * format_for(p.dt, plan.product).value_bytes
        time += cost.prepare + cost.prepare_byte * x_bytes
    return time


def recurrence_time(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS["layer"]
    time = ROUTES[plan.kernel].time(p, plan, target)
    if plan.updates_apart:
        rounds = ceil_div(p.directions * p.mb, target.units) * ceil_div(p.dhc, min(WIDEST_GROUP, target.max_items))
        time += p.t * (cost.launch + cost.update + cost.update_round * rounds)
    return time


def rank_of(p: Recurrent, plan: Plan, input_plan: Plan | None, target: Target) -> float:
    time = lead_time(p, plan, input_plan, target) + recurrence_time(p, plan, target)
    return time * SOLO_PREFERENCE if plan.kernel == "solo" else time


def ranked_plans(
    p: Recurrent, inputs: int, target: Target, knobs_of: Callable[[str], Values]
) -> list[tuple[Plan, Plan | None]]:
    """Each plan of the recurrence with its best plan of the input product, the quickest pair first."""
    best_inputs: dict[tuple[bool, int, int], Plan | None] = {}

    def input_plan_for(plan: Plan) -> Plan | None:
        key = plan.product == "fma", plan.padded.cells, plan.padded.x_width
        if key not in best_inputs:
            knobs = knobs_of("lstm_inputs")
            fitting = input_plans(p, plan.product, plan.padded, target)
            candidates = (candidate for candidate in fitting if candidate.agrees_with(knobs))
            best_inputs[key] = min(candidates, key=lambda candidate: input_time(p, candidate, target), default=None)
        return best_inputs[key]

    knobs = knobs_of("lstm_backward" if target.is_backward else "lstm_recurrence")
    pairs: list[tuple[Plan, Plan | None]] = []
    for plan in recurrence_plans(p, inputs, target):
        if not plan.agrees_with(knobs):
            continue
        if plan.is_fused or target.is_backward:
            pairs.append((plan, None))
        elif input_plan := input_plan_for(plan):
            pairs.append((plan, input_plan))
    return sorted(pairs, key=lambda pair: rank_of(p, pair[0], pair[1], target))


def choose_plans(layer: Layer, target: Target) -> tuple[Plan, Plan | None]:
    """The plan of the recurrence, and that of the input product unless the recurrence is fused or backward."""
    p = layer.problem

    def knobs_of(kernel: str) -> Values:
        knobs = dict(layer.call.device.knobs(kernel, **layer.facts, product=target.product))
        if not target.may_wait:  # no table can ask for waiting then
            knobs.pop("STEPWISE", None)
        return knobs

    pairs = ranked_plans(p, layer.inputs, target, knobs_of)
    if not pairs:
        raise Unsupported("no tile of the recurrence fits the device and agrees with the knobs")
    return pairs[0]
