"""The check of one problem on one implementation, round by round."""

import math
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, cycle
from time import perf_counter
from typing import Any

from nnbench.allowances import Allowances, bytes_of
from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.harness.guarded_call import POISONS, GuardedCall
from nnbench.harness.judge import judged
from nnbench.harness.mismatches import Mismatches, data_option
from nnbench.harness.rounds import Round, make_round
from nnbench.outcome import Kind, Outcome, OutOfMemory, Stage, Stop
from nnbench.plugins.interface import Implementation, PreparedCall, SingleTime
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.tensor import ALIGNMENT

SLOW_CALL = 0.02  # seconds; such a kernel is repeated less often
OWN_MISALIGNED_EVERY = 8  # problems; a second prepare for each would slow the check of our own kernels
ALIGNMENTS = (2, 4, 8, 16, 32, 64, 2 * ALIGNMENT)  # that are tried; the last gives new buffers with the full alignment
MISALIGNED = "needs aligned"
AFTER_TIMING = " (after timing)"


def checker_outcome(error: Exception, stage: Stage) -> Outcome:
    """For an exception of nnbench's own code. It must neither blame the implementation nor pass it."""
    if isinstance(error, MemoryError):
        return Outcome(Kind.MEMORY, stage, "not enough memory: the data or the reference could not be allocated")
    message = f"{error!r}; the fault is nnbench's, and the kernel is not judged"
    return Outcome(Kind.INTERNAL_ERROR, stage, message, "".join(traceback.format_exception(error)).rstrip())


def on_buffers(alignment: int) -> str:
    unit = f"{alignment} bytes" if alignment > 1 else "their elements"
    return f" (on buffers that are aligned only to {unit})"


