"""The check of one problem on one implementation, round by round."""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from time import perf_counter
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.harness.calls import call_splitter
from nnbench.harness.compare import is_truncated, worst_share
from nnbench.harness.diagnose import diagnose
from nnbench.harness.explain import explain
from nnbench.harness.guarded_call import POISONS, GuardedCall
from nnbench.harness.rounds import Round
from nnbench.outcome import Kind, Outcome, Stage, Stop
from nnbench.plugins.interface import Implementation
from nnbench.tensors.arrays import Arrays

SLOW_CALL = 0.02  # seconds; such a kernel is repeated less often
AFTER_TIMING = " (after timing)"


def checker_outcome(error: Exception, stage: Stage) -> Outcome:
    """For an exception of nnbench's own code. It must neither blame the implementation nor pass it."""
    if isinstance(error, MemoryError):
        return Outcome(Kind.MEMORY, stage, "not enough memory: the data or the reference could not be allocated")
    message = f"{error!r}; the fault is nnbench's, and the kernel is not judged"
    return Outcome(Kind.INTERNAL_ERROR, stage, message, "".join(traceback.format_exception(error)).rstrip())


def data_option(round: Round) -> str:
    return "the loaded data" if round.fill == "loaded" else f"--fill={round.fill}"


class Check:
    def __init__(
        self,
        problem: Problem,
        implementation: Implementation,
        enter: Callable[[Stage], None] = lambda stage: None,
        on_failure: Callable[["Check"], None] = lambda check: None,
        explains: bool = True,
    ) -> None:
        """`enter` is told of each stage, and `on_failure` of the first failure, before that is explained."""
        self.problem = problem
        self.implementation = implementation
        self.enter = enter
        self.on_failure = on_failure
        self.explains = explains
        self.calls: dict[object, GuardedCall] = {}  # several where a problem runs as a chain of calls
        self.outcome = Outcome()
        self.last_outcome = Outcome()  # it differs where the implementation broke down after a mismatch
        self.stopped = False  # it declined, broke down or wrote where it should not, and is not called again
        self.poisons = cycle(POISONS)
        self.output_poison: int | None = None  # before the latest run
        self.outputs: Arrays = {}  # of the latest run
        self.rounds_passed = 0
        self.bound_used = 0.0
        self.seconds = 0.0

    @property
    def passing(self) -> bool:
        return self.outcome.passed

    @property
    def kernel(self) -> str:
        """The implementation's names for the code that ran."""
        names = (call.prepared.kernel for call in self.calls.values() if call.prepared)
        return ", ".join(dict.fromkeys(filter(None, names)))

    def conclude(self, outcome: Outcome) -> None:
        """The first failure stands, whatever follows."""
        self.last_outcome = outcome
        if not self.outcome.failed:
            self.outcome = outcome
            if outcome.failed:
                self.on_failure(self)

    def stop(self, outcome: Outcome) -> None:
        self.stopped = True
        self.conclude(outcome)
        self.enter(Stage.CHECK)

    @contextmanager
    def guarded(self, stage: Stage = Stage.CHECK) -> Iterator[None]:
        """Whatever goes wrong within ends this test, and no other. What the checker finds is placed in `stage`."""
        start = perf_counter()
        try:
            yield
        except Stop as stop:
            self.stop(stop.outcome._replace(stage=stage) if stop.outcome.stage == Stage.CHECK else stop.outcome)
        except UsageError:
            raise
        except Exception as error:
            self.stop(checker_outcome(error, Stage.CHECK))
        self.seconds += perf_counter() - start

    def through_calls(self, inputs: Arrays, run: Callable[[Any, Any, Arrays], Arrays]) -> Arrays:
        return call_splitter(self.problem.driver)(self.problem, inputs, run)

    def produce(self, inputs: Arrays, stage: Stage) -> Arrays:
        poison = next(self.poisons)
        self.output_poison = poison.outputs

        def run(key: object, problem: Problem, given: Arrays) -> Arrays:
            if key not in self.calls:
                self.calls[key] = GuardedCall(problem, self.implementation, self.enter)
            return self.calls[key].run(given, poison, stage)

        return self.through_calls(inputs, run)

    def run(self, round: Round, stage: Stage = Stage.RUN) -> bool:
        """Runs the implementation on a round's inputs, and tells whether it was right."""
        with self.guarded(stage):
            self.outputs = {}  # so that two sets are not in memory at once
            self.outputs = self.produce(round.inputs, stage)
            is_first = self.rounds_passed == 0
            if not self.judge(round, stage, AFTER_TIMING if stage == Stage.RERUN else ""):
                return False
            return self.repeat(round) if is_first and round.repeats else True
        return False

    def repeat(self, round: Round) -> bool:
        """Calls it again on the same data. Outputs that differ from those of the call before are judged anew."""
        quickest = math.inf
        for number in range(2, 2 + round.repeats):
            start = perf_counter()
            unchanged = [call.repeats_itself(poisoned=number > 2) for call in self.calls.values()]
            quickest = min(quickest, perf_counter() - start)
            when = f" (in call {number} on the same data)"
            if not all(unchanged) and not self.judge_leftovers(round, Stage.RUN, when):
                return False
            if number > 2 and quickest > SLOW_CALL:
                break
        for call in self.calls.values():
            call.check_inputs_after_repeats()
        return True

    def judge_leftovers(self, round: Round, stage: Stage, when: str) -> bool:
        """Judges the buffers as the latest calls left them."""
        self.outputs = self.through_calls(round.inputs, lambda key, *_: self.calls[key].leftovers(stage))
        return self.judge(round, stage, when)

    def is_right_after_timing(self, round: Round) -> bool:
        """Both what the timed calls left and one more run have to be right."""
        with self.guarded(Stage.RERUN):
            if not self.judge_leftovers(round, Stage.RERUN, AFTER_TIMING):
                return False
        return not self.stopped and self.run(round, Stage.RERUN)

    def judge(self, round: Round, stage: Stage, when: str) -> bool:
        """`when` is a clause that tells which call gave the outputs, if it was not the first on this data."""
        specs = self.problem.outputs
        used = {name: worst_share(got, round.expected[name], specs[name].type) for name, got in self.outputs.items()}
        self.bound_used = max(self.bound_used, *used.values())
        wrong = [name for name, share in used.items() if share > 1]
        if wrong:
            self.fail_with_mismatch(round, stage, wrong, when)
            return False
        if round.fill == "random" and self.problem.rounds_evenly:
            for name, got in self.outputs.items():
                if is_truncated(got, round.expected[name], specs[name].type):
                    message = f"{name} leans toward 0, as if truncated and not rounded{when}"
                    self.conclude(Outcome(Kind.MISMATCH, stage, message))
                    return False
        self.rounds_passed += 1
        return True

    def fail_with_mismatch(self, round: Round, stage: Stage, wrong: list[str], when: str) -> None:
        if self.outcome.failed:
            return
        self.conclude(Outcome(Kind.MISMATCH, stage, f"{wrong[0]}, with {data_option(round)}{when}"))
        if self.explains:
            with suppress(Exception):  # trouble with the explanation must not cost the verdict
                self.explain_mismatch(round, wrong, when)

    def explain_mismatch(self, round: Round, wrong: list[str], when: str) -> None:
        """Improves the outcome's text in two steps, since the second is more likely to fail."""
        first, *others = (
            explain(name, self.problem.outputs[name], self.outputs[name], round.expected[name], self.output_poison)
            for name in wrong
        )
        passed = f", after {self.rounds_passed} passing runs of the call" if self.rounds_passed else ""
        lines = [
            first.detail,
            *(f"mismatch: {other.summary}" for other in others),
            f"with {data_option(round)}{passed}",
        ]
        self.outcome = self.outcome._replace(
            message=first.summary + when, detail="\n".join(lines), wrong_elements=first.wrong_elements
        )
        # What goes wrong only on a later call with the same data is no matter of the formula.
        cause = "" if when else diagnose(self.problem, round, self.outputs, first.worst)
        if cause:
            self.outcome = self.outcome._replace(message=f"{first.summary}; {cause}")

    def release(self) -> None:
        """Drops the prepared calls. Their destructors are the implementation's code too."""
        with self.guarded():
            self.enter(Stage.RELEASE)
            self.calls.clear()
            self.implementation.release()
            self.enter(Stage.CHECK)
