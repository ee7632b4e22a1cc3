"""Finds the least allowances under which all the failed runs of a check pass.

It starts from all that can touch the problem, each at the most that a sane runtime might claim. Then it takes them away
one by one, and makes each number that stays as small as it can be.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from time import process_time
from typing import NamedTuple

import numpy as np

from nnbench.allowances import Allowances, amount_of, kind_of, merged
from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.drivers.faults import reference
from nnbench.harness.judge import judged
from nnbench.harness.rounds import make_round
from nnbench.numerics import orders
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.allowed import using
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import TYPES

BUDGET_SECONDS = 20.0  # of processor time, so that a busy machine finds the same
MOST_HELD_BYTES = 1 << 28  # of failed runs; beyond that they are settled before the check goes on
# The fastest approximations in use, such as x86's rsqrtps and CUDA's tanh.approx, are better than the last of these.
ERRORS = (1e-7, 2e-7, 5e-7, 1e-6, 2e-6, 5e-6, 1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3)
COARSE_ACTIVATIONS = 5e-4
RUNNING_SUM = "running-sum"
INTERMEDIATES = "intermediates"
TF32 = "products:tf32"
# Each allowance's values, from the least up. Where either of two would do, the one that stands first here is dropped.
LADDERS: tuple[Sequence[str], ...] = (
    ["accumulate:bf16"],
    ["accumulate:f16"],
    ["products:bf16"],
    ["products:f16"],
    [TF32],
    [INTERMEDIATES],
    [RUNNING_SUM],
    [f"activations:{error!r}" for error in ERRORS],
    [f"pow:{error!r}" for error in ERRORS],
    ["row-shares"],
    ["saturate-pairs"],
    ["finite"],
    ["pow-by-cube"],
    ["ints-as-f32"],
    ["saturate"],
    ["wrap"],
    ["truncate"],
    ["flush"],
)
# The bound of a 16-bit operand or sum is wide enough to hide a bug. So such an allowance is offered only for errors
# of at most this many times those of kernels that really use it.
TIMES_TYPICAL = 8
NARROWING = ("products", "accumulate", INTERMEDIATES)
ORDERS = (orders.serial, orders.pairwise, orders.backwards, orders.by_lanes)


class FailedRun(NamedTuple):
    fill: str
    inputs: Arrays
    outputs: Arrays

    @property
    def bytes(self) -> int:
        return sum(values.nbytes for values in (*self.inputs.values(), *self.outputs.values()))


class OutOfTime(Exception):
    pass


def largest_error(got: Array, want: Array) -> float:
    error = np.abs(got.astype(np.float64) - want)
    return float(error.max(initial=0, where=np.isfinite(error)))


class AllowanceSearch:
    def __init__(self, problem: Problem, in_force: Allowances) -> None:
        self.problem = problem
        self.primitive = primitive_for(problem)
        self.in_force = in_force
        self.runs: list[FailedRun] = []  # not yet settled
        self.found: Allowances = ()  # under which the settled runs pass
        self.unexplained: str | None = None  # the fill of a run that no allowance explains
        self.is_undecided = False
        self.hints: set[str] = set()  # the kinds that a diagnosis points to, which are dropped last
        self.seconds_left = BUDGET_SECONDS

    def add(self, fill: str, inputs: Arrays, outputs: Arrays) -> None:
        """The outputs are copied, since the next call overwrites them."""
        if self.unexplained is not None or self.is_undecided:
            return
        self.runs.append(FailedRun(fill, inputs, {name: values.copy() for name, values in outputs.items()}))
        if sum(run.bytes for run in self.runs) > MOST_HELD_BYTES:
            self.settle()

    def accuracy_with(self, allowances: Iterable[str]) -> Accuracy:
        return self.primitive.accuracy(self.problem, merged([*self.in_force, *self.found, *allowances]))

    def failing_run(self, allowances: Iterable[str]) -> FailedRun | None:
        """Raises OutOfTime."""
        accuracy = self.accuracy_with(allowances)
        if accuracy == self.primitive.accuracy(self.problem, self.in_force):
            return self.runs[0]
        for run in self.runs:
            if self.seconds_left < 0:
                raise OutOfTime
            start = process_time()
            round = make_round(self.problem, run.fill, run.inputs, accuracy=accuracy)
            is_right = judged(self.problem, round, run.outputs).is_right
            self.seconds_left -= process_time() - start
            if not is_right:
                # It is the likeliest to fail the next try too.
                self.runs.sort(key=lambda other: other is not run)
                return run
        return None

    def settle(self) -> None:
        """Adds what the runs so far need to `found`, and lets go of them."""
        try:
            if self.runs:
                self.explain_runs()
        except (OutOfTime, MemoryError):
            self.is_undecided = True
        self.runs = []

    def explain_runs(self) -> None:
        ladders = [ladder for ladder in LADDERS if self.primitive.touching(self.problem, (ladder[-1],))]
        ladders.sort(key=lambda ladder: kind_of(ladder[-1]) in self.hints)
        # Narrow types are seldom needed, and each try costs a reference for every run.
        usual = [ladder for ladder in ladders if kind_of(ladder[-1]) not in NARROWING]
        culprit = self.failing_run(ladder[-1] for ladder in usual)
        # A running sum in 16 bits has so wide a bound that it would explain anything.
        narrow = [ladder for ladder in ladders if RUNNING_SUM not in ladder]
        if culprit and (ladders == usual or self.failing_run(ladder[-1] for ladder in narrow)):
            self.unexplained = culprit.fill
            return
        ladders = narrow if culprit else usual
        chosen = [ladder[-1] for ladder in ladders]
        try:
            for ladder in ladders:
                chosen = self.lowered(chosen, ladder)
            chosen = self.with_likelier_cause(chosen)
        except OutOfTime:
            # What is left is enough, if not the least. A narrow type must not be offered without need.
            if self.accuracy_with(chosen).narrows_more_than(self.accuracy_with(())):
                raise
        culprit = self.untypical_run(chosen)
        if culprit:
            self.unexplained = culprit.fill
        else:
            self.found = merged([*self.found, *chosen])

    def lowered(self, chosen: list[str], ladder: Sequence[str]) -> list[str]:
        """Drop one allowance if the runs pass without it, or else take its least value under which they do."""
        others = [allowance for allowance in chosen if allowance not in ladder]
        if not self.failing_run(others):
            return others
        rung = bisect_left(ladder[:-1], True, key=lambda value: not self.failing_run([*others, value]))
        return [*others, ladder[rung]]

    def with_likelier_cause(self, chosen: list[str]) -> list[str]:
        """Inexact activations cover the errors of narrow types too. Prefer such a type where it is the likelier cause.

        That is where a diagnosis points to it. And TF32 is far more common than activations that are as coarse.
        """
        error = amount_of("activations", chosen)
        others = [allowance for allowance in chosen if kind_of(allowance) != "activations"]
        for cause in self.primitive.touching(self.problem, (TF32, INTERMEDIATES)) if error else ():
            is_likelier = kind_of(cause) in self.hints or (cause == TF32 and error >= COARSE_ACTIVATIONS)
            instead = [cause, *others]
            if is_likelier and not self.failing_run(instead) and not self.untypical_run(instead):
                return instead
        return chosen

    def untypical_run(self, chosen: list[str]) -> FailedRun | None:
        """Return a run whose errors are far larger than those that the narrow types among `chosen` lead to."""
        accuracy = self.accuracy_with(chosen)
        if not accuracy.narrows_more_than(self.accuracy_with(())):
            return None
        return next((run for run in self.runs if not self.is_typical(run, accuracy)), None)

    def is_typical(self, run: FailedRun, accuracy: Accuracy) -> bool:
        right = self.primitive.reference(self.problem, run.inputs)
        unit = max(accuracy.partial_sums.unit, accuracy.operand_error, TYPES[accuracy.intermediates].unit)
        left = {}  # the errors that no emulated kernel has come near yet
        for name, spec in self.problem.outputs.items():
            error = largest_error(run.outputs[name], convert(right[name], spec.type))
            one_rounding = max(unit, TYPES[spec.type].unit) * largest_error(right[name], np.zeros(()))
            if error > 2 * one_rounding:
                left[name] = error
        for order in ORDERS:
            if not left:
                break
            emulated = reference(self.problem, run.inputs, using(accuracy, order=order))
            for name, error in list(left.items()):
                if error <= TIMES_TYPICAL * largest_error(emulated[name], right[name]):
                    del left[name]
        return not left