class Check:
    def __init__(
        self,
        problem: Problem,
        implementation: Implementation,
        enter: Callable[[Stage], None] = lambda stage: None,
        on_failure: Callable[["Check"], None] = lambda check: None,
        thorough: bool = True,
        allow: Allowances | None = None,
    ) -> None:
        """`enter` is told of each stage, and `on_failure` of a failure, before that is explained.

        A thorough check explains a mismatch, and goes on through all the fills, since one fault may hide another.
        `allow` is None for an implementation that can state no allowances.
        """
        self.problem = problem
        self.implementation = implementation
        self.enter = enter
        self.on_failure = on_failure
        self.thorough = thorough
        self.calls: dict[object, GuardedCall] = {}  # several where a problem runs as a chain of calls
        self.misaligned_calls: dict[int, dict[object, GuardedCall]] = {}  # by their alignment
        self.accuracy = primitive_for(problem).accuracy(problem, allow or ())
        self.mismatches = Mismatches(problem, allow)
        self.has_repeated = False
        # In bytes. The implementation has to cope with buffers that have no more.
        self.least_alignment = max(1, bytes_of("aligned", allow or ()))
        self.outcome = Outcome()
        self.failed_fills: dict[str, None] = {}  # in order
        self.stopped = False  # it declined, broke down or wrote where it should not, and is not called again
        self.poisons = cycle(POISONS)
        self.output_poison: int | None = None  # before the latest run
        self.outputs: Arrays = {}  # of the latest run
        self.rounds_passed = 0
        self.own_timed_round: Round | None = None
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
        return primitive_for(self.problem).run_calls(self.problem, inputs, run)

    def produce(self, inputs: Arrays, stage: Stage, alignment: int = ALIGNMENT) -> Arrays:
        calls = self.calls if alignment == ALIGNMENT else self.misaligned_calls.setdefault(alignment, {})
        poison = next(self.poisons)
        self.output_poison = poison.outputs

        def run(key: object, problem: Problem, given: Arrays) -> Arrays:
            if key not in calls:
                calls[key] = GuardedCall(problem, self.implementation, self.enter, alignment)
            return calls[key].run(given, poison, stage)

        return self.through_calls(inputs, run)

    def to_time(self, round: Round) -> Round:
        """Returns the round, or a stand-in on which this implementation does not need its allowances to be right."""
        timed_inputs = primitive_for(self.problem).timed_inputs
        if not timed_inputs or round.fill != "random" or round.file:
            return round
        if not self.own_timed_round and (inputs := timed_inputs(self.problem, round.inputs, self.accuracy)):
            self.enter(Stage.REFERENCE)
            self.own_timed_round = make_round(self.problem, round.fill, inputs, round.repeats, self.accuracy)
        return self.own_timed_round or round

    def run(self, round: Round, stage: Stage = Stage.RUN) -> bool:
        """Runs the implementation on a round's inputs, and tells whether it was right."""
        with self.guarded(stage):
            self.outputs = {}  # so that two sets are not in memory at once
            self.outputs = self.produce(round.inputs, stage)
            round = round.under(self.problem, self.accuracy)
            is_right = self.judge(round, stage, AFTER_TIMING if stage == Stage.RERUN else "")
            # A run that misses the bound is repeated too, since an allowance may be all that it lacks.
            if self.has_repeated or not round.repeats or not (is_right or self.thorough):
                return is_right
            self.has_repeated = True
            first_share = self.bound_used
            is_steady = self.repeat(round, stage, round.repeats)
            if is_steady or not is_right:
                is_steady &= self.run_misaligned(round, stage, first_share)
            return is_right and is_steady
        if self.outcome.failed:
            self.failed_fills[round.fill] = None
        return False

    def run_misaligned(self, round: Round, stage: Stage, aligned_share: float) -> bool:
        """Prepares and runs once more, on buffers with the least alignment that the implementation has to cope with.

        `aligned_share` is the share of the bound that it used on the usual buffers.
        """
        is_own = self.implementation.built_in and not self.implementation.isolated
        is_sampled = not is_own or zlib.crc32(str(self.problem).encode(errors="replace")) % OWN_MISALIGNED_EVERY == 0
        if self.least_alignment >= ALIGNMENT or not is_sampled:
            return True
        if not self.produce_misaligned(round, stage, self.least_alignment):
            return True
        when = on_buffers(self.least_alignment)
        if not self.thorough or self.copes(round, aligned_share):
            return self.judge(round, stage, when)
        self.judge(round, stage, when, is_numerical=False)
        for alignment in ALIGNMENTS:
            is_tried = alignment > self.least_alignment and self.produce_misaligned(round, stage, alignment)
            if is_tried and self.copes(round, aligned_share):
                self.mismatches.needs = (f"aligned:{min(alignment, ALIGNMENT)}",)
                return False
        self.mismatches.note_bug(round.fill)
        return False

    def copes(self, round: Round, aligned_share: float) -> bool:
        """Whether the latest outputs are right, or about as wrong as on the usual buffers."""
        most = 1 if aligned_share <= 1 else 2 * aligned_share
        return judged(self.problem, round, self.outputs).bound_used <= most

    def produce_misaligned(self, round: Round, stage: Stage, alignment: int) -> bool:
        """Returns False if it declines such buffers, which is no wrong result."""
        try:
            self.outputs = self.produce(round.inputs, stage, alignment)
        except Stop as stop:
            if stop.outcome.kind == Kind.UNSUPPORTED:
                return False
            message = f"{stop.outcome.message}{on_buffers(alignment)}; --allow=aligned:N states a need for more"
            stop.outcome = stop.outcome._replace(message=message, cause=MISALIGNED)
            raise
        return True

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
            if not all(unchanged):
                self.outputs = self.leftovers(round, stage)
                if not self.judge(round, stage, when):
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

    def leftovers(self, round: Round, stage: Stage) -> Arrays:
        """Reads the buffers as the latest calls left them."""
        return self.through_calls(round.inputs, lambda key, *_: self.calls[key].leftovers(stage))

    def is_right_after_timing(self, round: Round) -> bool:
        """Both what the timed calls left and one more run have to be right.

        An updated output has fed on its own results through all the timed calls, so only that run tells of it.
        """
        with self.guarded(Stage.RERUN):
            before_timing = {name: self.outputs[name] for name in self.problem.updated}
            self.outputs = self.leftovers(round, Stage.RERUN) | before_timing
            if not self.judge(round, Stage.RERUN, AFTER_TIMING):
                return False
        return not self.stopped and self.run(round, Stage.RERUN)

    def judge(self, round: Round, stage: Stage, when: str, is_numerical: bool = True) -> bool:
        """`when` is a clause that tells which call gave the outputs, if it was not the first on this data.

        Unless a mismatch `is_numerical`, no wider bound is sought for it.
        """
        round = round.under(self.problem, self.accuracy)
        judgement = judged(self.problem, round, self.outputs)
        round = judgement.round
        self.bound_used_by_fill[round.fill] = max(self.bound_used_by_fill.get(round.fill, 0.0), judgement.bound_used)
        if self.thorough:
            self.mismatches.note_run(round, self.outputs)
        if judgement.is_right:
            self.rounds_passed += 1
            return True
        if round.fill not in self.failed_fills:
            self.failed_fills[round.fill] = None
            message = judgement.bias or f"{judgement.wrong[0]}, with {data_option(round)}"
            mismatch = Outcome(Kind.MISMATCH, stage, message + when, cause=judgement.bias)
            self.conclude(mismatch)
            if self.thorough:
                self.explain(mismatch, round, judgement.wrong, when)
        if self.thorough and is_numerical:
            self.mismatches.note_failure(round, self.outputs)
        return False

    def explain(self, mismatch: Outcome, round: Round, wrong: list[str], when: str) -> None:
        passed = f", after {self.rounds_passed} passing runs of the call" if self.rounds_passed else ""
        self.mismatches.add(mismatch, round, self.outputs, wrong, self.output_poison, when, passed)
        if self.outcome.kind == Kind.MISMATCH:
            self.outcome = self.mismatches.first

    def finish(self) -> None:
        """After the last run, says of a mismatch which allowances it would take."""
        if self.outcome.kind == Kind.MISMATCH and self.mismatches.by_fill:
            self.enter(Stage.REFERENCE)
            self.outcome = self.mismatches.outcome(is_whole=not self.stopped)

    def release(self) -> None:
        """Drops the prepared calls. Their destructors are the implementation's code too."""
        with self.guarded():
            self.enter(Stage.RELEASE)
            self.calls.clear()
            self.misaligned_calls.clear()
            self.implementation.release()
            self.enter(Stage.CHECK)
