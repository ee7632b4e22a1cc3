"""What is expected of an int8 network, before and after its outputs are known. docs/int8.md tells how it is judged."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from nnbench.drivers import primitive_for
from nnbench.drivers.expected import Expected, Results
from nnbench.drivers.int8.follower import HALF_CODE, Follower
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.host import thread_count
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.statistical import Statistical
from nnbench.numerics.value import Formula, Values, evaluate
from nnbench.ref.quantiser import NO_HABITS, OPERANDS, Habits, Quantiser, Site
from nnbench.ref.recurrent import lens_of, reverse_each
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import ceil_div

# The search for flips makes at most so many runs of the reference, and no more than fit into so much work.
MOST_RUNS = 64
MOST_WORK = 2e10  # in operations of a matrix product; about a second
WORK_OF_A_STEP = 1e7
WORK_OF_A_WEIGHT = 300
WORK_OF_A_GATE = 1500
SATURATING_WORK = 10  # times that of exact products
NEVER = np.iinfo(np.int64).max


class WholeRows(Statistical):
    slab = None  # a site has all rows of a step


class Flip(NamedTuple):
    """A hidden tie that takes its other code. Flips sort in an order in which none depends on a later one."""

    moment: int
    operand: int
    place: int
    site: Site


class Guess(NamedTuple):
    """Some flips. The likeliest guess sorts first."""

    shortfall: int  # minus the moment up to which it was right without its last flip
    margin: float  # of its last flip
    flips: tuple[Flip, ...]


def formula_with(quantiser: Quantiser, problem: Quantisable) -> Formula:
    formula: Callable[..., Values] = primitive_for(problem).formula
    return partial(formula, quantiser=quantiser)


def results_of(problem: Quantisable, inputs: Arrays, follower: Follower) -> Results:
    arithmetic = WholeRows(follower.accuracy, ["f32"])
    if follower.unsearched.any():
        # Few codes are in doubt, so the bound multiplies each one's error by its own weight, not by a typical one.
        arithmetic.small_matrix = math.inf
    outputs = evaluate(formula_with(follower, problem), problem, inputs, arithmetic)
    results = {}
    for name, held in outputs.items():
        output = arithmetic.operand(held)
        least = 0 if problem.outputs[name].type == "f32" else HALF_CODE
        results[name] = Expected(np.ascontiguousarray(output.value), np.maximum(output.bound(), least, order="C"))
    return results


def expected(problem: Quantisable, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> Results:
    """Return the results of a kernel that rounds every near-tie to the nearest code. Most small runs meet them."""
    return results_of(problem, inputs, Follower(problem, accuracy, NO_HABITS, shown={}))


def by_step(problem: Quantisable, inputs: Arrays, dst: Array) -> dict[int, Array]:
    """Split an array like dst into its directions, each in the order of its steps. A sum counts as the second one."""
    lens = lens_of(problem, inputs)
    parts = {}
    for column, direction in enumerate([1] if problem.dir == "bisum" else range(problem.directions)):
        part = dst[:, :, column]
        if problem.is_reverse(direction):
            part = (reverse_each(part, lens) if problem.rev_out == "step" else part)[::-1]
        parts[direction] = part
    return parts


class Search:
    """Looks for flips of hidden near-ties under which all outputs of a run are right.

    A guess that is wrong at some moment can be mended only by a flip up to that moment. So the guesses form a tree,
    and if all of it is wrong, the kernel is. Static rows are independent, so each is a group with a tree of its own,
    and one run of the reference tries a guess for each. In the dynamic scheme all rows are one group.
    """

    def __init__(
        self, problem: Quantisable, inputs: Arrays, outputs: Arrays, accuracy: Accuracy, habits: Habits
    ) -> None:
        self.problem = problem
        self.inputs = inputs
        self.outputs = outputs
        self.follower = partial(Follower, problem, accuracy, habits, self.shown())
        self.groups = np.arange(problem.mb) * (problem.quant == "static")  # of each row
        self.most_runs = min(MOST_RUNS, int(MOST_WORK // work_of_a_run(problem, habits)))

    def shown(self) -> dict[int, Array]:
        problem = self.problem
        if "dst" not in self.outputs or problem.dir == "bisum":
            return {}
        dst = self.outputs["dst"].astype(np.float64)
        if problem.quant == "static" and "dst" not in problem.coded:
            dst = np.rint(dst * self.inputs["data_scale"] + self.inputs["data_shift"])
        return by_step(problem, self.inputs, dst)

    def moment(self, layer: Array | int, direction: Array | int, step: Array | int) -> Array:
        """Number the steps so that none depends on a later one. The final states are at step T."""
        problem = self.problem
        steps = problem.t + 1
        # Where a layer needs only the same step of the one below, dst soon shows a wrong guess.
        if problem.quant == "static" and (problem.directions == 1 or problem.stack == "split"):
            return np.asarray((direction * steps + step) * problem.l + layer)
        return np.asarray((layer * problem.directions + direction) * steps + step)

    def first_wrong(self, results: Results) -> Array:
        """Return the first moment at which each row has a wrong output."""
        problem = self.problem
        first = np.full(problem.mb, NEVER)
        for name, result in results.items():
            is_wrong = ~(np.abs(self.outputs[name] - result.value) <= result.full_bound()).all(-1)
            if name == "dst":
                for direction, part in by_step(problem, self.inputs, is_wrong).items():
                    moments = self.moment(problem.l - 1, direction, np.arange(problem.t)[:, None])
                    first = np.minimum(first, np.where(part, moments, NEVER).min(0, initial=NEVER))
            else:
                layers, directions, _ = np.indices(is_wrong.shape)
                moments = self.moment(layers, directions, problem.t)
                first = np.minimum(first, np.where(is_wrong, moments, NEVER).min((0, 1)))
        return first

    def run(self, guesses: Iterable[Guess], unsearched: Array | None = None) -> tuple[Results, Follower]:
        follower = self.follower([(flip.site, flip.place) for guess in guesses for flip in guess.flips], unsearched)
        return results_of(self.problem, self.inputs, follower), follower

    def mended(self, guess: Guess, follower: Follower, group: int, wrong_at: int) -> Iterator[Guess]:
        """Yield the guesses with one more flip. Of a site's ties, it leaves out those that no run would be left for."""
        for site, ties in follower.ties.items():
            moments = self.moment(site.layer, site.direction, ties.steps)
            chosen = np.flatnonzero((self.groups[ties.rows] == group) & (moments <= wrong_at))
            flips = (
                (Flip(int(moments[tie]), OPERANDS.index(site.operand), int(ties.places[tie]), site), ties.margins[tie])
                for tie in chosen[np.argsort(ties.margins[chosen])]
            )
            later = (
                Guess(-wrong_at, margin, (*guess.flips, flip)) for flip, margin in flips if guess.flips[-1:] < (flip,)
            )
            yield from islice(later, self.most_runs)

    def results(self) -> Results:
        """Return results that the outputs meet, unless the kernel is wrong."""
        no_flips = Guess(0, 0, ())
        untried = {int(group): [no_flips] for group in np.unique(self.groups)}  # of the groups that are still wrong
        best = dict.fromkeys(untried, (-1, no_flips))  # each group's guess that was right the longest, and how long
        for number in range(self.most_runs):
            guesses = {group: heapq.heappop(untried[group]) if group in untried else best[group][1] for group in best}
            results, follower = self.run(guesses.values())
            first_wrong = self.first_wrong(results)
            for group in list(untried):
                wrong_at = int(first_wrong[self.groups == group].min())
                best[group] = max(best[group], (wrong_at, guesses[group]))
                if wrong_at == NEVER:
                    del untried[group]
                    continue
                for guess in self.mended(guesses[group], follower, group, wrong_at):
                    heapq.heappush(untried[group], guess)
            is_refuted = not all(untried.values())
            if not untried or (is_refuted and number == 0):
                return results
            if is_refuted:
                break
        undecided = [group for group, guesses in untried.items() if guesses]
        decided = [guess for group, (_, guess) in best.items() if group not in undecided]
        return self.run(decided, np.isin(self.groups, undecided))[0]


