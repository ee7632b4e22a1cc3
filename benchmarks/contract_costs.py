"""Measures schedules of the OpenCL reductions on a GPU, and fits the planner's costs to those times.

python benchmarks/contract_costs.py measure reports/contract-schedules.csv 5001
python benchmarks/contract_costs.py fit reports/contract-schedules.csv --write
"""

import argparse
import csv
import shlex
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from types import SimpleNamespace

import gpu_timing
import numpy as np
from fitting import fit_costs, write_costs
from gpu_timing import nanoseconds, random_tensors, write_measured
from random_problems import problems

from nnbench import Engine
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.contract import contract, planner
from nnbench.impls.opencl.contract.algebra import ignores_zeros
from nnbench.impls.opencl.contract.batches import schedule_batches
from nnbench.impls.opencl.contract.nest import make_nest
from nnbench.script.expand import parse_jobs
from nnbench.tensors.types import TYPES

KNOBS = planner.TABLES["knobs"]
MOST_BYTES = 46_000_000  # beyond which rules set the knobs
MOST_CALLS = 64  # in a sample
RANKING_WEIGHT = 6
SHARPNESS = 2  # a schedule's weight falls with this power of its time


@cache
def gpu():
    return open_device(Engine("gpu"))


@cache
def parsed(text):
    """Returns the problem, its nest and the size of its elements."""
    problem = parse_jobs(shlex.split(text))[0].problem
    nest = make_nest(problem.tensors["src"].layout, problem.axes, ignores_zeros(problem))
    return problem, nest, TYPES[problem.sdt].size


def measure_problem(text):
    problem, nest, _ = parsed(text)
    tensors = random_tensors(problem)
    rows = []
    for candidate in planner.TABLES["rows" if nest.rows else "columns"]:
        trial = [("contract", knob, value) for knob, value in zip(KNOBS, candidate, strict=True)]
        call = contract(problem, tensors, gpu().trying([*trial, ("contract_folds", "GROUP", 1)]))
        with gpu_timing.gpu_lock:
            call.upload()
            rows.append((text, gpu().compute_units, *candidate, nanoseconds(call, MOST_CALLS)))
    return rows


def is_planned(text):
    problem, _, element_size = parsed(text)
    return problem.tensors["src"].layout.size * element_size < MOST_BYTES


def measure(arguments):
    texts = [text for text in problems(arguments.seed, "gpu", 4 * arguments.count) if text.startswith("--contract")]
    write_measured(arguments.times, ["problem", "units", *KNOBS, "ns"], measure_problem, filter(is_planned, texts))


def read_samples(path):
    """Returns for each problem the functions that estimate its schedules, and their measured times."""
    estimators = defaultdict(list)
    times = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            text = row["problem"]
            _, nest, element_size = parsed(text)
            device = SimpleNamespace(compute_units=int(row["units"]), ptx=True)
            knobs = {knob: int(row[knob]) for knob in KNOBS} | {"READ_ONCE": 0}
            schedule = schedule_batches(nest, element_size, knobs, device)
            estimators[text].append(partial(planner.estimate, nest, element_size, device, schedule))
            times[text].append(float(row["ns"]))
    return [(estimators[text], np.array(times[text])) for text in times]


def estimated_and_measured(samples):
    return [(np.array([estimate() for estimate in estimators]), times) for estimators, times in samples]


def residuals_of(samples):
    """The choice depends on how those schedules of a problem compare that are good, or that look good."""
    residuals = []
    for estimated, measured in estimated_and_measured(samples):
        errors = np.log(estimated / measured)
        weights = np.maximum(estimated.min() / estimated, measured.min() / measured) ** SHARPNESS
        residuals += [errors, RANKING_WEIGHT * weights * (errors - np.average(errors, weights=weights))]
    return np.concatenate(residuals)


def report(samples):
    pairs = estimated_and_measured(samples)
    errors = np.concatenate([np.abs(estimated / measured - 1) for estimated, measured in pairs])
    losses = [measured[estimated.argmin()] / measured.min() for estimated, measured in pairs]
    print(
        f"{len(errors)} schedules of {len(losses)} problems; median error {np.median(errors):.1%};",
        f"the choice loses {geometric_mean(losses) - 1:.1%} in the mean, and {max(losses) - 1:.0%} at most",
    )


def fit(arguments):
    samples = read_samples(arguments.times)
    print("With the present costs")
    report(samples)
    fit_costs([vars(planner.COSTS)], partial(residuals_of, samples))
    print("With the fitted costs")
    report(samples)
    if arguments.write:
        write_costs(planner.PATH, {"costs": vars(planner.COSTS)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    measuring = commands.add_parser("measure")
    measuring.set_defaults(run=measure)
    measuring.add_argument("times", type=Path)
    measuring.add_argument("seed", type=int, help="of the random problems, on each of which all candidates are timed")
    measuring.add_argument("--count", type=int, default=200)
    fitting = commands.add_parser("fit")
    fitting.set_defaults(run=fit)
    fitting.add_argument("times", type=Path)
    fitting.add_argument("--write", action="store_true", help="write the fitted costs to planner.yaml")
    arguments = parser.parse_args()
    arguments.run(arguments)
