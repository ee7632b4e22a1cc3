"""The check of one problem on one implementation, round by round."""

import math
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, cycle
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
from nnbench.outcome import Kind, Outcome, OutOfMemory, Stage, Stop
from nnbench.plugins.interface import Implementation, PreparedCall, SingleTime
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.tensor import ALIGNMENT

SLOW_CALL = 0.02  # seconds; such a kernel is repeated less often
OWN_MISALIGNED_EVERY = 8  # problems; a second prepare for each would slow the check of our own kernels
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
        thorough: bool = True,
    ) -> None:
        """`enter` is told of each stage, and `on_failure` of a failure, before that is explained.

        A thorough check explains a mismatch, and goes on through all the fills, since one fault may hide another.
        """
        self.problem = problem
        self.implementation = implementation
        self.enter = enter
        self.on_failure = on_failure
        self.thorough = thorough
        self.calls: dict[object, GuardedCall] = {}  # several where a problem runs as a chain of calls
        self.misaligned_calls: dict[int, dict[object, GuardedCall]] = {}  # by their alignment
        self.least_alignment = 1  # in bytes, that the implementation has to cope with
        self.outcome = Outcome()
        self.failed_fills: dict[str, None] = {}  # in order
        self.stopped = False  # it declined, broke down or wrote where it should not, and is not called again
        self.poisons = cycle(POISONS)
        self.output_poison: int | None = None  # before the latest run
        self.outputs: Arrays = {}  # of the latest run
        self.rounds_passed = 0
        self.bound_used_by_fill: dict[str, float] = {}
        self.seconds = 0.0

    @property
    def passing(self) -> bool:
        return self.outcome.passed

    @property
    def bound_used(self) -> float:
        return max(self.bound_used_by_fill.values(), default=0.0)

    @property
    def goes_on(self) -> bool:
        return not self.stopped and (self.passing or self.thorough)

    @property
    def prepared_calls(self) -> list[PreparedCall]:
        return [call.prepared for call in self.calls.values() if call.prepared]

    @property
    def kernel(self) -> str:
        """The implementation's names for the code that ran."""
        return ", ".join(dict.fromkeys(call.kernel for call in self.prepared_calls if call.kernel))

    def conclude(self, outcome: Outcome) -> None:
        """A failure stands, whatever follows. Only a mismatch gives way, to a graver fault of the implementation."""
        if self.outcome.failed:
            is_graver = outcome.failed and outcome.kind not in (Kind.MISMATCH, Kind.INTERNAL_ERROR)
            if self.outcome.kind != Kind.MISMATCH or not is_graver:
                return
            outcome = outcome._replace(detail=f"{outcome.detail}\nbefore that, {self.outcome.explanation}".lstrip())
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
        except OutOfMemory as stop:
            skip = Outcome(Kind.MEMORY, stop.outcome.stage, f"not enough memory in {stop.outcome.stage}")
            self.stop(skip if self.implementation.built_in else stop.outcome)
        except Stop as stop:
            self.stop(stop.outcome._replace(stage=stage) if stop.outcome.stage == Stage.CHECK else stop.outcome)
        except UsageError:
            raise
        except Exception as error:
            self.stop(checker_outcome(error, Stage.CHECK))
        self.seconds += perf_counter() - start

    def through_calls(self, inputs: Arrays, run: Callable[[Any, Any, Arrays], Arrays]) -> Arrays:
        return call_splitter(self.problem.driver)(self.problem, inputs, run)

    def produce(self, inputs: Arrays, stage: Stage, alignment: int = ALIGNMENT) -> Arrays:
        calls = self.calls if alignment == ALIGNMENT else self.misaligned_calls.setdefault(alignment, {})
        poison = next(self.poisons)
        self.output_poison = poison.outputs

        def run(key: object, problem: Problem, given: Arrays) -> Arrays:
            if key not in calls:
                calls[key] = GuardedCall(problem, self.implementation, self.enter, alignment)
            return calls[key].run(given, poison, stage)

        return self.through_calls(inputs, run)

    def run(self, round: Round, stage: Stage = Stage.RUN) -> bool:
        """Runs the implementation on a round's inputs, and tells whether it was right."""
        with self.guarded(stage):
            self.outputs = {}  # so that two sets are not in memory at once
            self.outputs = self.produce(round.inputs, stage)
            is_first = self.rounds_passed == 0
            if not self.judge(round, stage, AFTER_TIMING if stage == Stage.RERUN else ""):
                return False
            if not (is_first and round.repeats):
                return True
            return self.repeat(round, stage, round.repeats) and self.run_misaligned(round, stage)
        if self.outcome.failed:
            self.failed_fills[round.fill] = None
        return False

    def run_misaligned(self, round: Round, stage: Stage) -> bool:
        """Prepares and runs once more, on buffers with the least alignment that the implementation has to cope with."""
        is_own = self.implementation.built_in and not self.implementation.isolated
        is_sampled = not is_own or zlib.crc32(str(self.problem).encode(errors="replace")) % OWN_MISALIGNED_EVERY == 0
        if self.least_alignment >= ALIGNMENT or not is_sampled:
            return True
        unit = f"{self.least_alignment} bytes" if self.least_alignment > 1 else "their elements"
        when = f" (on buffers that are aligned only to {unit})"
        try:
            self.outputs = self.produce(round.inputs, stage, self.least_alignment)
        except Stop as stop:
            if stop.outcome.kind == Kind.UNSUPPORTED:  # to decline such buffers is no wrong result
                return True
            stop.outcome = stop.outcome._replace(message=stop.outcome.message + when)
            raise
        return self.judge(round, stage, when)

    def repeat(self, round: Round, stage: Stage, calls: int, seconds: float = 0) -> bool:
        """Calls it again on the same data: `calls` times unless it is slow, and then until `seconds` are over.

        Outputs that differ from those of the call before are judged anew.
        """
        deadline = perf_counter() + seconds
        quickest = math.inf
        for number in count(2):
            start = perf_counter()
            unchanged = [call.repeats_itself(number, stage) for call in self.calls.values()]
            quickest = min(quickest, perf_counter() - start)
            when = f" (in call {number} on the same data)"
            if not all(unchanged) and not self.judge_leftovers(round, stage, when):
                return False
            is_enough = number > calls or (number > 2 and quickest > SLOW_CALL)
            if is_enough and perf_counter() >= deadline:
                break
        for call in self.calls.values():
            call.check_inputs_after_repeats()
        return True

    def time_one(self, inputs: Arrays) -> SingleTime:
        """Runs it once through the function that is timed, and leaves the results in `outputs`."""
        poison = next(self.poisons)
        self.output_poison = poison.outputs
        singles = []

        def run(key: object, problem: Problem, given: Arrays) -> Arrays:
            single, outputs = self.calls[key].time_one(given, poison)
            singles.append(single)
            return outputs

        self.outputs = self.through_calls(inputs, run)
        return SingleTime(sum(single.seconds for single in singles), sum(single.unfinished for single in singles))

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
        self.bound_used_by_fill[round.fill] = max(self.bound_used_by_fill.get(round.fill, 0.0), *used.values())
        wrong = [name for name, share in used.items() if share > 1]
        if wrong:
            self.note_mismatch(round, stage, f"{wrong[0]}, with {data_option(round)}{when}", wrong, when)
            return False
        if round.fill == "random" and self.problem.rounds_evenly:
            for name, got in self.outputs.items():
                if is_truncated(got, round.expected[name], specs[name].type):
                    self.note_mismatch(round, stage, f"{name} leans toward 0, as if truncated and not rounded{when}")
                    return False
        self.rounds_passed += 1
        return True

    def note_mismatch(
        self, round: Round, stage: Stage, message: str, wrong: Sequence[str] = (), when: str = ""
    ) -> None:
        """The first one gives the outcome. The first in each further fill adds a line to that."""
        if round.fill in self.failed_fills:
            return
        self.failed_fills[round.fill] = None
        is_first = not self.outcome.failed
        mismatch = Outcome(Kind.MISMATCH, stage, message)
        self.conclude(mismatch)
        if self.thorough and wrong:
            mismatch = self.explained(mismatch, round, wrong, when)
        if is_first:
            self.outcome = mismatch
        else:
            also = f"also with {data_option(round)}: {mismatch.message}"
            self.outcome = self.outcome._replace(detail=f"{self.outcome.detail}\n{also}".lstrip())

    def explained(self, mismatch: Outcome, round: Round, wrong: Sequence[str], when: str) -> Outcome:
        """With where and how the outputs are wrong, as far as that succeeds. Trouble here must not cost the verdict."""
        specs = self.problem.outputs
        with suppress(Exception):
            first, *others = (
                explain(name, specs[name], self.outputs[name], round.expected[name], self.output_poison)
                for name in wrong
            )
            passed = f", after {self.rounds_passed} passing runs of the call" if self.rounds_passed else ""
            lines = [first.detail, *(f"mismatch: {other.summary}" for other in others)]
            detail = "\n".join([*lines, f"with {data_option(round)}{passed}"])
            mismatch = Outcome(Kind.MISMATCH, mismatch.stage, first.summary + when, detail, first.wrong_elements)
            # What goes wrong only on a later call with the same data is no matter of the formula.
            cause = "" if when else diagnose(self.problem, round, self.outputs, first.worst)
            if cause:
                mismatch = mismatch._replace(message=f"{first.summary}; {cause}")
        return mismatch

    def release(self) -> None:
        """Drops the prepared calls. Their destructors are the implementation's code too."""
        with self.guarded():
            self.enter(Stage.RELEASE)
            self.calls.clear()
            self.misaligned_calls.clear()
            self.implementation.release()
            self.enter(Stage.CHECK)