def work_of_a_run(problem: Quantisable, habits: Habits) -> float:
    steps = problem.l * problem.directions * (problem.t + 1)
    weights = problem.directions * problem.dhc * problem.products_per_cell()
    gates = steps * problem.mb * problem.dhc * len(problem.gates)
    products = problem.flops * (SATURATING_WORK if habits.saturates_pairs else 1)
    return products + WORK_OF_A_STEP * steps + WORK_OF_A_WEIGHT * weights + WORK_OF_A_GATE * gates


def allowed_habits(problem: Quantisable, accuracy: Accuracy) -> list[Habits]:
    """List the ways in which a kernel may compute, the likeliest first."""
    saturations = (True, False) if accuracy.saturate_pairs else (False,)
    threads = (thread_count(), *range(1, problem.mb + 1)) if accuracy.row_shares else (1,)
    shares = dict.fromkeys(ceil_div(problem.mb, count) for count in threads)
    return [Habits(saturates, share % max(1, problem.mb)) for share in shares for saturates in saturations]


def following(problem: Quantisable, inputs: Arrays, outputs: Arrays, accuracy: Accuracy) -> Results:
    """Return what is expected of a kernel with these outputs. If no habits explain them, take the nearest."""
    tried = []
    for habits in allowed_habits(problem, accuracy):
        search = Search(problem, inputs, outputs, accuracy, habits)
        results = search.results()
        wrong_at = search.first_wrong(results).min(initial=NEVER)
        if wrong_at == NEVER:
            return results
        tried.append((wrong_at, results))
    return max(tried, key=lambda each: each[0])[1]
