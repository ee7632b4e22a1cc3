"""benchdnn's modes that need no reference: I prepares, R runs once, and B asks that results repeat bit for bit."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.harness.check import Check
from nnbench.harness.guarded_call import GuardedCall
from nnbench.harness.rounds import REPEATS, generated_inputs, is_quick, loaded_runs
from nnbench.outcome import Kind, Outcome, Stage, Stop
from nnbench.settings import Settings
from nnbench.tensors.arrays import DTYPES, Arrays

SUCCESSES = {
    "I": Outcome(Kind.INITIALIZED),
    "R": Outcome(Kind.EXECUTED),
    "B": Outcome(Kind.REPEATABLE, message="its results repeat; they were not compared with the reference"),
}


def data_of(problem: Problem, load: str | None, settings: Settings) -> Iterator[tuple[str, Arrays]]:
    """Yield the fill and the inputs of each run."""
    if load:
        yield from ((fill, inputs) for fill, inputs, _ in loaded_runs(problem, load))
        return
    runs = generated_inputs(problem, settings.seed, settings.fills)
    # The chosen fills may have nothing for this problem.
    yield next(runs, None) or next(generated_inputs(problem, settings.seed, ("random",)))
    yield from runs


def prepare(check: Check, inputs: Arrays) -> None:
    def prepare_call(key: object, problem: Problem, given: Arrays) -> Arrays:
        check.calls[key] = GuardedCall(problem, check.implementation, check.enter)
        check.calls[key].prepare(given)
        # The next call of a chain starts from these.
        return {name: np.zeros(spec.dims, DTYPES[spec.type]) for name, spec in problem.outputs.items()}

    check.through_calls(inputs, prepare_call)


def result_bits(check: Check, inputs: Arrays) -> Arrays:
    outputs = check.produce(inputs, Stage.RUN)
    return {name: values.view(f"u{values.itemsize}").copy() for name, values in outputs.items()}


def require_repeats(check: Check, fill: str, inputs: Arrays) -> None:
    """Each call finds other poison in its outputs, so an element that is never written differs too."""
    first = result_bits(check, inputs)
    for number in range(2, 2 + (REPEATS if is_quick(check.problem) else 1)):
        for name, bits in result_bits(check, inputs).items():
            changed = np.count_nonzero(bits != first[name])
            if changed:
                message = f"{changed} of {bits.size} elements of {name} changed in call {number} on the same data"
                raise Stop(Kind.NOT_REPEATABLE, Stage.RUN, f"{message} (fill {fill})")


@np.errstate(all="ignore")
def run_unjudged(checks: Sequence[Check], problem: Problem, load: str | None, settings: Settings) -> None:
    """A crash, an exception or a write to other memory fails in these modes too."""
    mode = settings.mode
    for fill, inputs in islice(data_of(problem, load, settings), None if mode == "B" else 1):
        for check in (check for check in checks if not check.stopped):
            with check.guarded(Stage.RUN):
                if mode == "I":
                    prepare(check, inputs)
                elif mode == "R":
                    check.produce(inputs, Stage.RUN)
                else:
                    require_repeats(check, fill, inputs)
                check.enter(Stage.CHECK)
    for check in checks:
        if not check.stopped:
            check.conclude(SUCCESSES[mode])
