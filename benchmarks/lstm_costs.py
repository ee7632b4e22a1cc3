"""Measures the plans of the OpenCL LSTM on a GPU, and fits the planner's costs to those times.

python benchmarks/lstm_costs.py measure reports/lstm-plans.csv --levels plain sm80 sm90
python benchmarks/lstm_costs.py fit reports/lstm-plans.csv --write
"""

import argparse
import csv
import os
import random
import shlex
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import gpu_timing
import numpy as np
from fitting import fit_costs, write_costs
from gpu_timing import nanoseconds, random_tensors, write_measured

from nnbench import Engine
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.levels import LEVELS
from nnbench.impls.opencl.recurrent import costs
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.layer import Layer, View, tensor_view
from nnbench.impls.opencl.recurrent.planner import (
    ROUTES,
    lead_time,
    rank_of,
    ranked_plans,
    recurrence_plans,
    recurrence_time,
)
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.inputs import input_plans, input_time
from nnbench.impls.opencl.timer import Timer
from nnbench.impls.opencl.training.layer import TrainedLayer, weight_tensors
from nnbench.impls.opencl.training.recurrence import backward_target, posing_layer, posing_problem
from nnbench.script.expand import parse_jobs

PROBLEMS = Path(__file__).with_name("lstm-fit")  # a batch file, of single layers
PRODUCTS = {"plain": "fma", "sm80": "mma", "sm90": "wgmma"}
# The defines that tell a problem's plans apart. The others follow from them.
CHOICES = ["FUSED", "STEPWISE", "APART", "CELLS", "BAND", "WARPS", "TILE_ROWS", "COLUMNS", "OWN_ROWS", "OWN_CELLS"]
CHOICES += ["CONSUMERS", "LAPS", "HELD_KBLOCKS"]
OTHER_DRIVERS = "--gru", "--elman"
LEADING_KERNELS = "prepare", "multiply_inputs"
PLANS_IN_A_TASK = 4
GOOD_PLAN = 1.35  # times the quickest one
RANKING_WEIGHT = 4


class Row(NamedTuple):
    level: str
    units: int
    problem: str
    plan: str
    input_plan: str
    lead_ns: float  # of the launches before the recurrence
    total_ns: float


def name_of(plan):
    if plan is None:
        return ""
    choices = (f"{name}={int(plan.defines[name])}" for name in CHOICES if plan.defines.get(name))
    parts = [f"K_PARTS={plan.k_parts}"] if plan.k_parts > 1 else []
    return " ".join([plan.kernel, plan.product, *choices, *parts])


def target_of(level, units):
    limits = LEVELS[level]
    return Target(PRODUCTS[level], units, limits.local_bytes, limits.max_group_size, 255, True, bool(limits.ptx))


@cache
def problem_of(text):
    """It is an LSTM unless the text begins with another driver."""
    words = shlex.split(text)
    return parse_jobs(words if words[0] in OTHER_DRIVERS else ["--lstm", *words])[0].problem


def as_planned(problem, level, units):
    """The problem and the target that the planner sees. Of a backward pass, only the recurrence is measured."""
    target = target_of(level, units)
    return (posing_problem(problem), backward_target(problem, target)) if problem.backward else (problem, target)


# ---- Measuring


@cache
def device_at(level):
    os.environ["NNBENCH_OPENCL_LEVEL"] = level
    os.environ["NNBENCH_OPENCL_LAUNCH"] = "queue"  # plans are made for it, since every level has it
    return open_device(Engine("gpu"))


def prepared(level, units, problem, tensors, plan, input_plan):
    _, target = as_planned(problem, level, units)
    recurrence = ROUTES[plan.kernel].recurrence

    def add_launches(call):
        src = tensor_view(call, "src", "time", "row", "channel")
        dst = tensor_view(call, "dst", "time", "row", "direction", "channel")
        recurrence(Layer(call, problem, 0, src, dst), target, plan, input_plan).launch_all()

    def add_backward_launches(call):
        layer = TrainedLayer(call, problem, 0, View(), View())
        recurrence(posing_layer(layer), target, plan, None).launch_all()
        timed = call.take_launches()
        layer.packer.launch()
        call.upload()
        call.run()
        call.queue.finish()
        call.launches = timed

    if problem.backward:
        return RecurrentCall(device_at(level), tensors, add_backward_launches, weight_tensors(problem))
    return RecurrentCall(device_at(level), tensors, add_launches)


def measure_task(task):
    level, units, text, pairs = task
    problem = problem_of(text)
    tensors = random_tensors(problem)
    rows = []
    for plan, input_plan in pairs:
        call = prepared(level, units, problem, tensors, plan, input_plan)
        with gpu_timing.gpu_lock:
            call.upload()
            total = nanoseconds(call)
            lead = [launch for launch in call.launches if launch.kernel.function_name in LEADING_KERNELS]
            lead_ns = nanoseconds(Timer(call.device, lead)) if lead else 0
        rows.append(Row(level, units, text, name_of(plan), name_of(input_plan), lead_ns, total))
    return rows


