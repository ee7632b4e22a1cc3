"""One problem on one implementation, round by round."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from time import perf_counter
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.errors import Unsupported
from nnbench.harness.calls import call_splitter
from nnbench.harness.compare import is_truncated, worst_share
from nnbench.harness.diagnose import diagnose
from nnbench.harness.explain import explain
from nnbench.harness.failure import Failure, exception_failure
from nnbench.harness.implementation import Implementation
from nnbench.harness.rig import POISONS, Rig
from nnbench.harness.rounds import Round
from nnbench.harness.stored_outputs import BadOutputs, stored_outputs
from nnbench.plugin import Device
from nnbench.tensors.arrays import Arrays

SLOW_CALL = 0.02  # seconds


class Trial:
    def __init__(self, problem: Problem, implementation: Implementation, enter: Callable[[str], None]) -> None:
        self.problem, self.implementation, self.announce = problem, implementation, enter
        self.rigs: dict[object, Rig] = {}
        self.stage = "prepare"
        self.poisons = cycle(POISONS)
        self.poison: int | None = None  # in the outputs, before the latest run
        self.rounds_passed = 0
        self.bound_used = self.seconds = 0.0
        self.failure: Failure | None = None
        self.remark = ""  # on a pass
        self.declined: str | None = None
        self.broken = False  # it raised, or wrote where it should not: it is not called again
        self.outputs: Arrays = {}  # of the latest round

    @property
    def open(self) -> bool:
        return self.failure is None and self.declined is None

    def enter(self, stage: str) -> None:
        self.stage = stage
        self.announce(stage)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever the implementation raises ends this test, and no other."""
        start = perf_counter()
        try:
            yield
        except Unsupported as reason:
            self.declined = str(reason)
        except (Exception, SystemExit) as error:
            failure = error if isinstance(error, Failure) else exception_failure(error, self.stage)
            self.failure, self.broken = self.failure or Failure(failure.reason, failure.detail), True
        self.seconds += perf_counter() - start

    def rig(self, key: object, problem: Problem) -> Rig:
        if key not in self.rigs:
            self.rigs[key] = Rig(problem, self.implementation, self.enter)
        return self.rigs[key]

    def produce(self, inputs: Arrays) -> Arrays:
        poison = next(self.poisons)
        self.poison = poison.outputs
        return self.through_calls(inputs, lambda key, problem, given: self.rig(key, problem).run(given, poison))

    def through_calls(self, inputs: Arrays, run: Callable[[Any, Any, Arrays], Arrays]) -> Arrays:
        return call_splitter(self.problem.driver)(self.problem, inputs, run)

    def check(self, round: Round, when: str = "") -> bool:
        with self.guarded():
            self.outputs = {}
            self.outputs = self.produce(round.inputs)
            repeated = round.repeats and not self.rounds_passed
            return self.judge(round, when) and (not repeated or self.repeat(round))
        return False

    def repeat(self, round: Round) -> bool:
        """Outputs that differ from those of the call before are judged anew. A slow kernel is let off early."""
        quickest = math.inf
        for call in range(2, 2 + round.repeats):
            start = perf_counter()
            unchanged = [rig.repeats_itself(poisoned=call > 2) for rig in self.rigs.values()]
            quickest = min(quickest, perf_counter() - start)
            if not all(unchanged) and not self.check_leftovers(round, f" (in call {call} on the same data)"):
                return False
            if call > 2 and quickest > SLOW_CALL:
                break
        for rig in self.rigs.values():
            rig.check_inputs()
        return True

    def check_leftovers(self, round: Round, when: str) -> bool:
        """Judge the buffers as the timed calls left them."""

        def collect(key: object, *_: object) -> Arrays:
            self.enter("run")
            return self.rigs[key].collect()

        with self.guarded():
            self.outputs = self.through_calls(round.inputs, collect)
            return self.judge(round, when)
        return False

    def judge(self, round: Round, when: str) -> bool:
        specs = self.problem.outputs
        used = {name: worst_share(got, round.expected[name], specs[name].type) for name, got in self.outputs.items()}
        self.bound_used = max(self.bound_used, *used.values())
        wrong = [name for name, share in used.items() if share > 1]
        if wrong and not self.failure:
            self.failure = self.mismatch(round, wrong, when)
        if not wrong and round.fill == "random" and self.problem.rounds_evenly:
            wrong = [n for n, got in self.outputs.items() if is_truncated(got, round.expected[n], specs[n].type)]
            if wrong and not self.failure:
                self.failure = Failure(f"mismatch: {wrong[0]} leans toward 0, as if truncated and not rounded{when}")
        self.rounds_passed += not wrong
        return not wrong

    def mismatch(self, round: Round, wrong: list[str], when: str) -> Failure:
        specs = self.problem.outputs
        (first, worst), *others = (explain(n, specs[n], self.outputs[n], round.expected[n], self.poison) for n in wrong)
        # What goes wrong only on a later call with the same data is no matter of the formula.
        cause = "" if when else diagnose(self.problem, round, self.outputs, worst)
        passed = f", after {self.rounds_passed} passing runs of the call" if self.rounds_passed else ""
        data = "the loaded data" if round.fill == "loaded" else f"--fill={round.fill}"
        lines = [first.detail, *(other.reason for other, _ in others), f"with {data}{passed}"]
        return Failure("; ".join(filter(None, [first.reason, cause])) + when, "\n".join(lines))


class FileTrial(Trial):
    """--impl=file: the outputs were computed elsewhere."""

    def __init__(self, problem: Problem, load: str | None, enter: Callable[[str], None]) -> None:
        super().__init__(problem, Implementation(None, Device("file"), built_in=True), enter)
        self.load = load

    def produce(self, inputs: Arrays) -> Arrays:
        try:
            return stored_outputs(self.problem, self.load)
        except BadOutputs as fault:
            raise Failure(str(fault)) from None