def sampled_plans(problem, target, best, others):
    """The plans that look quickest, and some of the next. All but the first take a random good input product."""
    rng = random.Random(problem.descriptor())
    ranked = [plan for plan, _ in ranked_plans(problem, problem.slc, target, lambda kernel: {})]
    rest = ranked[best : best + 8 * others]
    for index, plan in enumerate(ranked[:best] + rng.sample(rest, min(others, len(rest)))):
        if plan.is_fused or target.is_backward:
            yield plan, None
            continue
        fitting = input_plans(problem, plan.product, plan.padded, target)
        inputs = sorted(fitting, key=lambda each: input_time(problem, each, target))
        yield plan, rng.choice(inputs[: 4 if index else 1])


def measure(arguments):
    tasks = []
    for job in parse_jobs([f"--batch={arguments.problems}"]):
        text = " ".join([*job.problem.option_words(), job.problem.descriptor()]).removeprefix("--lstm ")
        for level in arguments.levels:
            problem, target = as_planned(job.problem, level, arguments.units)
            pairs = list(sampled_plans(problem, target, arguments.best, arguments.others))
            for first in range(0, len(pairs), PLANS_IN_A_TASK):
                tasks.append((level, arguments.units, text, pairs[first : first + PLANS_IN_A_TASK]))
    write_measured(arguments.times, Row._fields, measure_task, tasks)


# ---- Fitting


class Sample(NamedTuple):
    row: Row
    arguments: tuple  # the problem, the plan, the input plan and the target

    def estimates(self):
        problem, plan, input_plan, target = self.arguments
        return lead_time(problem, plan, input_plan, target), recurrence_time(problem, plan, target)

    def measured(self):
        return self.row.lead_ns, self.row.total_ns - self.row.lead_ns


def read_samples(path):
    """A time whose plan the planner no longer lists is left out."""
    plans_of = cache(lambda p, target: {name_of(plan): plan for plan in recurrence_plans(p, p.slc, target)})
    with path.open(newline="") as file:
        for level, units, text, plan_name, input_name, lead, total in list(csv.reader(file))[1:]:
            row = Row(level, int(units), text, plan_name, input_name, float(lead), float(total))
            problem, target = as_planned(problem_of(text), level, row.units)
            plan = plans_of(problem, target).get(plan_name)
            fitting = input_plans(problem, plan.product, plan.padded, target) if plan and input_name else []
            inputs = {name_of(each): each for each in fitting}
            if plan and (not input_name or input_name in inputs):
                yield Sample(row, (problem, plan, inputs.get(input_name), target))


def by_problem(samples):
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.row.level, sample.row.problem, sample.row.units].append(sample)
    return list(groups.values())


def residuals_of(groups):
    """The choice depends on how the good plans of one problem compare, so those errors count once more."""
    residuals = []
    for group in groups:
        measured = np.array([sample.measured() for sample in group])
        estimated = np.array([sample.estimates() for sample in group])
        residuals.append(np.log(estimated[measured > 0] / measured[measured > 0]))
        totals = measured.sum(1)
        errors = np.log(estimated.sum(1) / totals)[totals < GOOD_PLAN * totals.min()]
        residuals.append(RANKING_WEIGHT * (errors - errors.mean()))
    return np.concatenate(residuals)


def loss_of(group):
    """The time of the plan that the planner takes, over that of the quickest."""
    chosen = min(group, key=lambda sample: rank_of(*sample.arguments))
    return chosen.row.total_ns / min(sample.row.total_ns for sample in group)


def report(samples):
    for level in PRODUCTS:
        own = [sample for sample in samples if sample.row.level == level]
        errors = [abs(sum(sample.estimates()) / sample.row.total_ns - 1) for sample in own]
        losses = [loss_of(group) for group in by_problem(own)]
        if own:
            print(
                f"{level}: {len(own)} plans of {len(losses)} problems; median error {np.median(errors):.1%};",
                f"the choice loses {geometric_mean(losses) - 1:.1%} in the mean, and {max(losses) - 1:.0%} at most",
            )


def fit(arguments):
    samples = list(read_samples(arguments.times))
    print("With the present costs")
    report(samples)
    tables = {kernel: vars(costs.COSTS[kernel]) for kernel in costs.COSTS}
    fit_costs([tables[kernel] for kernel in arguments.kernels], partial(residuals_of, by_problem(samples)))
    print("With the fitted costs")
    report(samples)
    if arguments.write:
        write_costs(costs.PATH, tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    measuring = commands.add_parser("measure")
    measuring.set_defaults(run=measure)
    measuring.add_argument("times", type=Path)
    measuring.add_argument("--problems", type=Path, default=PROBLEMS)
    measuring.add_argument("--levels", nargs="+", choices=PRODUCTS, default=list(PRODUCTS))
    measuring.add_argument("--units", type=int, default=132, help="the multiprocessors of the GPU")
    measuring.add_argument("--best", type=int, default=4, help="plans of each problem that look quickest")
    measuring.add_argument("--others", type=int, default=4, help="further plans of each problem")
    fitting = commands.add_parser("fit")
    fitting.set_defaults(run=fit)
    fitting.add_argument("times", type=Path)
    fitting.add_argument("--kernels", nargs="+", choices=costs.COSTS, default=list(costs.COSTS))
    fitting.add_argument("--write", action="store_true", help="write the fitted costs to costs.yaml")
    arguments = parser.parse_args()
    arguments.run(arguments)
